package cli

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestGetWatchEndsWhenItCannotGoOn(t *testing.T) {
	t.Parallel()
	for _, output := range []string{"json", "wide"} {
		for _, want := range []string{"did not accept the credentials", "cannot write to standard output"} {
			t.Run(output+" "+want, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				c, proxy := sandboxtest.Client(t), faultproxy.Start(t, sandboxtest.RESTConfig(t))
				cmd := exec.CommandContext(ctx, "thole", "get", "secrets", "-w", "-o", output, "--kubeconfig", proxy.Kubeconfig(c.Namespace()))
				var stderr strings.Builder
				cmd.Stderr, cmd.Env = &stderr, append(cmd.Environ(), "HOME="+t.TempDir())
				stdout, err := cmd.StdoutPipe()
				if err == nil {
					err = cmd.Start()
				}
				if err != nil {
					t.Fatal(err)
				}
				create := func(n int) {
					secret := &corev1.Secret{}
					secret.Name = fmt.Sprint("s", n)
					if _, err := thole.For[corev1.Secret](c).Create(ctx, secret); err != nil {
						t.Fatal(err)
					}
				}
				// The second object can only have come through the watch.
				lines := bufio.NewScanner(stdout)
				for n := range 2 {
					create(n)
					for lines.Scan() && !strings.Contains(lines.Text(), "ADDED") {
					}
				}
				if strings.Contains(want, "credentials") {
					proxy.Inject(faultproxy.Refuse(http.StatusUnauthorized, 0))
					proxy.EndOpen(faultproxy.Watches)
				} else {
					stdout.Close()
					create(2)
				}
				if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(stderr.String(), want) {
					t.Errorf("ended with %v and %q", err, stderr.String())
				}
			})
		}
	}
}
