package scan

import (
	"reflect"

	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// Shape names the parts of a JSON value that a Go type reads. Nil is all of it.
type Shape struct {
	fields  map[string]*Shape // of a struct, by name; nil for a map or a slice
	element *Shape            // of a map or a slice
}

// MetadataOnly is the shape of an object's metadata.
var MetadataOnly = &Shape{fields: map[string]*Shape{"metadata": nil}}

// ShapeOf returns a shape such that decoding a trimmed value into t gives what
// decoding the whole value gives, with a decoder that heeds letter case.
func ShapeOf(t reflect.Type) *Shape { return shapeOf(t, map[reflect.Type]bool{}) }

func shapeOf(t reflect.Type, enclosing map[reflect.Type]bool) *Shape {
	if t = jsontype.Plain(t); t == nil || enclosing[t] {
		return nil
	}
	enclosing[t] = true
	defer delete(enclosing, t)
	if t.Kind() == reflect.Struct {
		fields := map[string]*Shape{}
		for name, field := range jsontype.Fields(t) {
			fields[name] = shapeOf(field.Type, enclosing)
		}
		return &Shape{fields: fields}
	}
	if element := shapeOf(jsontype.Element(t), enclosing); element != nil {
		return &Shape{element: element}
	}
	return nil
}

// member says whether the member is wanted, and which parts of it.
func (s *Shape) member(key []byte) (*Shape, bool) {
	switch {
	case s == nil:
		return nil, true
	case s.fields == nil:
		return s.element, true
	}
	shape, ok := s.fields[string(key)]
	return shape, ok
}
