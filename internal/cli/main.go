// Package cli is the thole command: flags, printing and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/thole-dev/thole"
)

// Main runs the process's command line and returns its exit code.
func Main() int {
	klog.SetLogger(logr.Discard()) // client-go would repeat our errors in its own format.
	ctx, stop := catchSignals()
	defer stop()

	a := &app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr}
	root := rootCommand(a)
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl thole"}
	}
	return a.run(ctx, root, os.Args[1:])
}

// changesCluster marks, as an annotation, a command that must not stop halfway when its stdout is closed.
const changesCluster = "changes-cluster"

func (a *app) run(interrupt context.Context, root *cobra.Command, args []string) int {
	ctx, cancel := context.WithCancel(interrupt)
	defer cancel()
	// The cause of this context is the first write to stdout that failed.
	stdout, closeStdout := context.WithCancelCause(context.Background())
	defer closeStdout(nil)
	var started *cobra.Command
	if !isTerminal(a.out) {
		a.out = watchedWriter{a.out, func(err error) {
			if closeStdout(err); started == nil || started.Annotations[changesCluster] == "" {
				cancel()
			}
		}}
	}
	// Whatever cobra refuses before it starts a command is wrong usage.
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups()
		if err == nil {
			started = cmd
		}
		return err
	}
	root.SetArgs(withBareTakeOver(args))
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	cmd, err := root.ExecuteContextC(ctx)

	failed := 1
	if cmd.Name() == "diff" {
		failed = 2 // Its 1 means "there are differences".
	}
	code := failed
	exit, coded := errors.AsType[*exitError](err)
	switch closed := context.Cause(stdout); {
	case closed != nil && (err == nil || ctx.Err() != nil || errors.Is(err, closed) || coded && exit.err == nil):
		err = fmt.Errorf("cannot write to standard output: %w", closed)
	case err == nil:
		code = 0
	case started == nil || coded && exit.usage:
		code, err = 2, withAdvice(err, "See '"+cmd.CommandPath()+" --help'")
	case coded:
		code, err = exit.code, exit.err
	}
	failure := explain(interrupt, err)
	if err := a.printDocument(cmd, args, failure); err != nil && len(failure) == 0 {
		code, failure = failed, []string{"cannot write to standard output: " + err.Error()}
	}
	for _, message := range failure {
		a.notef("error: %s", message)
	}
	return code
}

// explain returns a message for each error that err joins.
func explain(interrupt context.Context, err error) (messages []string) {
	switch {
	case errors.Is(err, thole.ErrNoConfig):
		err = withAdvice(err, "Name a cluster with --kubeconfig or KUBECONFIG, or try a local one with --sandbox.")
	case errors.Is(err, thole.ErrNotAllowed) && strings.Contains(err.Error(), "cluster-scoped"):
		err = withAdvice(err, "--allow-cluster-writes permits them.")
	}
	for _, err := range splitErrors(err) {
		message := err.Error()
		if interrupt.Err() != nil && errors.Is(err, context.Canceled) {
			message = strings.ReplaceAll(message, context.Canceled.Error(), "interrupted")
		}
		messages = append(messages, message)
	}
	return messages
}

// withAdvice adds a line to the last of the errors that err joins, which must not be nil.
func withAdvice(err error, advice string) error {
	errs := splitErrors(err)
	errs[len(errs)-1] = fmt.Errorf("%w\n%s", errs[len(errs)-1], advice)
	return errors.Join(errs...)
}

// splitErrors undoes errors.Join, and no other wrapping of several errors.
func splitErrors(err error) []error {
	if err == nil {
		return nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || len(joined.Unwrap()) == 0 || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	var errs []error
	for _, part := range joined.Unwrap() {
		errs = append(errs, splitErrors(part)...)
	}
	return errs
}

// untilInterrupted is the outcome of a command whose usual end is Ctrl-C.
func untilInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled)) {
		return nil
	}
	return err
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
