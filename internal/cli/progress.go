package cli

import (
	"fmt"
	"os"

	"golang.org/x/term"

	"github.com/thole-dev/thole/internal/cli/internal/progress"
)

// progressDisplay is a display on stderr, above which notes and warnings appear.
type progressDisplay struct {
	*progress.Display
	restoreNotes func()
}

// startProgress starts a live display on a terminal, and plain lines anywhere else.
func (a *app) startProgress(title string, total int) progressDisplay {
	options := progress.Options{Title: title, Total: total}
	if file, ok := a.errOut.(*os.File); ok && a.terminal(file) {
		options.Size = func() (int, int) {
			width, height, err := term.GetSize(int(file.Fd())) //nolint:gosec // Descriptors are small.
			if err != nil || width == 0 || height == 0 {
				return 80, 24
			}
			return width, height
		}
	}
	display := progress.Start(a.errOut, options)
	notes := display.Writer(a.errOut)
	return progressDisplay{display, a.divertNotes(func(line string) { _, _ = fmt.Fprintln(notes, line) })}
}

// Stop erases the display. It may be called more than once.
func (d progressDisplay) Stop() {
	d.Display.Stop()
	d.restoreNotes()
}
