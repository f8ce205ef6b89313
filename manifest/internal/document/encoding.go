package document

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// Decode turns UTF-8, or UTF-16 with a byte-order mark, into UTF-8 in which every line ends in "\n".
// Any error is an [*Error].
func Decode(raw []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return "", &Error{Line: 1, Err: err}
	}
	text := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	lineOf := func(r rune) int { return 1 + strings.Count(text[:strings.IndexRune(text, r)], "\n") }
	switch {
	case strings.Contains(text, "\x00"):
		return "", errorAt(lineOf(0), "a zero byte: this is UTF-32, UTF-16 without a byte-order mark, or not text; save the file as UTF-8")
	case !utf8.ValidString(text):
		return "", errorAt(lineOf(utf8.RuneError), "this is not UTF-8 text; save the file as UTF-8")
	// The decoder puts U+FFFD in the place of broken UTF-16.
	case strings.Contains(text, "\ufffd") && !utf8.Valid(raw):
		return "", errorAt(lineOf(utf8.RuneError), "this is not UTF-16 text; save the file as UTF-8")
	}
	// DOS tools end a file with Ctrl-Z.
	text = strings.TrimSuffix(strings.TrimLeft(text, byteOrderMark), "\x1a")
	// kubectl ends the last line too, which shows in a final block scalar.
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, nil
}
