package cli

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// terminal reports whether w should get colour and a live display.
func (a *app) terminal(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// notef prints a line of progress, warning or error, from any goroutine.
func (a *app) notef(format string, args ...any) {
	line := screen.Safe(fmt.Sprintf(format, args...))
	a.notes.Lock()
	defer a.notes.Unlock()
	if a.noteSink != nil {
		a.noteSink(line)
		return
	}
	_, _ = fmt.Fprintln(a.errOut, line)
}

// divertNotes sends notef's lines to a live display until restore is called.
func (a *app) divertNotes(sink func(line string)) (restore func()) {
	set := func(sink func(string)) {
		a.notes.Lock()
		defer a.notes.Unlock()
		a.noteSink = sink
	}
	set(sink)
	return func() { set(nil) }
}

// println prints a line of a command's result. If that fails, run reports it.
func (a *app) println(text string) { _, _ = fmt.Fprintln(a.out, screen.Safe(text)) }

// watchedWriter tells of every failed write, so that no command can lose its output and succeed.
type watchedWriter struct {
	io.Writer
	failed func(error)
}

func (w watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		w.failed(err)
	}
	return n, err
}
