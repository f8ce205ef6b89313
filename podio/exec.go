package podio

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
)

// ExecOptions describes a command to run in a container.
type ExecOptions struct {
	// Command is the program and its arguments. No shell reads them.
	Command []string
	// Container defaults to the one that the pod's annotation
	// kubectl.kubernetes.io/default-container names, else to the first.
	Container string
	// Stdin, if not nil, is the command's input. A Read that is blocked when
	// Exec returns is left to finish by itself, and its bytes are dropped.
	Stdin io.Reader
	// Stdout and Stderr receive the output, never at the same time. Nil discards it.
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal. All output then goes to Stdout, and the
	// end of Stdin may not reach the command.
	TTY bool
	// Resize brings the terminal's size, at first and on each change.
	Resize <-chan TerminalSize
}

// A TerminalSize counts characters.
type TerminalSize struct {
	Width, Height uint16
}

// Exec runs a command and waits for it. Of several pods it takes a ready one
// before one that only runs, and among equals the newest.
//
// The error is nil only if the node reported exit code 0. It is an [*ExitError]
// for any other code, and [ErrConnectionLost] if the outcome is unknown. One
// case escapes that: with Stdin and no TTY, where a proxy refuses SPDY, the API
// server itself reports success if it loses the node.
//
// When ctx ends, Exec returns at once, without waiting for a Write in progress.
// Kubernetes has no way to stop the command, which may run on.
func Exec(ctx context.Context, c *thole.Client, target Target, opts ExecOptions) error {
	if len(opts.Command) == 0 {
		return errors.New("exec needs a command")
	}
	set, err := resolve(ctx, c, target)
	if err != nil {
		return err
	}
	var pod *corev1.Pod
	if pod, opts.Container, err = set.choose(ctx, opts.Container); err != nil {
		return err
	}
	if err = execIn(ctx, c, pod, opts); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("exec in %s/%s: %w", pod.Name, opts.Container, err)
	}
	return nil
}

func execIn(ctx context.Context, c *thole.Client, pod *corev1.Pod, opts ExecOptions) error {
	if fitnessOf(pod) == finished {
		return fmt.Errorf("the pod has finished: its phase is %s", pod.Status.Phase)
	}
	query := url.Values{"container": {opts.Container}, "command": opts.Command, "stdout": {"true"}}
	channels := []channel{statusChannel, stdoutChannel}
	if opts.Stdin != nil {
		query.Set("stdin", "true")
		channels = append(channels, stdinChannel)
	}
	if opts.TTY {
		query.Set("tty", "true")
		channels = append(channels, resizeChannel)
	} else {
		query.Set("stderr", "true")
		channels = append(channels, stderrChannel)
	}
	u, err := newUpgrader(c, pod, "exec", query)
	if err != nil {
		return err
	}
	wire, err := connectExec(ctx, u, channels, opts.Stdin != nil && !opts.TTY)
	if err != nil {
		if in := instanceOf(pod, opts.Container); in.waiting != nil && !hopeless(err) && ctx.Err() == nil {
			return in.waiting
		}
		return explain(ctx, c, pod, err)
	}

	ctx, finish := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer wire.close()
	defer finish(nil)
	helpers.Go(wire.keepAlive)
	if opts.TTY {
		helpers.Go(func() { sendSizes(ctx, wire, opts.Resize) })
	}
	if opts.Stdin != nil {
		go func() {
			if err := sendInput(wire, opts.Stdin); err != nil {
				finish(err)
			}
		}()
	}
	outcome := make(chan error, 1)
	go func() { outcome <- receiveOutput(ctx, wire, opts) }()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// sendInput fails only if stdin does. A write fails also when the command
// exited without reading, so the outcome is left to receiveOutput.
func sendInput(wire execWire, stdin io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := stdin.Read(buffer)
		if n > 0 && wire.send(stdinChannel, buffer[:n]) != nil {
			return nil
		}
		if errors.Is(err, io.EOF) {
			_ = wire.endInput()
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the command's input: %w", err)
		}
	}
}

func sendSizes(ctx context.Context, wire execWire, sizes <-chan TerminalSize) {
	for {
		select {
		case <-ctx.Done():
			return
		case size, open := <-sizes:
			if !open || wire.send(resizeChannel, fmt.Appendf(nil, `{"Width":%d,"Height":%d}`+"\n", size.Width, size.Height)) != nil {
				return
			}
		}
	}
}

func receiveOutput(ctx context.Context, wire execWire, opts ExecOptions) error {
	outputs := map[channel]io.Writer{stdoutChannel: opts.Stdout, stderrChannel: opts.Stderr}
	var status []byte
	for {
		c, data, err := wire.receive()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && len(status) > 0:
			return fmt.Errorf("%w in the middle of the command's status: %q", ErrConnectionLost, status)
		case err != nil:
			return fmt.Errorf("%w before the command's exit code came: %v", ErrConnectionLost, err) //nolint:errorlint // A lost connection must not answer to io.EOF.
		case len(data) == 0:
		case c == statusChannel:
			if status = append(status, data...); json.Valid(status) {
				return outcomeOf(status)
			}
		case outputs[c] != nil:
			if _, err := outputs[c].Write(data); err != nil {
				return fmt.Errorf("write the command's output: %w", err)
			}
		}
	}
}

func outcomeOf(message []byte) error {
	var status metav1.Status
	if err := json.Unmarshal(message, &status); err != nil {
		return fmt.Errorf("read the command's status %q: %w", message, err)
	}
	if status.Status == metav1.StatusSuccess {
		return nil
	}
	if status.Reason == "NonZeroExitCode" && status.Details != nil {
		for _, cause := range status.Details.Causes {
			if code, err := strconv.Atoi(cause.Message); cause.Type == "ExitCode" && err == nil && code != 0 {
				return &ExitError{Code: code}
			}
		}
	}
	if status.Message == "" {
		return fmt.Errorf("the command failed with the status %s", message)
	}
	return errors.New(status.Message)
}
