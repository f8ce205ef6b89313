package screen

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// Styles from the terminal's own palette, which suits both light and dark backgrounds.
const (
	Bold   = "1"
	Faint  = "2"
	Red    = "31"
	Green  = "32"
	Yellow = "33"
	Cyan   = "36"
)

// Paint gives text a style, or several that are joined by semicolons.
func Paint(style, text string) string {
	if text == "" || style == "" {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

// Safe spells out whatever in text from a cluster or a file could drive a terminal:
// control characters other than newline and tab, and bytes that are not UTF-8.
func Safe(text string) string { return string(appendSafe(nil, []byte(text))) }

func appendSafe(to, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			to = fmt.Appendf(to, `\x%02x`, text[0])
		case unicode.IsControl(r) && r != '\n' && r != '\t':
			to = fmt.Appendf(to, `\x%02x`, r)
		default:
			to = append(to, text[:size]...)
		}
		text = text[size:]
	}
	return to
}

// Line is [Safe] for text that must fit one line of a layout. It drops escape
// sequences and marks that change the writing direction, and makes spaces of line breaks and tabs.
func Line(text string) string {
	return Safe(ansi.Strip(strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case r == '\r' || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, text)))
}

var colourSequence = regexp.MustCompile(`\x1b\[[0-9;:]{0,64}m`)

// AppendLog is [Safe] for a container's line. Its colours stay if wanted, and end with the line.
func AppendLog(to, line []byte, colour bool) []byte {
	line = bytes.TrimSuffix(line, []byte("\r"))
	start := 0
	for _, at := range colourSequence.FindAllIndex(line, -1) {
		if to, start = appendSafe(to, line[start:at[0]]), at[1]; colour {
			to = append(to, line[at[0]:at[1]]...)
		}
	}
	if to = appendSafe(to, line[start:]); colour && start > 0 {
		to = append(to, "\x1b[0m"...)
	}
	return to
}
