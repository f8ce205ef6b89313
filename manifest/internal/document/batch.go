package document

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// BatchSize is the most text that [Batch] reads at once.
const BatchSize = 16 << 10

// Batch returns the parts with their syntax trees, if one decoder can read them all. Setting up a decoder
// is a third of the library's work on a small document. [Part.Parse] gives the same for them either way.
func Batch(parts []Part) []Part {
	texts, size := make([]string, len(parts)), 0
	for i, p := range parts {
		if texts[i], size = p.Text, size+len(p.Text); size > BatchSize || !standsAlone(p.Text) {
			return parts
		}
	}
	joined := strings.Join(texts, "---\n")
	if masked, err := Mask(joined); err != nil || masked != joined {
		return parts
	}
	roots, err := decodeYAML(joined)
	if err != nil || len(roots) != len(parts) {
		return parts
	}
	parsed := slices.Clone(parts)
	for i, root := range roots {
		moveUp(root, root.Line-1)
		parsed[i].root = root
	}
	return parsed
}

// standsAlone reports whether the text starts with a key, and has no anchor or directive that would reach
// the next document. The library also takes U+2028 and U+2029 for line breaks, which could hide one.
func standsAlone(text string) bool {
	return 'a' <= text[0] && text[0] <= 'z' && strings.HasSuffix(text, "\n") &&
		!slices.ContainsFunc([]string{"&", "\n%", "\u2028", "\u2029"}, func(s string) bool { return strings.Contains(text, s) })
}

func moveUp(n *yaml.Node, lines int) {
	n.Line -= lines
	for _, child := range n.Content {
		moveUp(child, lines)
	}
}
