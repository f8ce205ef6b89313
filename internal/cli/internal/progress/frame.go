package progress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

const (
	maxFrameLines  = 22
	maxRecent      = 5
	maxReasonLines = 3
	maxLogLines    = 3
	// minReasonWidth is the least room beside a name; with less, the reason goes below it.
	minReasonWidth = 24
)

// frame draws the board in fewer than height lines, each narrower than width.
func (b *board) frame(width, height int, now time.Time) []string {
	width = max(width-1, 1) // writing to the last column wraps on some terminals
	room := max(min(height-2, maxFrameLines), 1)
	var phases [Failed + 1][]*row
	for _, r := range b.rows {
		phases[r.Phase] = append(phases[r.Phase], r)
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	spin := string(spinner[int(now.Sub(b.started)/screen.Interval)%len(spinner)])
	lines := []string{b.header(spin, len(phases[Done])+len(phases[Failed]), width, now), tally(phases)}

	// What has most to say comes first: it is what the user may have to act on.
	slices.SortStableFunc(phases[Waiting], func(x, y *row) int { return cmp.Compare(y.weight(), x.weight()) })
	open := slices.Concat(phases[Failed], phases[Waiting], phases[Running])
	shown := open[:min(len(open), max(room-len(lines), 0))]
	recent := phases[Done]
	slices.SortFunc(recent, func(x, y *row) int { return cmp.Compare(x.updated, y.updated) })
	recent = recent[len(recent)-min(len(recent), maxRecent):]
	nameWidth := 0
	for _, r := range shown {
		nameWidth = max(nameWidth, ansi.StringWidth(b.name(r)))
	}
	nameWidth = min(nameWidth, max(width/2, width-minReasonWidth-40))

	var body []string
	for i, r := range open {
		free := room - len(lines) - len(body)
		if i < len(open)-1 {
			free-- // for the count of the rest
		}
		if free <= 0 {
			body = append(body, screen.Paint(screen.Faint, fmt.Sprintf("  … and %d more", len(open)-i)))
			break
		}
		drawn := b.draw(r, spin, nameWidth, width)
		body = append(body, drawn[:min(len(drawn), free)]...)
	}
	spare := max(room-len(lines)-len(body), 0)
	for _, r := range recent[len(recent)-min(len(recent), spare):] {
		lines = append(lines, b.draw(r, spin, nameWidth, width)[0])
	}
	lines = append(lines, body...)
	lines = lines[:min(len(lines), room)]
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, width, "…")
	}
	return lines
}

func (r *row) weight() int {
	switch {
	case len(r.Log) > 0:
		return 2
	case strings.Contains(r.Reason, ": "):
		return 1
	}
	return 0
}

func (b *board) header(spin string, finished, width int, now time.Time) string {
	total := max(b.total, len(b.rows))
	left := screen.Paint(screen.Cyan, spin) + " " + screen.Paint(screen.Bold, b.title) + " "
	digits := len(fmt.Sprint(total))
	right := fmt.Sprintf("%*d/%d ", digits, finished, total) + screen.Paint(screen.Faint, now.Sub(b.started).Truncate(time.Second).String())
	cells := min(30, width-ansi.StringWidth(left)-2*digits-len(" / 59m59s"))
	if cells < 5 || total == 0 {
		return left + right
	}
	filled := cells * finished / total
	return left + screen.Paint(screen.Green, strings.Repeat("━", filled)) + screen.Paint(screen.Faint, strings.Repeat("─", cells-filled)) + " " + right
}

// tally counts the objects by what became of them, the most pressing first.
func tally(phases [Failed + 1][]*row) string {
	var parts []string
	add := func(style string, count int, word string) {
		if count > 0 {
			parts = append(parts, screen.Paint(style, fmt.Sprintf("%d %s", count, word)))
		}
	}
	add(screen.Red, len(phases[Failed]), "failed")
	add(screen.Yellow, len(phases[Waiting]), "waiting")
	add(screen.Cyan, len(phases[Running]), "running")
	counts := map[string]int{}
	for _, r := range phases[Done] {
		counts[cmp.Or(r.Action, "done")]++
	}
	for _, action := range slices.Sorted(maps.Keys(counts)) {
		add(screen.Green, counts[action], action)
	}
	return "  " + strings.Join(parts, screen.Paint(screen.Faint, " · "))
}

func (b *board) name(r *row) string {
	if b.manyNamespaces && r.Namespace != "" {
		return r.Namespace + " " + r.Object
	}
	return r.Object
}

// draw returns one object's lines: its name, and its reason beside or below it.
func (b *board) draw(r *row, spin string, nameWidth, width int) []string {
	mark, style, note := screen.Paint(screen.Cyan, spin), screen.Faint, cmp.Or(r.Reason, r.Action)
	switch r.Phase {
	case Done:
		// Outside the columns, so that a long name that is done with takes no room from the reasons.
		return []string{"  " + screen.Paint(screen.Green, "✓") + " " + shorten(b.name(r), width-5-len(r.Action)) + " " + screen.Paint(screen.Faint, r.Action)}
	case Failed:
		mark, style = screen.Paint(screen.Red, "✗"), screen.Red
	case Waiting:
		mark, style = screen.Paint(screen.Yellow, spin), screen.Yellow
	case Running:
	}
	indent := 4 + nameWidth + 2
	below := width-indent < minReasonWidth
	if below {
		indent, nameWidth = 6, width-4
	}
	name := shorten(b.name(r), nameWidth)
	lines := []string{"  " + mark + " " + name}
	if below && r.Reason == "" {
		if ansi.StringWidth(name)+1+len(note) <= nameWidth {
			lines[0] += " " + screen.Paint(style, note)
		}
		return lines
	}
	margin := strings.Repeat(" ", indent)
	for i, part := range wrap(note, max(width-indent, 2)) {
		if i == 0 && !below {
			lines[0] += strings.Repeat(" ", nameWidth-ansi.StringWidth(name)+2) + screen.Paint(style, part)
		} else {
			lines = append(lines, margin+screen.Paint(style, part))
		}
	}
	for _, line := range r.Log[max(len(r.Log)-maxLogLines, 0):] {
		lines = append(lines, "      "+screen.Paint(screen.Faint, "│ ")+line)
	}
	return lines
}

// shorten cuts from the middle, since names differ at their ends.
func shorten(name string, width int) string {
	over := ansi.StringWidth(name) - width
	if over <= 0 {
		return name
	}
	if width < 2 {
		return ansi.Truncate(name, max(width, 0), "")
	}
	head := width / 3
	return ansi.Truncate(name, head, "") + "…" + ansi.Truncate(ansi.TruncateLeft(name, head+over+1, ""), width-head-1, "")
}

// wrap breaks text between words. Of too long a text it keeps both ends: a chain of errors ends with the root cause.
func wrap(text string, width int) []string {
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		for piece := range strings.SplitSeq(ansi.Hardwrap(word, width, false), "\n") {
			if longer := strings.TrimLeft(lines[len(lines)-1]+" "+piece, " "); ansi.StringWidth(longer) <= width {
				lines[len(lines)-1] = longer
			} else {
				lines = append(lines, piece)
			}
		}
	}
	if len(lines) > maxReasonLines {
		rest := strings.Join(lines[maxReasonLines-1:], " ")
		lines = append(lines[:maxReasonLines-1], ansi.TruncateLeft(rest, ansi.StringWidth(rest)-width+1, "…"))
	}
	return lines
}
