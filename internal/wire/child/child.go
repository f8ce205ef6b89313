// Package child runs work on untrusted input in a second process of the running program. A goroutine
// cannot be stopped, and it takes the whole program down if it overflows its stack or runs out of memory.
package child

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/thole-dev/thole/manifest"
)

const (
	maxTime   = 2 * time.Minute
	maxMemory = 768 << 20
	maxStack  = 64 << 20

	// variable names, in a child's environment, the work that it is for.
	variable = "THOLE_CHILD"
	// greeting ends whatever the program's other packages print as they are initialized.
	greeting = "\x00thole child\n"
	// These are the exit codes of a child that has reached maxMemory, or the limit of [Within].
	exitMemory, exitOverdue = 86, 87
)

// ErrOverdue says that the work has passed the limit that it gave to [Within].
var ErrOverdue = fmt.Errorf("%w: the work takes too long", manifest.ErrLimit)

var errMemory = fmt.Errorf("%w: the build needs more than %d MiB of memory", manifest.ErrLimit, maxMemory>>20)

// Conn carries Go values between the two processes.
type Conn struct {
	*gob.Encoder
	*gob.Decoder
}

// Run starts a child for the work of that name, and calls talk. The child is killed when talk returns,
// when ctx ends, and at the limits of time and memory. Nothing that it prints is passed on, as that may quote its input.
func Run(ctx context.Context, name string, talk func(Conn) error) error {
	p, err := start(ctx, name)
	if err != nil {
		return err
	}
	if err = p.run(ctx, talk); err == nil {
		p.end()
	}
	return err
}

// process is a child that does one piece of work at a time.
type process struct {
	cmd     *exec.Cmd
	kill    func()
	stderr  head
	replies *bufio.Reader
	conn    Conn
	greeted bool
}

// start takes settings to add to the environment.
func start(ctx context.Context, name string, settings ...string) (*process, error) {
	program, err := executable()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	alive, kill := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(alive, program)
	p := &process{cmd: cmd, kill: kill}
	cmd.Args = []string{"thole-" + name}
	cmd.Env, cmd.Stderr, cmd.WaitDelay = slices.Concat(os.Environ(), settings, []string{variable + "=" + name}), &p.stderr, time.Second
	killDescendantsToo(cmd)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err = cmp.Or(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, fmt.Errorf("cannot start a process for the build: %w", err)
	}
	p.replies = bufio.NewReader(out)
	p.conn = Conn{gob.NewEncoder(in), gob.NewDecoder(p.replies)}
	return p, nil
}

func (p *process) end() {
	p.kill()
	_ = p.cmd.Wait() // The exit code tells more than this error.
}

// run calls talk. After an error, the process has ended.
func (p *process) run(ctx context.Context, talk func(Conn) error) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxTime, fmt.Errorf("%w: the build takes more than %.0f minutes", manifest.ErrLimit, maxTime.Minutes()))
	defer cancel()
	// Talk may be held up by a file system that does not answer.
	done := make(chan error, 1)
	go func() {
		for !p.greeted {
			line, err := p.replies.ReadString('\n')
			if err != nil {
				done <- err
				return
			}
			p.greeted = strings.HasSuffix(line, greeting)
		}
		done <- talk(p.conn)
	}()
	if err = p.await(ctx, done); err == nil {
		return nil
	}
	stopped := context.Cause(ctx)
	p.end()
	switch printed := string(p.stderr); {
	case stopped != nil:
		return stopped
	case errors.Is(err, errMemory), p.cmd.ProcessState.ExitCode() == exitMemory:
		return errMemory
	case p.cmd.ProcessState.ExitCode() == exitOverdue:
		return ErrOverdue
	case strings.Contains(printed, "out of memory"), strings.Contains(printed, "cannot allocate memory"):
		return fmt.Errorf("%w: the build needs more memory than the system allows", manifest.ErrLimit)
	case strings.Contains(printed, "stack overflow"):
		return fmt.Errorf("%w: the build nests without end; does an alias (*) stand inside its own anchor, or a template inside itself?", manifest.ErrLimit)
	}
	return fmt.Errorf("the process of the build ended early (%s): %w", p.cmd.ProcessState, err)
}

func executable() (string, error) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-buildmode" && setting.Value != "exe" && setting.Value != "pie" {
				return "", fmt.Errorf("a build runs in a second process of this program, which cannot be started in the build mode %s", setting.Value)
			}
		}
	}
	// This name still leads to the running program after an upgrade has replaced its file.
	const self = "/proc/self/exe"
	if _, err := os.Stat(self); err == nil && runtime.GOOS == "linux" {
		return self, nil
	}
	return os.Executable()
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 1<<20-len(*h))]...)
	return len(p), nil
}

// Serve does the work until the parent ends it, if this process is a child for the work of that name. In any other process it does nothing.
// A package calls it as it is initialized, so that the child never reaches the program's main function.
func Serve(name string, work func(Conn) error) {
	if os.Getenv(variable) != name {
		return
	}
	_ = os.Unsetenv(variable) // Programs that the work starts are not children in this sense.
	// The parent decides what a signal to the whole group means.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// If memory runs out on Linux, the kernel is to choose this process.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(maxMemory * 7 / 8)
	go watchMemory()
	requests, pipe := io.Pipe()
	go func() {
		_, _ = io.Copy(pipe, os.Stdin)
		os.Exit(1) // The parent is gone.
	}()
	out := os.Stdout
	os.Stdout = os.Stderr
	_, err := out.WriteString(greeting)
	for conn := (Conn{gob.NewEncoder(out), gob.NewDecoder(requests)}); err == nil; {
		err = work(conn)
	}
	os.Exit(1)
}
