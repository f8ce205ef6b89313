//go:build unix

package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox"
)

func TestUpAndDown(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	ctx, opts := t.Context(), sandbox.Options{APIServerOnly: true}
	// Longer than a socket's path may be, and awkward for a shell.
	dir := filepath.Join(t.TempDir(), strings.Repeat("it's a $long name ", 8))
	t.Cleanup(func() { testkit.Check(t, sandbox.Down(context.Background(), dir)) })
	if _, err := sandbox.Find(ctx, dir); !errors.Is(err, sandbox.ErrNotRunning) {
		t.Fatalf("before Up: %v", err)
	}
	usersFile := filepath.Join(dir, "kubeconfig")
	testkit.Check(t, os.WriteFile(usersFile, nil, 0o600))

	var clusters [3]*sandbox.Cluster
	var errs [3]error
	var starts sync.WaitGroup
	for i := range clusters {
		starts.Go(func() { clusters[i], errs[i] = sandbox.Up(ctx, dir, opts) })
	}
	starts.Wait()
	testkit.Check(t, errors.Join(errs[:]...))
	first, err := sandbox.Find(ctx, dir)
	testkit.Check(t, err)
	for _, c := range clusters {
		if c.RESTConfig().BearerToken != first.RESTConfig().BearerToken {
			t.Fatal("starts at once gave different clusters")
		}
	}

	// Half of it ends.
	ids := processes(t, first.Kubeconfig())
	testkit.Check(t, syscall.Kill(ids["kube-apiserver"], syscall.SIGKILL))
	testkit.Eventually(t, "Find sees that", func() bool {
		_, err := sandbox.Find(ctx, dir)
		return errors.Is(err, sandbox.ErrNotRunning) && strings.Contains(err.Error(), "kube-apiserver.log")
	})
	second, err := sandbox.Up(ctx, dir, opts)
	testkit.Check(t, err)
	testkit.Eventually(t, "the old etcd has ended", func() bool { return hasEnded(ids["etcd"]) })
	_, err = kubernetes.NewForConfigOrDie(second.RESTConfig()).ServerVersion()
	testkit.Check(t, err)

	ids = processes(t, second.Kubeconfig())
	testkit.Check(t, second.Stop())
	awaitGone(t, second.Kubeconfig(), ids)
	if _, err := os.Stat(usersFile); err != nil {
		t.Errorf("a file of the user's is gone: %v", err)
	}
}

// staleFolder returns a folder as a reboot leaves it, where the ids now belong to a bystander.
func staleFolder(t *testing.T, state string) (dir string, bystander int) {
	t.Helper()
	sleeper := exec.CommandContext(t.Context(), "sleep", "600")
	testkit.Check(t, sleeper.Start())
	t.Cleanup(func() { _ = sleeper.Wait() })
	dir, pid := t.TempDir(), strconv.Itoa(sleeper.Process.Pid)
	testkit.Check(t, os.Mkdir(filepath.Join(dir, "thole-cluster"), 0o700))
	for name, text := range map[string]string{"state.json": state, "etcd.pid": pid, "etcd.lock": "", "kube-apiserver.pid": pid, "kube-apiserver.lock": ""} {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "thole-cluster", name), []byte(text), 0o600))
	}
	return dir, sleeper.Process.Pid
}

func TestStaleStateIsDiscardedAndKillsNoBystander(t *testing.T) {
	for name, state := range map[string]string{
		"whole":     `{"format": 1, "port": 1, "version": "v1.37.2", "programDir": "/gone", "programs": ["etcd", "kube-apiserver"]}`,
		"cut short": `{"format": 1, "po`,
		"empty":     ``,
	} {
		t.Run(name, func(t *testing.T) {
			dir, bystander := staleFolder(t, state)
			if _, err := sandbox.Find(t.Context(), dir); !errors.Is(err, sandbox.ErrNotRunning) {
				t.Errorf("Find: %v", err)
			}
			testkit.Check(t, sandbox.Down(t.Context(), dir))
			awaitGone(t, filepath.Join(dir, "thole-cluster", "kubeconfig"), nil)
			if hasEnded(bystander) {
				t.Error("killed a process that only had the recorded id")
			}
		})
	}
}

func TestStateOfALaterFormatIsLeftAlone(t *testing.T) {
	dir, _ := staleFolder(t, `{"format": 2, "programs": {}}`)
	_, upErr := sandbox.Up(t.Context(), dir, sandbox.Options{})
	for _, err := range []error{upErr, sandbox.Down(t.Context(), dir)} {
		if !strings.Contains(fmt.Sprint(err), "later version") {
			t.Errorf("got %v", err)
		}
	}
	_, err := os.Stat(filepath.Join(dir, "thole-cluster", "state.json"))
	testkit.Check(t, err)
}
