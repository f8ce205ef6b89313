// Package cli is the thole command: flags, printing and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/thole-dev/thole"
)

// Main runs the process's command line and returns its exit code.
func Main() int {
	klog.SetLogger(logr.Discard()) // client-go would repeat our errors in its own format.
	// A closed stdout becomes a failed write, and no longer kills an apply halfway.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C kills.

	a := &app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr}
	root := rootCommand(a)
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl thole"}
	}
	return a.run(ctx, root, os.Args[1:])
}

// finishesUnheard marks, as an annotation, a command that changes the cluster
// and so goes on when nobody reads its output any more.
const finishesUnheard = "finishes-unheard"

func (a *app) run(interrupt context.Context, root *cobra.Command, args []string) int {
	ctx, cancel := context.WithCancel(interrupt)
	defer cancel()
	stdout := &watchedWriter{w: a.out, failed: cancel}
	if !isTerminal(a.out) {
		a.out = stdout
	}
	// Whatever cobra refuses before it runs a command is wrong usage.
	started := false
	walkCommands(root, func(cmd *cobra.Command) {
		run := cmd.RunE
		if run == nil {
			return
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started = true
			if cmd.Annotations[finishesUnheard] != "" {
				stdout.failed = func() {}
			}
			return run(cmd, args)
		}
	})
	root.SetArgs(args)
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	cmd, err := root.ExecuteContextC(ctx)

	code := 1
	if cmd.Name() == "diff" {
		code = 2 // Its 1 means "there are differences".
	}
	exit, coded := errors.AsType[*exitError](err)
	switch closed := stdout.err(); {
	case closed != nil && (err == nil || ctx.Err() != nil || errors.Is(err, closed) || coded && exit.err == nil):
		err = fmt.Errorf("cannot write to standard output: %w", closed)
	case err == nil:
		return 0
	case !started || coded && exit.usage:
		code, err = 2, fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	case coded:
		code, err = exit.code, exit.err
	}
	if err != nil {
		a.notef("error: %s", explain(interrupt, err))
	}
	return code
}

func explain(interrupt context.Context, err error) string {
	switch {
	case interrupt.Err() != nil && errors.Is(err, context.Canceled):
		return strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
	case errors.Is(err, thole.ErrNoConfig):
		return err.Error() + "\nName a cluster with --kubeconfig or KUBECONFIG, or try a local one with --sandbox."
	case errors.Is(err, thole.ErrNotAllowed) && strings.Contains(err.Error(), "cluster-scoped"):
		return err.Error() + "\n--allow-cluster-writes permits them."
	}
	return err.Error()
}

// untilInterrupted is the outcome of a command whose usual end is Ctrl-C.
func untilInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled)) {
		return nil
	}
	return err
}

func walkCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walkCommands(sub, visit)
	}
}

// exitError chooses the exit code. Without a cause, nothing is printed.
type exitError struct {
	code  int
	err   error
	usage bool
}

func (e *exitError) Unwrap() error { return e.err }

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

// exitWith ends the command with that code, after printing err unless it is nil.
func exitWith(code int, err error) error { return &exitError{code: code, err: err} }

// usagef reports wrong usage.
func usagef(format string, args ...any) error {
	return &exitError{code: 2, err: fmt.Errorf(format, args...), usage: true}
}
