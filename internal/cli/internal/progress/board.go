package progress

import (
	"strings"
	"time"
	"unicode"

	"github.com/charmbracelet/x/ansi"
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

func newBoard(options Options, now time.Time) board {
	return board{title: options.Title, total: options.Total, started: now, index: map[[2]string]*row{}}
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
	r.Event = Event{Namespace: Clean(event.Namespace), Object: Clean(event.Object), Phase: event.Phase, Action: event.Action, Reason: Clean(event.Reason)}
	for _, line := range event.Log {
		r.Log = append(r.Log, Clean(line))
	}
	if b.namespace == "" {
		b.namespace = event.Namespace
	}
	b.manyNamespaces = b.manyNamespaces || (event.Namespace != "" && event.Namespace != b.namespace)
}

// Clean makes text from a cluster safe for one line of a terminal: it drops
// escape sequences and control characters, and turns line breaks and tabs into spaces.
func Clean(text string) string {
	text = strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' {
			return ' '
		}
		return r
	}, text)
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return -1
		}
		return r
	}, ansi.Strip(text))
}
