package fields

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Location is one place in one object. Unlike a [Path], it names list items by position.
type Location []Step

// Step is a map's key if Index is negative, and a list's item otherwise.
type Step struct {
	Key   string
	Index int
}

// At returns the location that the keys lead to.
func At(keys ...string) Location {
	l := make(Location, len(keys))
	for i, key := range keys {
		l[i] = Step{key, -1}
	}
	return l
}

// Key returns a new location, one key deeper.
func (l Location) Key(key string) Location { return append(slices.Clip(l), Step{key, -1}) }

// Index returns a new location, one item deeper.
func (l Location) Index(i int) Location { return append(slices.Clip(l), Step{Index: i}) }

func (s Step) of(container any) (any, bool) {
	if s.Index < 0 {
		m, _ := container.(map[string]any)
		value, ok := m[s.Key]
		return value, ok
	}
	list, _ := container.([]any)
	if s.Index >= len(list) {
		return nil, false
	}
	return list[s.Index], true
}

// Get returns the value at the location.
func (l Location) Get(object map[string]any) (value any, ok bool) {
	value = object
	for _, step := range l {
		if value, ok = step.of(value); !ok {
			return nil, false
		}
	}
	return value, true
}

// With returns the object with the value at the location, where missing maps
// are made. It shares all else with the object, which is not changed.
func (l Location) With(object map[string]any, value any) map[string]any {
	m, _ := l.with(object, value).(map[string]any)
	return m
}

func (l Location) with(container, value any) any {
	if len(l) == 0 {
		return value
	}
	child, exists := l[0].of(container)
	if l[0].Index >= 0 {
		if !exists {
			return container
		}
		list, _ := container.([]any)
		list = slices.Clone(list)
		list[l[0].Index] = l[1:].with(child, value)
		return list
	}
	m, _ := container.(map[string]any)
	out := make(map[string]any, len(m)+1)
	maps.Copy(out, m)
	out[l[0].Key] = l[1:].with(child, value)
	return out
}

// Without returns the object without the key at the location, and without the
// maps that this leaves empty. The object is not changed.
func (l Location) Without(object map[string]any) map[string]any {
	if _, ok := l.Get(object); !ok || len(l) == 0 || l[len(l)-1].Index >= 0 {
		return object
	}
	parent := l[:len(l)-1]
	value, _ := parent.Get(object)
	m, _ := value.(map[string]any)
	if len(m) == 1 && len(parent) > 0 && parent[len(parent)-1].Index < 0 {
		return parent.Without(object)
	}
	return l.Delete(object)
}

// Delete returns the object without the key or item at the location. The object is not changed.
func (l Location) Delete(object map[string]any) map[string]any {
	parent, last := l[:len(l)-1], l[len(l)-1]
	switch container, _ := parent.Get(object); container := container.(type) {
	case map[string]any:
		container = maps.Clone(container)
		delete(container, last.Key)
		return parent.With(object, container)
	case []any:
		return parent.With(object, slices.Concat(container[:last.Index], container[last.Index+1:]))
	}
	return object
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Children returns the places directly inside the value at the location, but for the name, without which it is something else.
func (l Location) Children(object map[string]any) (children []Location) {
	value, _ := l.Get(object)
	m, _ := value.(map[string]any)
	for _, key := range sortedKeys(m) {
		if key != "name" {
			children = append(children, l.Key(key))
		}
	}
	list, _ := value.([]any)
	for i := range list {
		children = append(children, l.Index(i))
	}
	return children
}

// String spells the location as the server does in a complaint.
func (l Location) String() (text string) {
	for _, step := range l {
		if step.Index >= 0 {
			text += "[" + strconv.Itoa(step.Index) + "]"
		} else {
			text += "." + step.Key
		}
	}
	return strings.TrimPrefix(text, ".")
}
