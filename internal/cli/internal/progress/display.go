package progress

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

const (
	// patience is how long a wait must last to be worth a plain line.
	patience = time.Second
	// maxPlainLines bounds the lines of one round, which comes once per patience.
	maxPlainLines = 20
)

// Display lays out the events of a command for a [screen.Screen]. Its methods may be called from any goroutine.
type Display struct {
	mu    sync.Mutex
	board board
	round time.Time // when plain lines were last returned
}

// New returns a display. The title names the work, such as "Applying".
// The total is the number of objects expected, and grows if there are more.
func New(title string, total int) *Display {
	now := time.Now()
	return &Display{board: newBoard(title, total, now), round: now}
}

// Options returns what a screen needs to show the display.
func (d *Display) Options() screen.Options { return screen.Options{Frame: d.frame, News: d.news} }

// Update records an event. It shows with the next frame.
func (d *Display) Update(event Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.board.update(event, time.Now())
}

func (d *Display) frame(width, height int) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.board.frame(width, height, time.Now())
}

// news tells each lasting wait once per reason.
func (d *Display) news() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if now.Sub(d.round) < patience {
		return ""
	}
	d.round = now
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
	return text.String()
}
