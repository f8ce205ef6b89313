// Package exampletest runs the examples that go test only compiles, because
// they need a prepared cluster, never end, or print what varies.
package exampletest

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

const childVariable = "THOLE_EXAMPLE"

// An Example is an example function, to be run as a program of its own.
type Example struct {
	Dir string   // its working folder, which starts empty
	Env []string // added to its environment

	t *testing.T
}

// New must come first in a top-level test. The program is that same test in a
// new process, where New calls the example and exits.
func New(t *testing.T, example func()) *Example {
	if os.Getenv(childVariable) == t.Name() {
		example()
		os.Exit(0)
	}
	return &Example{Dir: t.TempDir(), t: t}
}

// Finishes checks that the example succeeds, with output that matches pattern.
func (e *Example) Finishes(kubeconfig, pattern string) {
	e.t.Helper()
	if out, err := e.command(kubeconfig).CombinedOutput(); err != nil || !regexp.MustCompile(pattern).Match(out) {
		e.t.Errorf("the example ended with %v, and should have printed %q:\n%s", err, pattern, out)
	}
}

// Prints runs an example that has no end until one of its lines matches pattern.
func (e *Example) Prints(kubeconfig, pattern string) {
	e.t.Helper()
	cmd := e.command(kubeconfig)
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	if err != nil {
		e.t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	wanted := regexp.MustCompile(pattern)
	var out strings.Builder
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		if wanted.Match(lines.Bytes()) {
			return
		}
		out.WriteString(lines.Text() + "\n")
	}
	e.t.Errorf("the example should have printed %q:\n%s", pattern, &out)
}

func (e *Example) command(kubeconfig string) *exec.Cmd {
	e.t.Helper()
	self, err := os.Executable()
	if err != nil {
		e.t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(e.t.Context(), 2*time.Minute)
	e.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, "-test.run=^"+e.t.Name()+"$")
	cmd.Dir = e.Dir
	cmd.Env = append(append(os.Environ(), e.Env...), childVariable+"="+e.t.Name(), "KUBECONFIG="+kubeconfig)
	return cmd
}
