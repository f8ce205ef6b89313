package scan

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
)

// Shape names the parts of a JSON value that a Go type reads. Nil is all of it.
type Shape struct {
	fields  map[string]*Shape // of a struct, by lower-case name; nil for a map or a slice
	element *Shape            // of a map or a slice
	except  string            // a member that is dropped in any case
}

// MetadataOnly is the shape of an object's metadata.
var MetadataOnly = &Shape{fields: map[string]*Shape{"metadata": nil}}

// ShapeOf returns a shape such that decoding a trimmed value into t gives what
// decoding the whole value gives.
func ShapeOf(t reflect.Type) *Shape { return shapeOf(t, map[reflect.Type]bool{}) }

func shapeOf(t reflect.Type, enclosing map[reflect.Type]bool) *Shape {
	pointer := reflect.PointerTo(t)
	if enclosing[t] || pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return nil
	}
	enclosing[t] = true
	defer delete(enclosing, t)
	switch t.Kind() {
	case reflect.Pointer:
		return shapeOf(t.Elem(), enclosing)
	case reflect.Slice, reflect.Array, reflect.Map:
		if element := shapeOf(t.Elem(), enclosing); element != nil {
			return &Shape{element: element}
		}
	case reflect.Struct:
		return structShape(t, enclosing)
	default:
	}
	return nil
}

func structShape(t reflect.Type, enclosing map[reflect.Type]bool) *Shape {
	fields := map[string]*Shape{}
	add := func(name string, shape *Shape) {
		name = strings.ToLower(name)
		if _, taken := fields[name]; taken {
			shape = nil // Keeping all of it suits whichever field wins.
		}
		fields[name] = shape
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		name, _, _ := strings.Cut(tag, ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		shape := shapeOf(inner, enclosing)
		switch {
		case name != "":
			add(name, shape)
		case !field.Anonymous || inner.Kind() != reflect.Struct:
			add(field.Name, shape)
		case shape == nil:
			return nil
		default:
			for name, shape := range shape.fields {
				add(name, shape)
			}
		}
	}
	return &Shape{fields: fields}
}

// member says whether the member is wanted, and which parts of it.
func (s *Shape) member(key []byte) (*Shape, bool) {
	switch {
	case s == nil:
		return nil, true
	case s.except != "" && string(key) == s.except:
		return nil, false
	case s.fields == nil:
		return s.element, true
	}
	lower := make([]byte, 0, 64)
	for _, c := range key {
		if c >= 0x80 {
			lower = []byte(strings.ToLower(string(key)))
			break
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower = append(lower, c)
	}
	shape, ok := s.fields[string(lower)]
	return shape, ok
}

func (s *Shape) without(member string) *Shape {
	if s == nil {
		return &Shape{except: member}
	}
	return &Shape{fields: s.fields, element: s.element, except: member}
}
