//go:build unix

package cli

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// startSignalled starts an apply that is sent sig when it first writes a Secret: its object, or else its history.
// Each such write meets the fault. If twice is set, it is sent sig again at each later write to the set's record.
func startSignalled(t *testing.T, command string, sig syscall.Signal, history, twice bool, fault faultproxy.Fault) *process {
	t.Helper()
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	run := newProcess(t, p.Kubeconfig(sandboxtest.Namespace(t)), "{apiVersion: v1, kind: Secret, metadata: {name: a}}",
		strings.Fields(command+" apply -f - --applyset s -o json")...)
	started := make(chan struct{})
	defer close(started)
	send := faultproxy.Before(func(faultproxy.Request) {
		<-started
		_ = run.Process.Signal(sig)
	})
	object := []faultproxy.Match{faultproxy.Writes, faultproxy.Resource("secrets")}
	if ours := faultproxy.Path("/secrets/a"); history {
		object = append(object, faultproxy.Not(ours))
	} else {
		object = append(object, ours)
	}
	if twice {
		p.Inject(faultproxy.Before(func(faultproxy.Request) { p.Inject(send, faultproxy.Writes, faultproxy.Resource("configmaps")) }), object...)
	}
	p.Inject(send, append(slices.Clone(object), faultproxy.First(1))...)
	p.Inject(fault, object...)
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	return run
}

func TestASignalEndsARunInGoodOrder(t *testing.T) {
	t.Parallel()
	// If the tests themselves run under nohup, their children would inherit that.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			failsWithDocument(t, startSignalled(t, "thole", sig, sig == syscall.SIGTERM, sig == syscall.SIGHUP, faultproxy.Stall()), sig.String()+" signal")
			record, err := thole.For[corev1.ConfigMap](sandboxtest.Client(t)).Get(t.Context(), "thole-set-s")
			if err != nil || record.Annotations["thole.dev/lease"] != "" {
				t.Errorf("the lease was not given up: %v, error %v", record, err)
			}
		})
	}
}

func TestARunUnderNohupOutlivesItsTerminal(t *testing.T) {
	t.Parallel()
	out := startSignalled(t, "nohup thole", syscall.SIGHUP, false, true, faultproxy.Delay(500*time.Millisecond)).succeed(t)
	if !strings.Contains(out, `"created": 1`) {
		t.Errorf("got %s", out)
	}
}
