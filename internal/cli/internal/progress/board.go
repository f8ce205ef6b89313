package progress

import (
	"time"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// board holds the latest event of each object, in order of first appearance.
type board struct {
	title          string
	total          int
	started        time.Time
	rows           []*row
	index          map[[2]string]*row
	updates        int
	namespace      string
	manyNamespaces bool
}

type row struct {
	Event
	since   time.Time // when it entered its phase
	updated int       // the board's count of updates at its last one

	told       bool // in a plain line, with this reason and log
	toldReason string
	toldLog    []string
}

func newBoard(title string, total int, now time.Time) board {
	return board{title: title, total: total, started: now, index: map[[2]string]*row{}}
}

func (b *board) update(event Event, now time.Time) {
	key := [2]string{event.Namespace, event.Object}
	r := b.index[key]
	if r == nil {
		r = &row{since: now}
		b.index[key] = r
		b.rows = append(b.rows, r)
	}
	// A retry goes back and forth between running and waiting, and is one wait.
	if r.Phase == Done || r.Phase == Failed {
		r.since = now
	}
	b.updates++
	r.updated = b.updates
	r.Event = Event{Namespace: screen.Line(event.Namespace), Object: screen.Line(event.Object), Phase: event.Phase, Action: event.Action, Reason: screen.Line(event.Reason)}
	for _, line := range event.Log {
		r.Log = append(r.Log, screen.Line(line))
	}
	if b.namespace == "" {
		b.namespace = event.Namespace
	}
	b.manyNamespaces = b.manyNamespaces || (event.Namespace != "" && event.Namespace != b.namespace)
}
