// Package markdown prints a diff as a comment on a pull request: folded per
// object, and cut to a size that GitHub accepts.
//
// Text from manifests and clusters stands only in code fences and code elements,
// where it is not read as Markdown or HTML, and mentions nobody.
package markdown

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// Limit is the most bytes in a comment. GitHub takes 65,536 characters, so there is room for a heading of the user's.
const Limit = 65_000

// Diff is what a comment says.
type Diff struct {
	// Summary is the first line, such as the counts.
	Summary string
	// Errors say why the diff is incomplete or could not be applied.
	Errors  []string
	Entries []Entry
}

// Entry is one object.
type Entry struct {
	// Group, such as an application, is a heading over the entries that follow each other in it.
	Group string
	// Action, such as "update", is a word of ours.
	Action string
	// Object and Remark may be any text.
	Object, Remark string
	// Hunks are those of a unified diff, without file headers.
	Hunks string
	// CountsOnly shows how many lines the hunks add and remove, and not the lines.
	CountsOnly bool
	// Urgent entries, such as deletions, are the last to be left out.
	Urgent bool
}

// The bounds keep one long text from taking the room of all others.
const (
	maxLabel = 400  // bytes of a name or remark, before escaping
	maxError = 2000 // bytes of an error, before escaping
	maxNote  = 300  // bytes of the note at the end that says what was cut
)

// Format returns the comment, in at most limit bytes, of which there must be a
// few thousand. Naming every object comes before showing any lines. Long diffs
// are cut before short ones, and the comment says what it leaves out.
func (d Diff) Format(limit int) string {
	var out strings.Builder
	if d.Summary != "" {
		out.WriteString("<p><b>" + escape(d.Summary, maxLabel) + "</b></p>\n\n")
	}
	out.WriteString(formatErrors(d.Errors, limit/4))

	parts := make([]*part, len(d.Entries))
	for i, e := range d.Entries {
		parts[i] = newPart(e)
	}
	parts, room := chooseNamed(parts, limit-out.Len()-maxNote)
	cut := shareRoom(parts, room)
	group := ""
	for _, p := range parts {
		if p.Group != group {
			group = p.Group
			out.WriteString(heading(group))
		}
		out.WriteString(p.text)
	}

	var missing []string
	if n := len(d.Entries) - len(parts); n > 0 {
		missing = append(missing, fmt.Sprintf("%d of %d objects are not listed", n, len(d.Entries)))
	}
	if cut > 0 {
		missing = append(missing, fmt.Sprintf("lines are left out of %d of the diffs", cut))
	}
	if len(missing) > 0 {
		fmt.Fprintf(&out, "**Cut to %d bytes:** %s. Without `-o markdown`, the command prints everything.\n", limit, strings.Join(missing, ", and "))
	}
	return out.String()
}

func formatErrors(errs []string, room int) (text string) {
	for i, err := range errs {
		line := "<p><b>Error:</b> " + code(err, min(maxError, room/8)) + "</p>\n\n"
		if len(text)+len(line) > room {
			return text + fmt.Sprintf("**%d more errors are left out.**\n\n", len(errs)-i)
		}
		text += line
	}
	return text
}

func heading(group string) string {
	if group == "" {
		return "<hr>\n\n"
	}
	return "<h3>" + code(group, maxLabel) + "</h3>\n\n"
}

// chooseNamed returns the parts whose names fit, in their order, and the room that remains.
func chooseNamed(parts []*part, room int) ([]*part, int) {
	// A heading is paid for by the first part that is chosen of those that follow each other under it.
	section, sections := map[*part]int{}, 0
	for i, p := range parts {
		if i > 0 && p.Group != parts[i-1].Group {
			sections++
		}
		section[p] = sections
	}
	paid, chosen := map[int]bool{}, map[*part]bool{}
	for _, urgent := range []bool{true, false} {
		for _, p := range parts {
			size := len(p.text)
			if !paid[section[p]] {
				size += len(heading(p.Group))
			}
			if p.Urgent == urgent && size <= room {
				room, chosen[p], paid[section[p]] = room-size, true, true
			}
		}
	}
	return slices.DeleteFunc(parts, func(p *part) bool { return !chosen[p] }), room
}

// shareRoom unfolds the parts from the shortest on, and returns how many it had to cut.
// Each may take an equal share of the room that is left.
func shareRoom(parts []*part, room int) (cut int) {
	folded := slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p.lines == "" })
	slices.SortStableFunc(folded, func(a, b *part) int { return cmp.Compare(len(a.lines), len(b.lines)) })
	for i, p := range folded {
		before := len(p.text)
		if !p.unfold(before + min(room, max(room/(len(folded)-i), minShare))) {
			cut++
		}
		room -= len(p.text) - before
	}
	return cut
}

// minShare is about twenty lines. It is better to show that much of some diffs than two lines of each.
const minShare = 800

// A part is an entry on its way into the comment.
type part struct {
	Entry
	title string // as HTML
	lines string // the hunks, fit for a fence; empty if there are none to show
	text  string // what is printed: at first only the title
}

// longRun is more backticks than may stand in a fence: GitHub's parser lets 255 close a fence of any length.
var longRun = strings.Repeat("`", 64)

func newPart(e Entry) *part {
	p := &part{Entry: e, title: escape(e.Action, maxLabel) + " " + code(e.Object, maxLabel)}
	if e.Hunks != "" {
		p.title += fmt.Sprintf(" +%d -%d", strings.Count(e.Hunks, "\n+"), strings.Count(e.Hunks, "\n-"))
	}
	if e.Remark != "" {
		p.title += ": " + code(e.Remark, maxLabel)
	}
	if e.Hunks != "" && !e.CountsOnly {
		p.lines = strings.ReplaceAll(screen.Safe(strings.TrimSuffix(e.Hunks, "\n")), longRun, longRun[1:]+`\x60`) + "\n"
	}
	p.text = "<p>" + p.title + "</p>\n\n"
	return p
}

// unfold adds as many whole lines as fit into size, and reports whether that is all of them.
func (p *part) unfold(size int) bool {
	fence := "```"
	for strings.Contains(p.lines, fence) {
		fence += "`"
	}
	fold := func(lines, note string) string {
		return "<details><summary>" + p.title + "</summary>\n\n" + fence + "diff\n" + lines + fence + "\n\n" + note + "</details>\n\n"
	}
	if len(fold("", ""))+len(p.lines) <= size {
		p.text = fold(p.lines, "")
		return true
	}
	all := strings.Count(p.lines, "\n")
	note := func(n int) string { return fmt.Sprintf("**%d of %d lines are left out.**\n\n", n, all) }
	shown := p.lines[:max(0, size-len(fold("", note(all))))]
	if shown = shown[:strings.LastIndexByte(shown, '\n')+1]; shown != "" {
		p.text = fold(shown, note(all-strings.Count(shown, "\n")))
	}
	return false
}

func code(text string, limit int) string { return "<code>" + escape(text, limit) + "</code>" }

// escape returns text as one line of HTML. A blank line would end the HTML, and let the rest be read as Markdown.
func escape(text string, limit int) string {
	if text = screen.Line(text); len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return html.EscapeString(text)
}
