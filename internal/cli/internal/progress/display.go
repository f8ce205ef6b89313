package progress

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	frameInterval = 100 * time.Millisecond
	// patience is how long a wait must last to be worth a plain line.
	patience = time.Second
	// maxPlainLines bounds the lines of one round, which comes once per patience.
	maxPlainLines = 20
	// eraseBelow starts from the second column: erasing from the top left corner
	// makes tmux and others copy the screen into their history, frame after frame.
	eraseBelow = "\r \x1b[J\r"
)

// Options describe a display.
type Options struct {
	// Title names the work, such as "Applying".
	Title string
	// Total is the number of objects expected. It grows if more turn up.
	Total int
	// Size returns the terminal's columns and rows. If it is nil, the display prints plain lines.
	Size func() (width, height int)
}

// Display shows events until it is stopped. Its methods may be called from any goroutine.
type Display struct {
	out     io.Writer
	options Options
	stop    func()

	mu      sync.Mutex
	board   board
	drawn   bool
	stopped bool
	writers []*lineWriter
}

// Start begins a display on out. The caller must call Stop.
func Start(out io.Writer, options Options) *Display {
	d := &Display{out: out, options: options, board: newBoard(options, time.Now())}
	interval := frameInterval
	if options.Size == nil {
		interval = patience
	}
	quit := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-quit:
				return
			case <-ticker.C:
				d.show()
			}
		}
	})
	d.stop = sync.OnceFunc(func() {
		close(quit)
		ticking.Wait()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.erase()
		d.stopped = true
		for _, w := range d.writers {
			_ = w.flush(len(w.held))
		}
	})
	return d
}

// Update records an event. It shows with the next frame.
func (d *Display) Update(event Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.board.update(event, time.Now())
}

// Stop ends the display and erases what it drew in place. It may be called more than once.
func (d *Display) Stop() { d.stop() }

// Writer returns a writer to out, which may share the display's terminal: whole lines appear above the display.
func (d *Display) Writer(out io.Writer) io.Writer {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := &lineWriter{display: d, out: out}
	d.writers = append(d.writers, w)
	return w
}

func (d *Display) show() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.options.Size == nil {
		d.printWaits(time.Now())
		return
	}
	width, height := d.options.Size()
	lines := d.board.frame(width, height, time.Now())
	// The cursor rests above the frame, so that erasing needs no count of lines,
	// which a terminal that was made narrower would have changed by wrapping them.
	_, _ = fmt.Fprintf(d.out, "\x1b[?2026h%s\n%s\x1b[%dA\r\x1b[?2026l", eraseBelow, strings.Join(lines, "\n"), len(lines))
	d.drawn = true
}

func (d *Display) erase() {
	if d.drawn {
		_, _ = io.WriteString(d.out, eraseBelow)
		d.drawn = false
	}
}

// printWaits prints each lasting wait once per reason.
func (d *Display) printWaits(now time.Time) {
	var text strings.Builder
	printed, left := 0, 0
	for _, r := range d.board.rows {
		if r.Phase != Waiting || now.Sub(r.since) < patience || (r.told && r.toldReason == r.Reason && slices.Equal(r.toldLog, r.Log)) {
			continue
		}
		newLog := !slices.Equal(r.toldLog, r.Log)
		r.told, r.toldReason, r.toldLog = true, r.Reason, r.Log
		if printed++; printed > maxPlainLines {
			left++
			continue
		}
		text.WriteString("waiting for " + r.Object)
		if d.board.manyNamespaces && r.Namespace != "" {
			text.WriteString(" in " + r.Namespace)
		}
		if r.Reason != "" {
			text.WriteString(": " + r.Reason)
		}
		text.WriteString("\n")
		if newLog {
			for _, line := range r.Log {
				text.WriteString("  | " + line + "\n")
			}
		}
	}
	if left > 0 {
		fmt.Fprintf(&text, "waiting for %d more\n", left)
	}
	if text.Len() > 0 {
		_, _ = io.WriteString(d.out, text.String())
	}
}

// lineWriter holds back an unfinished line, which the next frame would erase.
type lineWriter struct {
	display *Display
	out     io.Writer
	held    []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.display.mu.Lock()
	defer w.display.mu.Unlock()
	if w.display.stopped {
		return w.out.Write(p)
	}
	w.held = append(w.held, p...)
	return len(p), w.flush(bytes.LastIndexByte(w.held, '\n') + 1)
}

func (w *lineWriter) flush(n int) error {
	if n == 0 {
		return nil
	}
	w.display.erase()
	_, err := w.out.Write(w.held[:n])
	w.held = w.held[n:]
	return err
}
