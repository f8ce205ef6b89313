package cli

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/thole-dev/thole/internal/cli/internal/progress"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// shownScreen is a screen above which notes and warnings appear.
type shownScreen struct {
	*screen.Screen
	restoreNotes func()
}

// startScreen redraws frames in place if out is a terminal, and prints plain lines anywhere else.
func (a *app) startScreen(out io.Writer, options screen.Options) shownScreen {
	if file, ok := out.(*os.File); ok && a.terminal(file) {
		options.Size = func() (int, int) {
			width, height, err := term.GetSize(int(file.Fd())) //nolint:gosec // Descriptors are small.
			if err != nil || width == 0 || height == 0 {
				return 80, 24
			}
			return width, height
		}
	}
	s := screen.Start(out, options)
	notes := s.Writer(a.errOut)
	return shownScreen{s, a.divertNotes(func(line string) { _, _ = fmt.Fprintln(notes, line) })}
}

// Stop may be called more than once.
func (s shownScreen) Stop() {
	s.Screen.Stop()
	s.restoreNotes()
}

// progressDisplay shows a command's progress on stderr.
type progressDisplay struct {
	*progress.Display
	shownScreen
}

func (a *app) startProgress(title string, total int) progressDisplay {
	display := progress.New(title, total)
	return progressDisplay{display, a.startScreen(a.errOut, display.Options())}
}
