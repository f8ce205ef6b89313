package document

import (
	"strings"
	"unicode/utf8"
)

// parseBlock is a fast path for the YAML that nearly all manifests are written in: a map in block
// style, with no anchors, tags, tabs or folded blocks, and no flow style but {} and []. It builds
// values straight from the text, which its strings share. It reports no errors: whatever it is not
// sure of, it leaves to the YAML library, and FuzzBlockAgreesWithLibrary holds the two together.
func parseBlock(text string, firstLine int) (doc Document, values int, ok bool) {
	if !ordinaryText(text) {
		return Document{}, 0, false
	}
	p := blockParser{text: text, number: firstLine - 1}
	p.advance()
	if p.indent != 0 {
		return Document{}, 0, false
	}
	doc.Line = p.number
	doc.Value, ok = p.mapping(0)
	doc.ItemLines = p.itemLines
	return doc, p.values, ok && p.indent == endOfText
}

// ordinaryText reports whether text ends its last line, and has no tab, no
// control character and none of those that YAML takes for a line break.
func ordinaryText(text string) bool {
	for i := 0; i < len(text); i++ {
		if c := text[i]; c-' ' < 0x7f-' ' || c == '\n' {
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if r <= 0xa0 || r == 0x2028 || r == 0x2029 || r == 0xfeff || 0xfffd <= r && r <= 0xffff {
			return false
		}
		i += size - 1
	}
	return strings.HasSuffix(text, "\n")
}

const endOfText = -1

type blockParser struct {
	text   string // after the current line
	line   string // what is left of the current line
	indent int    // the column at which line starts, or endOfText
	number int    // of the current line

	values    int
	inItems   bool
	itemLines []int
}

// peekLine returns the next line without its indentation, and the text after it.
func (p *blockParser) peekLine() (line string, indent int, rest string) {
	if p.text == "" {
		return "", endOfText, ""
	}
	for p.text[indent] == ' ' {
		indent++
	}
	end := indent + strings.IndexByte(p.text[indent:], '\n')
	return p.text[indent:end], indent, p.text[end+1:]
}

func (p *blockParser) nextLine() {
	p.line, p.indent, p.text = p.peekLine()
	p.number++
}

// advance moves to the next line that has content.
func (p *blockParser) advance() {
	for p.nextLine(); p.indent != endOfText && (p.line == "" || p.line[0] == '#'); {
		p.nextLine()
	}
}

// skip drops n bytes of the current line and the spaces after them.
func (p *blockParser) skip(n int) {
	for n < len(p.line) && p.line[n] == ' ' {
		n++
	}
	p.line, p.indent = p.line[n:], p.indent+n
}

func (p *blockParser) atItem() bool { return p.line == "-" || strings.HasPrefix(p.line, "- ") }

func (p *blockParser) mapping(depth int) (any, bool) {
	fields := map[string]any{}
	p.values++
	for indent := p.indent; p.indent >= indent; {
		key, length, ok := cutKey(p.line)
		if !ok || p.indent != indent || depth >= maxDepth-1 {
			return nil, false
		}
		p.skip(length)
		p.values++
		if depth == 0 {
			p.inItems = key == "items"
		}
		value, ok := p.value(indent, depth+1, true)
		before := len(fields)
		if fields[key] = value; !ok || len(fields) == before {
			return nil, false
		}
	}
	return fields, true
}

func (p *blockParser) sequence(depth int) (any, bool) {
	var items []any
	p.values++
	for indent := p.indent; p.indent == indent && p.atItem(); {
		p.skip(1)
		// An item that starts on a later line is rare, and has another line number than its dash.
		if p.line == "" || p.line[0] == '#' || depth >= maxDepth-1 {
			return nil, false
		}
		if depth == 1 && p.inItems {
			p.itemLines = append(p.itemLines, p.number)
		}
		item, ok := p.value(indent, depth+1, false)
		if !ok {
			return nil, false
		}
		items = append(items, item)
	}
	return items, true
}

// value reads what follows a key or a dash whose column is parent, and stops at the next line with content.
func (p *blockParser) value(parent, depth int, afterKey bool) (any, bool) {
	if p.line == "" || p.line[0] == '#' {
		p.advance()
		if p.indent < parent || p.indent == parent && !p.atItem() {
			p.values++
			return nil, true
		}
		afterKey = false
	}
	if !afterKey {
		if p.atItem() {
			return p.sequence(depth)
		}
		if _, _, ok := cutKey(p.line); ok {
			return p.mapping(depth)
		}
	}
	p.values++
	switch p.line[0] {
	case '|':
		return p.literal(parent)
	case '"', '\'':
		return p.quoted(parent)
	case '{':
		return map[string]any{}, strings.HasPrefix(p.line, "{}") && p.endLine(2)
	case '[':
		return []any{}, strings.HasPrefix(p.line, "[]") && p.endLine(2)
	}
	return p.plain(parent)
}

// endLine advances if no more than a comment follows the next n bytes.
func (p *blockParser) endLine(n int) bool {
	ok := onlyComment(p.line[n:])
	p.advance()
	return ok
}

func onlyComment(rest string) bool {
	trimmed := strings.TrimLeft(rest, " ")
	return trimmed == "" || trimmed[0] == '#' && rest[0] == ' '
}

// cutKey returns the key that line starts with, and its length with quotes and colon.
func cutKey(line string) (key string, length int, ok bool) {
	const longest = 1000 // YAML allows 1,024 characters
	if line[0] == '"' || line[0] == '\'' {
		end := 1 + strings.IndexByte(line[1:], line[0])
		if end == 0 || end > longest {
			return "", 0, false
		}
		key, length = line[1:end], end+2
		return key, length, (line[end+1:] == ":" || strings.HasPrefix(line[end+1:], ": ")) && !strings.Contains(key, `\`)
	}
	end := plainEnd(line)
	if end == 0 || end == len(line) || end > longest || line[end] != ':' || line[end-1] == ' ' || !startsPlain(line) {
		return "", 0, false
	}
	key = line[:end]
	return key, end + 1, key != "<<" && checkPlainKey(key) == nil
}
