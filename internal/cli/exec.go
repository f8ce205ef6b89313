package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/thole-dev/thole/podio"
)

func execCommand(a *app) *cobra.Command {
	var (
		opts       podio.ExecOptions
		selector   string
		stdin, tty bool
	)
	cmd := &cobra.Command{
		Use:   "exec (POD | KIND/NAME | -l SELECTOR) -- COMMAND [ARG…]",
		Short: "Run a command in a container",
		Long: `Run a command in a container, and exit with its code.

Of several pods it takes the newest ready one. If the connection breaks before
the command ends, thole says so and exits with 1.`,
		Example: `  thole exec deploy/web -- ls /etc
  thole exec -it db-0 -- sh
  thole exec -i db-0 -- psql < dump.sql`,
		ValidArgsFunction: completeNamesOf(a, "pods"),
		RunE: func(cmd *cobra.Command, args []string) error {
			dash := cmd.ArgsLenAtDash()
			if dash < 0 || dash == len(args) {
				return usagef("give the command after --, as in: thole exec web -- ls -l")
			}
			target, rest, err := podTarget(args[:dash], selector)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return usagef("%q stands before --, where only one target may", rest[0])
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			opts.Command, opts.Stdout, opts.Stderr = args[dash:], a.out, a.errOut
			if stdin {
				opts.Stdin = a.in
			}
			keyboard, _ := a.in.(*os.File)
			switch {
			case !tty:
			case !stdin:
				a.notef("warning: -t has no effect without -i")
			case keyboard == nil || !isTerminal(keyboard):
				a.notef("warning: -t has no effect, since the input is not a terminal")
			default:
				raw := &rawTerminal{keyboard: keyboard}
				defer raw.restore()
				opts.TTY, opts.Stdin, opts.Resize = true, raw, a.terminalSizes(ctx, keyboard)
			}
			err = podio.Exec(ctx, c, target, opts)
			if exit, ok := errors.AsType[*podio.ExitError](err); ok {
				return exitWith(exit.Code, nil)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&opts.Container, "container", "c", "", "The container, if not the pod's default one")
	flags.StringVarP(&selector, "selector", "l", "", "Take a pod that matches this label selector")
	flags.BoolVarP(&stdin, "stdin", "i", false, "Pass standard input to the command")
	flags.BoolVarP(&tty, "tty", "t", false, "Give the command a terminal; needs -i")
	return cmd
}

// A rawTerminal turns raw at its first Read, which comes once the command runs.
// Until then Ctrl-C works, and a credential plugin can ask questions.
type rawTerminal struct {
	keyboard *os.File
	once     sync.Once
	before   *term.State
	err      error
}

func (t *rawTerminal) Read(p []byte) (int, error) {
	t.once.Do(func() { t.before, t.err = term.MakeRaw(int(t.keyboard.Fd())) })
	if t.err != nil {
		return 0, fmt.Errorf("set up the terminal: %w", t.err)
	}
	return t.keyboard.Read(p)
}

func (t *rawTerminal) restore() {
	t.once.Do(func() { t.err = os.ErrClosed })
	if t.before != nil {
		_ = term.Restore(int(t.keyboard.Fd()), t.before)
	}
}

// terminalSizes sends the size at first and on each change. It polls, since Windows has no signal for it.
func (a *app) terminalSizes(ctx context.Context, keyboard *os.File) <-chan podio.TerminalSize {
	screen := keyboard
	if out, ok := a.out.(*os.File); ok && isTerminal(out) {
		screen = out
	}
	sizes := make(chan podio.TerminalSize)
	go func() {
		var sent podio.TerminalSize
		for tick := time.Tick(100 * time.Millisecond); ; {
			width, height, err := term.GetSize(int(screen.Fd()))
			size := podio.TerminalSize{Width: uint16(width), Height: uint16(height)}
			changes := sizes
			if err != nil || size == sent {
				changes = nil
			}
			select {
			case changes <- size:
				sent = size
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return sizes
}
