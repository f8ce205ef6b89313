package scan

import (
	"maps"
	"slices"
	"strings"
)

// labelEnd follows each key and each value in [Meta.Labels]. It is a byte that UTF-8 text never
// holds: an extension server need not validate labels, so theirs can hold any other.
const labelEnd = "\xff"

func appendLabel(dst, key, value []byte) []byte {
	return append(append(append(append(dst, key...), labelEnd...), value...), labelEnd...)
}

// nextLabel splits off the first label.
func nextLabel(text string) (key, value, rest string) {
	key, text, _ = strings.Cut(text, labelEnd)
	value, rest, _ = strings.Cut(text, labelEnd)
	return key, value, rest
}

// LabelSet turns [Meta.Labels] back into a map, which is nil if there are none.
func LabelSet(text string) map[string]string {
	if text == "" {
		return nil
	}
	set := make(map[string]string, strings.Count(text, labelEnd)/2)
	for text != "" {
		key, value, rest := nextLabel(text)
		set[key], text = value, rest
	}
	return set
}

// LabelText is the reverse of [LabelSet].
func LabelText(set map[string]string) string {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(set)) {
		text = appendLabel(text, []byte(key), []byte(set[key]))
	}
	return string(text)
}

// Labels lets a selector match [Meta.Labels] without a map being built.
type Labels struct{ Text string }

// Lookup returns a label's value, and whether there is such a label.
func (l *Labels) Lookup(label string) (string, bool) {
	for text := l.Text; text != ""; {
		key, value, rest := nextLabel(text)
		if text = rest; key == label {
			return value, true
		}
	}
	return "", false
}

// Has reports whether there is such a label.
func (l *Labels) Has(label string) bool {
	_, found := l.Lookup(label)
	return found
}

// Get returns a label's value, which is empty if there is no such label.
func (l *Labels) Get(label string) string {
	value, _ := l.Lookup(label)
	return value
}
