package document

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The YAML libraries take U+0085 for a line break, and refuse U+007F to U+009F, U+FFFE and U+FFFF. So while they
// read a text, a noncharacter stands in for each of these. Unicode reserves noncharacters for such internal use.

func standIn(r rune) rune {
	switch {
	case r == 0x7f:
		return 0x1fffe
	case 0x80 <= r && r <= 0x9f:
		return r - 0x80 + 0xfdd0
	case r == 0xfffe, r == 0xffff:
		return r + 0x20000
	}
	return r
}

func stoodFor(r rune) rune {
	switch {
	case r == 0x1fffe:
		return 0x7f
	case 0xfdd0 <= r && r <= 0xfdef:
		return r - 0xfdd0 + 0x80
	case r == 0x2fffe, r == 0x2ffff:
		return r - 0x20000
	}
	return r
}

// NeedsMask reports whether YAML libraries change or refuse the character.
func NeedsMask(r rune) bool { return standIn(r) != r }

// Mask replaces the characters that YAML libraries change or refuse. [Unmask] brings them back.
func Mask(text string) (string, error) {
	// Each of them starts with one of these bytes, which are far quicker to look for.
	if strings.IndexByte(text, 0x7f) < 0 && strings.IndexByte(text, 0xc2) < 0 && strings.IndexByte(text, 0xef) < 0 {
		return text, nil
	}
	masked := strings.Map(standIn, text)
	if masked != text && Unmask(text) != text {
		return "", errors.New("the text has both control characters and Unicode noncharacters; save the file as UTF-8")
	}
	return masked, nil
}

// Unmask is the reverse of [Mask].
func Unmask(text string) string { return strings.Map(stoodFor, text) }

func unmaskTrees(nodes []*yaml.Node) {
	for _, n := range nodes {
		n.Value = Unmask(n.Value)
		unmaskTrees(n.Content)
	}
}
