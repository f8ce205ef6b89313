package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// catchSignals returns a context that ends with Ctrl-C, SIGTERM or SIGHUP. A
// second Ctrl-C or SIGTERM kills the process.
func catchSignals() (context.Context, context.CancelFunc) {
	// A closed stdout becomes a failed write, and no longer kills an apply halfway.
	neverKill := []os.Signal{syscall.SIGPIPE}
	ending := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Catching SIGHUP would undo nohup. A terminal that closes sends it twice, through the shell and the kernel.
	if !signal.Ignored(syscall.SIGHUP) {
		ending, neverKill = append(ending, syscall.SIGHUP), append(neverKill, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), ending...)
	signal.Notify(make(chan os.Signal, 1), neverKill...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
