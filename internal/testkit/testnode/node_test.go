package testnode

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
)

func kernelSettings(t *testing.T) string {
	var all []byte
	for _, name := range []string{"kernel/panic", "kernel/panic_on_oops", "vm/overcommit_memory", "net/ipv4/ip_forward"} {
		value, err := os.ReadFile("/proc/sys/" + name)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, value...)
	}
	return string(all)
}

// TestVictim runs in a child process, which the next test kills.
func TestVictim(t *testing.T) {
	if os.Getenv("TESTNODE_VICTIM") == "" {
		return
	}
	n := Get(t)
	called := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { called <- r.URL.Path }))
	greeting := filepath.Join(t.TempDir(), "greeting")
	if err := os.WriteFile(greeting, []byte("hello"), 0o600); err != nil {
		t.Fatal(err)
	}
	n.Load(t, Image{Name: "thole.invalid/greeter:1", Files: map[string]string{"/etc/greeting": greeting}})
	script := fmt.Sprintf(`test -s /var/run/secrets/kubernetes.io/serviceaccount/token &&
		echo | nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT && wget -O- http://%s/$(cat /etc/greeting); sleep 1000`,
		n.Expose(t, server.Listener.Addr().String()))
	_, err := thole.For[corev1.Pod](n.Client(t)).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "greeter"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "thole.invalid/greeter:1", Command: []string{"sh", "-c", script}}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	select {
	case path := <-called:
		fmt.Println("running", path, n.dir, n.init.Process.Pid)
		time.Sleep(time.Minute)
	case <-time.After(2 * time.Minute):
		t.Fatal("the pod did not call\n", n.Logs())
	}
}

func TestAPodRunsAndAKilledTestLeavesNothing(t *testing.T) {
	testkit.Slow(t)
	_, err := findPrograms()
	Check(t, err)
	settings := kernelSettings(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestVictim$")
	child.Env = append(os.Environ(), "TESTNODE_VICTIM=1", "GOTMPDIR="+t.TempDir())
	out, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	var path, dir, pid, said string
	for lines := bufio.NewScanner(out); pid == "" && lines.Scan(); {
		said += lines.Text() + "\n"
		_, _ = fmt.Sscanf(lines.Text(), "running %s %s %s", &path, &dir, &pid)
	}
	if said == "PASS\n" {
		t.Skip("the node cannot make its namespaces here")
	}
	if path != "/hello" {
		t.Fatalf("the pod asked for %q, want /hello; the child said:\n%s", path, said)
	}
	tasks, _ := os.ReadDir(filepath.Join(dir, "state/io.containerd.runtime.v2.task/k8s.io"))
	leftovers := []string{dir, "/proc/" + pid + "/root/proc"}
	for _, task := range tasks {
		v1, _ := filepath.Glob("/sys/fs/cgroup/*/k8s.io/" + task.Name())
		v2, _ := filepath.Glob("/sys/fs/cgroup/k8s.io/" + task.Name())
		leftovers = append(append(leftovers, v1...), v2...)
	}
	if len(leftovers) < 4 {
		t.Errorf("found only %v, want the cgroups of two containers too", leftovers)
	}
	if mounts, _ := os.ReadFile("/proc/self/mounts"); strings.Contains(string(mounts), dir) {
		t.Error("the node's mounts show on the machine")
	}
	if now := kernelSettings(t); now != settings {
		t.Errorf("the kernel's settings went from %q to %q", settings, now)
	}

	if err := child.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = child.Wait()
	for _, path := range leftovers {
		testkit.Eventually(t, path+" is gone", func() bool {
			_, err := os.Stat(path)
			return err != nil
		})
	}
}
