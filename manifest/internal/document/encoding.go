package document

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// Decode turns UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, into
// UTF-8 in which every line ends in "\n". Any error is an [*Error].
func Decode(raw []byte) (string, error) {
	var text string
	var ok bool
	encoding := "UTF-8"
	switch width, order := detect(raw); width {
	case 2:
		encoding = "UTF-16"
		text, ok = decodeWide(raw, width, order)
	case 4:
		encoding = "UTF-32"
		text, ok = decodeWide(raw, width, order)
	default:
		text, ok = decodeUTF8(raw)
	}
	if strings.Contains(text, "\r") {
		text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	}
	if !ok {
		return "", errorAt(strings.Count(text, "\n")+1, "this is not %s text; save the file as UTF-8", encoding)
	}
	// DOS tools end a file with Ctrl-Z.
	text = strings.TrimSuffix(strings.TrimLeft(text, byteOrderMark), "\x1a")
	// kubectl ends the last line too, which shows in a final block scalar.
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, nil
}

// detect finds the width of a code unit from the byte-order mark or, since a
// manifest starts with an ASCII character, from the zeros around that.
func detect(raw []byte) (width int, order binary.ByteOrder) {
	has := func(prefix string) bool { return bytes.HasPrefix(raw, []byte(prefix)) }
	switch {
	case has("\x00\x00\xfe\xff"), has("\x00\x00\x00"):
		return 4, binary.BigEndian
	case has("\xff\xfe\x00\x00"), len(raw) >= 4 && string(raw[1:4]) == "\x00\x00\x00":
		return 4, binary.LittleEndian
	case has("\xfe\xff"), has("\x00"):
		return 2, binary.BigEndian
	case has("\xff\xfe"), len(raw) >= 2 && raw[1] == 0:
		return 2, binary.LittleEndian
	}
	return 1, nil
}

// decodeUTF8 returns the text up to the first fault, and whether that is all of it.
func decodeUTF8(raw []byte) (string, bool) {
	if utf8.Valid(raw) {
		return string(raw), true
	}
	for i := 0; ; {
		r, size := utf8.DecodeRune(raw[i:])
		if r == utf8.RuneError && size <= 1 {
			return string(raw[:i]), false
		}
		i += size
	}
}

// decodeWide is like decodeUTF8. The usual decoders replace what is invalid, unnoticed.
func decodeWide(raw []byte, width int, order binary.ByteOrder) (string, bool) {
	var text strings.Builder
	text.Grow(len(raw) / width)
	for ; len(raw) >= width; raw = raw[width:] {
		r := rune(order.Uint16(raw))
		if width == 4 {
			r = rune(min(order.Uint32(raw), utf8.MaxRune+1))
		} else if utf16.IsSurrogate(r) && len(raw) >= 4 {
			if pair := utf16.DecodeRune(r, rune(order.Uint16(raw[2:]))); pair != utf8.RuneError {
				r, raw = pair, raw[2:]
			}
		}
		if !utf8.ValidRune(r) {
			return text.String(), false
		}
		text.WriteRune(r)
	}
	return text.String(), len(raw) == 0
}
