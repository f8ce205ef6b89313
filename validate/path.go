package validate

import (
	"slices"
	"strconv"
	"strings"
)

// path leads to a field.
type path []step

type step struct {
	name   string
	isItem bool
}

func (p path) key(name string) path { return append(slices.Clip(p), step{name: name}) }
func (p path) item(i int) path      { return append(slices.Clip(p), step{strconv.Itoa(i), true}) }

func (p path) segments() []string {
	names := make([]string, len(p))
	for i, s := range p {
		names[i] = s.name
	}
	return names
}

func (p path) String() string {
	var b strings.Builder
	for _, s := range p {
		if s.isItem || strings.Contains(s.name, ".") {
			b.WriteString("[" + s.name + "]")
		} else {
			b.WriteString("." + s.name)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}
