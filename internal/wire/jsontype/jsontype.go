// Package jsontype says which JSON a Go type stands for, by the rules of encoding/json.
package jsontype

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Field is one member of the JSON object that a struct stands for.
type Field struct {
	Type     reflect.Type
	Index    []int // for [reflect.Value.FieldByIndex]
	Optional bool  // the tag has omitempty or omitzero
	tagged   bool  // the tag gives the name
}

var fieldsByType sync.Map // from reflect.Type to map[string]Field

// Fields returns the members of a struct by their names in JSON, with those of embedded
// structs. The map is shared. It is nil for any other type, and for a nil one.
func Fields(t reflect.Type) map[string]Field {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	known, _ := fieldsByType.Load(t)
	fields, ok := known.(map[string]Field)
	if ok {
		return fields
	}
	rivals := map[string][]Field{}
	collectFields(rivals, t, nil, nil)
	fields = map[string]Field{}
	for name, list := range rivals {
		// As in encoding/json, a tie between the best two leaves the name out.
		if slices.SortFunc(list, byPrecedence); len(list) == 1 || byPrecedence(list[0], list[1]) < 0 {
			fields[name] = list[0]
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// byPrecedence puts the least deeply embedded field first, and among those a tagged one.
func byPrecedence(a, b Field) int {
	switch {
	case len(a.Index) != len(b.Index) || a.tagged == b.tagged:
		return len(a.Index) - len(b.Index)
	case a.tagged:
		return -1
	}
	return 1
}

func collectFields(rivals map[string][]Field, t reflect.Type, index []int, enclosing []reflect.Type) {
	if slices.Contains(enclosing, t) {
		return
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		parts, inner, at := strings.Split(tag, ","), field.Type, slices.Concat(index, field.Index)
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch embedded := field.Anonymous && inner.Kind() == reflect.Struct; {
		case tag == "-" || !field.IsExported() && !embedded:
		case embedded && parts[0] == "":
			collectFields(rivals, inner, at, append(enclosing, t))
		default:
			name := cmp.Or(parts[0], field.Name)
			optional := slices.Contains(parts[1:], "omitempty") || slices.Contains(parts[1:], "omitzero")
			rivals[name] = append(rivals[name], Field{field.Type, at, optional, parts[0] != ""})
		}
	}
}

// Plain returns the type that t is or points to. It returns nil for a type with JSON
// methods of its own, such as metav1.Time, whose Go fields say nothing about its JSON.
func Plain(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || slices.ContainsFunc(ownEncodings, reflect.PointerTo(t).Implements) {
		return nil
	}
	return t
}

var ownEncodings = []reflect.Type{
	reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
}

// Element returns the type of the items of a slice, an array or a map, and else nil.
func Element(t reflect.Type) reflect.Type {
	if t != nil && (t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map) {
		return t.Elem()
	}
	return nil
}
