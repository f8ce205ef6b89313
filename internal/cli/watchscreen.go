package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// screenOptions redraws the tables in place on a terminal, and otherwise prints a line per change.
func (t *watchedTables) screenOptions() screen.Options {
	// Laying out a long table is costly, so without a change it is done only for the ages to move on.
	var lines []string
	var shown [3]int
	var laidOut time.Time
	return screen.Options{Keep: true, News: t.drainLog, Frame: func(width, height int) []string {
		t.mu.Lock()
		defer t.mu.Unlock()
		if now, state := time.Now(), [3]int{t.changes, width, height}; state != shown || now.Sub(laidOut) >= time.Second {
			lines, shown, laidOut = t.frame(width, max(height-1, 1), now), state, now
		}
		return lines
	}}
}

func tableLines(rows [][]string) []string {
	var b strings.Builder
	_ = printTable(&b, rows) // A builder cannot fail.
	return strings.Split(strings.TrimSuffix(b.String(), "\n"), "\n")
}

// frame lays the tables out in a window. Where rows do not fit, those that changed last are shown.
func (t *watchedTables) frame(width, height int, now time.Time) []string {
	sections := slices.DeleteFunc(slices.Clone(t.sections), func(s *watchedSection) bool { return len(s.rows) == 0 })
	var lines []string
	switch {
	case len(sections) > 0:
	case t.loading > 0:
		lines = []string{"Loading…"}
	default:
		lines = []string{"Nothing found yet."}
	}
	room, total := height, 0
	if !t.q.noHeaders {
		room -= 2*len(sections) - 1
	}
	for _, s := range sections {
		total += len(s.rows)
	}
	if total > room {
		room--
	}
	// Each table gets one line at a time, so that a long table does not push out a short one.
	shares, hidden := make([]int, len(sections)), total
	for room > 0 && hidden > 0 {
		for i, s := range sections {
			if room > 0 && shares[i] < len(s.rows) {
				shares[i]++
				room, hidden = room-1, hidden-1
			}
		}
	}
	for i, s := range sections {
		if i > 0 && !t.q.noHeaders {
			lines = append(lines, "")
		}
		lines = append(lines, s.lines(t.q, shares[i], now)...)
	}
	if hidden > 0 {
		lines = append(lines[:min(len(lines), height-1)], fmt.Sprintf("… and %d more", hidden))
	}
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, width, "…")
	}
	return lines
}

func (s *watchedSection) lines(q getQuery, count int, now time.Time) []string {
	rows := slices.SortedFunc(maps.Values(s.rows), func(a, b *watchedRow) int {
		return cmp.Or(cmp.Compare(b.changed, a.changed), strings.Compare(a.key, b.key))
	})[:count]
	slices.SortFunc(rows, func(a, b *watchedRow) int { return strings.Compare(a.key, b.key) })
	headings := q.headings(s.kind, s.columns)
	table, age := [][]string{headings}, slices.Index(headings, "AGE")
	for _, row := range rows {
		cells := slices.Clone(row.cells)
		if age >= 0 && age < len(cells) && !row.created.IsZero() {
			cells[age] = duration.HumanDuration(max(now.Sub(row.created), 0))
		}
		table = append(table, cells)
	}
	lines := tableLines(table)
	if q.noHeaders {
		return lines[1:]
	}
	lines[0] = screen.Paint(screen.Bold, lines[0])
	return lines
}

// drainLog returns the changes since the last call, in columns at least as wide as before.
func (t *watchedTables) drainLog() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	for _, s := range t.sections {
		rows := s.log
		if len(rows) == 0 {
			continue
		}
		if s.widths == nil {
			s.widths = []int{len("MODIFIED   ")}
			if !t.q.noHeaders {
				rows = slices.Insert(rows, 0, append([]string{"EVENT"}, t.q.headings(s.kind, s.columns)...))
			}
		}
		out := table{newTable(&b).SetRememberedWidths(s.widths)}
		_ = out.print(rows...) // A builder cannot fail.
		s.log, s.widths = nil, out.RememberedWidths()
	}
	return b.String()
}
