package document

import "strings"

func startsPlain(line string) bool {
	switch line[0] {
	case '-':
		return len(line) > 1 && line[1] != ' ' && !strings.HasPrefix(line, "--- ") && line != "---"
	case '.':
		return !strings.HasPrefix(line, "...")
	case '?', ':', ',', '[', ']', '{', '}', '#', '&', '*', '!', '|', '>', '\'', '"', '%', '@', '`':
		return false
	}
	return true
}

// plainEnd returns where unquoted text stops: at a key's colon, a comment or the end of the line.
func plainEnd(line string) int {
	for i := range len(line) {
		switch line[i] {
		case ':':
			if i+1 == len(line) || line[i+1] == ' ' {
				return i
			}
		case '#':
			if i == 0 || line[i-1] == ' ' {
				return i
			}
		}
	}
	return len(line)
}

func (p *blockParser) plain(parent int) (any, bool) {
	if !startsPlain(p.line) {
		return nil, false
	}
	var folded []byte
	for {
		end := plainEnd(p.line)
		if end < len(p.line) && p.line[end] == ':' {
			return nil, false
		}
		text, commented := strings.TrimRight(p.line[:end], " "), end < len(p.line)
		blanks := p.skipBlankLines()
		if !commented && p.indent > parent && p.line[0] != '#' {
			folded = appendBreak(append(folded, text...), blanks)
			continue
		}
		if p.indent != endOfText && p.line[0] == '#' {
			p.advance()
		}
		if folded != nil {
			return string(append(folded, text...)), true
		}
		value := resolve(text)
		return value, finite(value)
	}
}

// skipBlankLines moves to the next line that is not blank, and returns how many were.
func (p *blockParser) skipBlankLines() int {
	blanks := 0
	for p.nextLine(); p.line == "" && p.indent != endOfText; p.nextLine() {
		blanks++
	}
	return blanks
}

// appendBreak folds a line break into a space, unless blank lines follow it.
func appendBreak(text []byte, blanks int) []byte {
	if blanks == 0 {
		return append(text, ' ')
	}
	return append(text, strings.Repeat("\n", blanks)...)
}

func (p *blockParser) quoted(parent int) (any, bool) {
	quote, special := p.line[0], `'`
	if quote == '"' {
		special = `"\`
	}
	p.line = p.line[1:]
	var text []byte
	for {
		at := strings.IndexAny(p.line, special)
		switch {
		case at < 0:
			text = append(text, strings.TrimRight(p.line, " ")...)
			text = appendBreak(text, p.skipBlankLines())
			if p.indent <= parent {
				return nil, false
			}
		case p.line[at] == quote && !strings.HasPrefix(p.line[at:], "''"):
			value := p.line[:at]
			if text != nil {
				value = string(append(text, value...))
			}
			return value, p.endLine(at + 1)
		default:
			char, ok := unescape(p.line[at:])
			if !ok {
				return nil, false
			}
			text = append(append(text, p.line[:at]...), char)
			p.line = p.line[at+2:]
		}
	}
}

// unescape reads the common escapes, each of two bytes.
func unescape(text string) (byte, bool) {
	switch text[:min(2, len(text))] {
	case `''`, `\"`, `\\`, `\ `:
		return text[1], true
	case `\n`:
		return '\n', true
	case `\t`:
		return '\t', true
	}
	return 0, false
}

// literal reads a block scalar with the header "|" or "|-".
func (p *blockParser) literal(parent int) (any, bool) {
	header, strip := strings.CutPrefix(p.line[1:], "-")
	first, margin, _ := p.peekLine()
	if !onlyComment(header) || first == "" || margin <= parent {
		return nil, false
	}
	// Measuring first lets the text be copied once.
	start, size := p.text, 0
	end := start
	for pending := 0; ; {
		line, indent, rest := p.peekLine()
		if indent == endOfText || line != "" && indent < margin {
			break
		}
		p.text = rest
		p.number++
		if pending += max(indent-margin, 0) + len(line) + 1; line != "" || indent > margin {
			size, pending, end = size+pending, 0, rest
		}
	}
	var text strings.Builder
	text.Grow(size)
	for line := range strings.Lines(start[:len(start)-len(end)]) {
		text.WriteString(line[min(margin, len(line)-1):])
	}
	p.advance()
	if strip {
		return text.String()[:size-1], true
	}
	return text.String(), true
}
