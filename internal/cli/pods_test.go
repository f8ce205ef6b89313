package cli

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/thole-dev/thole/internal/testkit/testnode"
)

func TestScriptsOnRealContainers(t *testing.T) {
	t.Parallel()
	node := testnode.Get(t)
	runScripts(t, "testdata/pods", func(t testing.TB, env *testscript.Env) {
		env.Setenv("KUBECONFIG", node.Kubeconfig(t))
		env.Setenv("NS", node.Namespace(t))
	})
}

// tholeWithPod starts a pod named web, and returns a way to run thole beside it.
func tholeWithPod(t *testing.T, script string) func(args ...string) *exec.Cmd {
	kubeconfig, home := testnode.Get(t).Kubeconfig(t), t.TempDir()
	thole := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "thole", args...)
		cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+home, "TERM=xterm", "NO_COLOR=")
		return cmd
	}
	apply := thole("apply", "--wait", "-f", "-")
	apply.Stdin = strings.NewReader(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": {"terminationGracePeriodSeconds": 1,
		"containers": [{"name": "main", "image": "` + testnode.Busybox + `", "command": ["sh", "-c", "` + script + `"],
			"ports": [{"name": "http", "containerPort": 80}], "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}}]}}`)
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return thole
}

func TestForwardServesUntilInterrupted(t *testing.T) {
	t.Parallel()
	thole := tholeWithPod(t, "echo hello >/tmp/index.html; httpd -f -h /tmp")
	closed, unheard, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	closed.Close()
	defer unheard.Close()
	for _, args := range [][]string{{"forward", "web", ":http"}, {"logs", "-f", "web", "-o", "json"}} {
		cmd := thole(args...)
		if cmd.Stdout = unheard; cmd.Run() == nil || cmd.ProcessState.ExitCode() != 1 {
			t.Errorf("%s with a closed stdout: %v", args[0], cmd.ProcessState)
		}
	}

	forward := thole("forward", "web", ":http")
	out, err := forward.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := forward.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	address := regexp.MustCompile(`^Forwarding from (127\.0\.0\.1:\d+) -> http\n$`).FindStringSubmatch(line)
	if address == nil {
		t.Fatalf("it printed %q", line)
	}
	response, err := http.Get("http://" + address[1])
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); string(body) != "hello\n" {
		t.Errorf("got %q, %v", body, err)
	}
	if err := forward.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := forward.Wait(); err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
}
