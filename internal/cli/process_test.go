package cli

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// process is a run of a program against one cluster.
type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// newProcess prepares a run, which is killed if it outlasts any timeout that a test gives it.
func newProcess(t *testing.T, kubeconfig, stdin string, argv ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, argv[0], argv[1:]...)}
	p.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+t.TempDir())
	p.Stdin, p.Stdout, p.Stderr = strings.NewReader(stdin), &p.stdout, &p.stderr
	return p
}

// exitCode waits for the process, starting it if need be. It is -1 after a signal.
func (p *process) exitCode(t *testing.T) int {
	t.Helper()
	wait := p.Wait
	if p.Process == nil {
		wait = p.Run
	}
	err := wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	return p.ProcessState.ExitCode()
}

// succeed returns the output of a process that must exit 0.
func (p *process) succeed(t *testing.T) string {
	t.Helper()
	if code := p.exitCode(t); code != 0 {
		t.Fatalf("%v: exit code %d\n%s%s", p.Args, code, &p.stdout, &p.stderr)
	}
	return p.stdout.String()
}
