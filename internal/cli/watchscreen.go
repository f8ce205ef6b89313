package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"
)

// show prints the tables until stop is called: redrawn in place on a terminal, and otherwise a line per change.
func (t *watchedTables) show(a *app) (stop func()) {
	restore := func() {}
	if !t.logging && isTerminal(a.errOut) {
		restore = a.divertNotes(func(line string) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.notes = append(t.notes, line)
		})
	}
	s := &watchScreen{tables: t, out: a.out, changes: -1}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(100 * time.Millisecond)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				s.refresh()
			case <-stopping:
				s.refresh()
				return
			}
		}
	}()
	return func() {
		restore()
		close(stopping)
		<-stopped
	}
}

type watchScreen struct {
	tables  *watchedTables
	out     io.Writer
	shown   []string
	changes int
	drawn   time.Time
}

func (s *watchScreen) refresh() {
	// The lock is not held while writing, so a blocked terminal stalls no watch.
	if text := s.next(time.Now()); text != "" {
		_, _ = io.WriteString(s.out, text)
	}
}

func (s *watchScreen) next(now time.Time) string {
	t := s.tables
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.logging {
		return t.drainLog()
	}
	if t.changes == s.changes && len(t.notes) == 0 && now.Sub(s.drawn) < time.Second {
		return ""
	}
	width, height := 80, 24
	if file, ok := s.out.(*os.File); ok {
		if w, h, err := term.GetSize(int(file.Fd())); err == nil && w > 0 && h > 0 {
			width, height = w, h
		}
	}
	lines := t.frame(width, max(height-1, 1), now)
	if s.changes, s.drawn = t.changes, now; slices.Equal(lines, s.shown) && len(t.notes) == 0 {
		return ""
	}
	// A window that has become narrower has wrapped the old lines.
	up := 0
	for _, line := range s.shown {
		up += 1 + max(ansi.StringWidth(line)-1, 0)/width
	}
	var b strings.Builder
	if up > 0 {
		b.WriteString("\r" + ansi.CursorUp(up) + ansi.EraseScreenBelow)
	}
	for _, line := range append(t.notes, lines...) {
		b.WriteString(line + "\n")
	}
	s.shown, t.notes = lines, nil
	return b.String()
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
	// Deal the lines out in turn, so that a long table does not push out a short one.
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
	lines[0] = ansi.Style{}.Bold().Styled(lines[0])
	return lines
}

// drainLog returns the changes since the last call, in columns at least as wide as before.
func (t *watchedTables) drainLog() string {
	var b strings.Builder
	for _, s := range t.sections {
		rows := s.log
		if len(rows) == 0 {
			continue
		}
		if s.widest == nil {
			s.widest = []string{"MODIFIED"}
			if !t.q.noHeaders {
				rows = slices.Insert(rows, 0, append([]string{"EVENT"}, t.q.headings(s.kind, s.columns)...))
			}
		}
		for _, row := range rows {
			for i, cell := range row {
				if i == len(s.widest) {
					s.widest = append(s.widest, cell)
				} else if len(cell) > len(s.widest[i]) {
					s.widest[i] = cell
				}
			}
		}
		for _, line := range tableLines(slices.Insert(rows, 0, s.widest))[1:] {
			b.WriteString(line + "\n")
		}
		s.log = nil
	}
	return b.String()
}
