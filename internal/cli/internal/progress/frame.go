package progress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
)

const (
	maxFrameLines  = 22
	maxRecent      = 5
	maxReasonLines = 3
	maxLogLines    = 3
	// minReasonWidth is the least room beside a name; with less, the reason goes below it.
	minReasonWidth = 24
)

// The terminal's own palette suits both light and dark backgrounds.
const (
	bold   = "1"
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

func paint(style, text string) string {
	if text == "" {
		return ""
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// frame draws the board in fewer than height lines, each narrower than width.
func (b *board) frame(width, height int, now time.Time) []string {
	width = max(width-1, 1) // writing to the last column wraps on some terminals
	room := max(min(height-2, maxFrameLines), 1)
	var phases [Failed + 1][]*row
	for _, r := range b.rows {
		phases[r.Phase] = append(phases[r.Phase], r)
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	spin := string(spinner[int(now.Sub(b.started)/frameInterval)%len(spinner)])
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
			body = append(body, paint(faint, fmt.Sprintf("  … and %d more", len(open)-i)))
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
	left := paint(cyan, spin) + " " + paint(bold, b.title) + " "
	digits := len(fmt.Sprint(total))
	right := fmt.Sprintf("%*d/%d ", digits, finished, total) + paint(faint, now.Sub(b.started).Truncate(time.Second).String())
	cells := min(30, width-ansi.StringWidth(left)-2*digits-len(" / 59m59s"))
	if cells < 5 || total == 0 {
		return left + right
	}
	filled := cells * finished / total
	return left + paint(green, strings.Repeat("━", filled)) + paint(faint, strings.Repeat("─", cells-filled)) + " " + right
}

// tally counts the objects by what became of them, the most pressing first.
func tally(phases [Failed + 1][]*row) string {
	var parts []string
	add := func(style string, count int, word string) {
		if count > 0 {
			parts = append(parts, paint(style, fmt.Sprintf("%d %s", count, word)))
		}
	}
	add(red, len(phases[Failed]), "failed")
	add(yellow, len(phases[Waiting]), "waiting")
	add(cyan, len(phases[Running]), "running")
	counts := map[string]int{}
	for _, r := range phases[Done] {
		counts[cmp.Or(r.Action, "done")]++
	}
	for _, action := range slices.Sorted(maps.Keys(counts)) {
		add(green, counts[action], action)
	}
	return "  " + strings.Join(parts, paint(faint, " · "))
}

func (b *board) name(r *row) string {
	if b.manyNamespaces && r.Namespace != "" {
		return r.Namespace + " " + r.Object
	}
	return r.Object
}

// draw returns one object's lines: its name, and its reason beside or below it.
func (b *board) draw(r *row, spin string, nameWidth, width int) []string {
	mark, style, note := paint(cyan, spin), faint, cmp.Or(r.Reason, r.Action)
	switch r.Phase {
	case Done:
		// Outside the columns, so that a long name that is done with takes no room from the reasons.
		return []string{"  " + paint(green, "✓") + " " + shorten(b.name(r), width-5-len(r.Action)) + " " + paint(faint, r.Action)}
	case Failed:
		mark, style = paint(red, "✗"), red
	case Waiting:
		mark, style = paint(yellow, spin), yellow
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
			lines[0] += " " + paint(style, note)
		}
		return lines
	}
	margin := strings.Repeat(" ", indent)
	for i, part := range wrap(note, max(width-indent, 2)) {
		if i == 0 && !below {
			lines[0] += strings.Repeat(" ", nameWidth-ansi.StringWidth(name)+2) + paint(style, part)
		} else {
			lines = append(lines, margin+paint(style, part))
		}
	}
	for _, line := range r.Log[max(len(r.Log)-maxLogLines, 0):] {
		lines = append(lines, "      "+paint(faint, "│ ")+line)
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
