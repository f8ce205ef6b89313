package openapi

import (
	"slices"
	"strconv"
	"strings"
)

// Path leads to a field.
type Path []step

type step struct {
	name   string
	isItem bool
}

// Key returns the path of a field of the map at p.
func (p Path) Key(name string) Path { return append(slices.Clip(p), step{name: name}) }

// Item returns the path of an item of the list at p.
func (p Path) Item(i int) Path { return append(slices.Clip(p), step{strconv.Itoa(i), true}) }

// Segments returns the keys and decimal indexes.
func (p Path) Segments() []string {
	names := make([]string, len(p))
	for i, s := range p {
		names[i] = s.name
	}
	return names
}

func (p Path) String() string {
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

// ParsePath reads a field as the API server writes it, such as spec.rules[0].name. That form does not show
// whether a dot is part of a key, so the keys of the value decide.
func ParsePath(field string, value any) (path Path) {
	for field != "" {
		fields, _ := value.(map[string]any)
		name, rest, closed := strings.Cut(field[1:], "]")
		if field[0] != '[' || !closed {
			name = firstKey(field, fields)
			rest = field[len(name):]
		}
		items, isList := value.([]any)
		if i, err := strconv.Atoi(name); err == nil && isList && 0 <= i && i < len(items) {
			path, value = path.Item(i), items[i]
		} else {
			path, value = path.Key(name), fields[name]
		}
		field = strings.TrimPrefix(rest, ".")
	}
	return path
}

// firstKey returns the longest of the keys that the field starts with, or else the field's first word.
func firstKey(field string, fields map[string]any) string {
	first := field
	for end := len(field); end > 0; end = strings.LastIndexAny(field[:end], ".[") {
		first = field[:end]
		if _, found := fields[first]; found {
			break
		}
	}
	return first
}
