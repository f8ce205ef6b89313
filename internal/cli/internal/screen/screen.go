// Package screen writes to terminals: it makes text safe for them, and redraws a display in place.
package screen

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// Interval is the time between two frames.
const Interval = 100 * time.Millisecond

// eraseBelow starts from the second column: erasing from the top left corner
// makes tmux and others copy the screen into their history, frame after frame.
const eraseBelow = "\r \x1b[J\r"

// Options say what a screen shows. The functions are called one at a time.
type Options struct {
	// Size returns the terminal's columns and rows. It is nil where nothing can be redrawn.
	Size func() (width, height int)
	// Frame returns the lines to show: fewer than height, and none wider than width.
	Frame func(width, height int) []string
	// News replaces Frame if Size is nil. It returns the text to append since its last call.
	News func() string
	// Keep shows the last frame or news when the screen stops. Without it the frame is erased.
	Keep bool
}

// Screen shows frames or news until it is stopped. Its methods may be called from any goroutine.
type Screen struct {
	out     io.Writer
	options Options
	stop    func()

	mu      sync.Mutex
	drawn   []string
	stopped bool
	writers []*lineWriter
}

// Start begins to draw on out. The caller must call Stop.
func Start(out io.Writer, options Options) *Screen {
	s := &Screen{out: out, options: options}
	ctx, cancel := context.WithCancel(context.Background())
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for tick := time.Tick(Interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				s.refresh()
			}
		}
	})
	s.stop = sync.OnceFunc(func() {
		cancel()
		ticking.Wait()
		s.finish()
	})
	return s
}

// Stop ends the drawing. It may be called more than once.
func (s *Screen) Stop() { s.stop() }

func (s *Screen) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.options.Size == nil {
		s.write(s.options.News())
	} else if lines := s.options.Frame(s.options.Size()); !slices.Equal(lines, s.drawn) {
		// The cursor rests above the frame, so that erasing needs no count of lines,
		// which a terminal that was made narrower would have changed by wrapping them.
		s.write(fmt.Sprintf("\x1b[?2026h%s\n%s\x1b[%dA\r\x1b[?2026l", eraseBelow, strings.Join(lines, "\n"), len(lines)))
		s.drawn = lines
	}
}

func (s *Screen) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	s.stopped = true
	for _, w := range s.writers {
		_ = w.flush(len(w.unfinished))
	}
	if s.options.Keep && s.options.Size == nil {
		s.write(s.options.News())
	} else if s.options.Keep {
		s.write(strings.Join(s.options.Frame(s.options.Size()), "\n") + "\n")
	}
}

func (s *Screen) erase() {
	if s.drawn != nil {
		s.write(eraseBelow)
		s.drawn = nil
	}
}

func (s *Screen) write(text string) {
	if text != "" {
		_, _ = io.WriteString(s.out, text)
	}
}

// Writer returns a writer to out, which may share the screen's terminal: whole lines appear above the frame.
func (s *Screen) Writer(out io.Writer) io.Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &lineWriter{screen: s, out: out}
	s.writers = append(s.writers, w)
	return w
}

// lineWriter keeps back an unfinished line, which the next frame would erase.
type lineWriter struct {
	screen     *Screen
	out        io.Writer
	unfinished []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.screen.mu.Lock()
	defer w.screen.mu.Unlock()
	if w.screen.stopped {
		return w.out.Write(p)
	}
	w.unfinished = append(w.unfinished, p...)
	return len(p), w.flush(bytes.LastIndexByte(w.unfinished, '\n') + 1)
}

func (w *lineWriter) flush(n int) error {
	if n == 0 {
		return nil
	}
	w.screen.erase()
	_, err := w.out.Write(w.unfinished[:n])
	w.unfinished = w.unfinished[n:]
	return err
}
