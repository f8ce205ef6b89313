// Package textfield finds numbers and booleans in the fields of an object that hold text.
package textfield

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// ShapeOf knows all the fields of a built-in kind, and the metadata of any other.
func ShapeOf(o *unstructured.Unstructured) *Shape {
	if kind := o.GroupVersionKind(); codec.BuiltIn(kind) {
		return shapeOf(scheme.Scheme.AllKnownTypes()[kind])
	}
	return shapeOf(reflect.TypeFor[metav1.PartialObjectMetadata]())
}

// Misfits returns those of an object, in the order of their fields.
func Misfits(o *unstructured.Unstructured) []Misfit {
	found := ShapeOf(o).misfits(o.Object)
	for _, m := range found {
		slices.Reverse(m.Path)
	}
	slices.SortFunc(found, func(a, b Misfit) int { return cmp.Compare(a.Field(), b.Field()) })
	return found
}

// Mend puts text into the field of the object in which the misfit was found.
func (m Misfit) Mend(o *unstructured.Unstructured, text string) {
	var value any = o.Object
	for i, s := range m.Path {
		last := i == len(m.Path)-1
		switch around := value.(type) {
		case map[string]any:
			if value = around[s.Key]; last {
				around[s.Key] = text
			}
		case []any:
			index, _ := strconv.Atoi(s.Key)
			if value = around[index]; last {
				around[index] = text
			}
		}
	}
}

// Misfit is a number or a boolean where text belongs.
type Misfit struct {
	Path
	Value any
}

// Path leads from the top of an object to a field.
type Path []Step

// Step is a key, or a decimal index.
type Step struct {
	Key     string
	IsIndex bool
}

// Keys returns the keys and decimal indexes that lead to the field.
func (p Path) Keys() []string {
	keys := make([]string, len(p))
	for i, s := range p {
		keys[i] = s.Key
	}
	return keys
}

// Field returns the field as in spec.containers[0].image.
func (p Path) Field() string {
	var text strings.Builder
	for _, s := range p {
		switch {
		case s.IsIndex:
			text.WriteString("[" + s.Key + "]")
		case strings.ContainsAny(s.Key, ". "):
			text.WriteString("[" + strconv.Quote(s.Key) + "]")
		default:
			text.WriteString("." + s.Key)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// Shape says where a Go type holds text. A nil shape takes anything.
type Shape struct {
	Text   bool
	fields map[string]*Shape // of a struct
	each   *Shape            // of a list or map
}

// Inside returns the shape of a map's value, or of a list's items.
func (s *Shape) Inside(key string) *Shape {
	if s == nil {
		return nil
	}
	return cmp.Or(s.each, s.fields[key])
}

// misfits builds each path on the way back, innermost step first, so that a sound object costs no allocation.
func (s *Shape) misfits(value any) []Misfit {
	if s == nil {
		return nil
	}
	var found []Misfit
	switch value := value.(type) {
	case bool, int64, float64:
		if s.Text {
			return []Misfit{{Value: value}}
		}
	case []any:
		for i, item := range value {
			for _, m := range s.each.misfits(item) {
				m.Path = append(m.Path, Step{Key: strconv.Itoa(i), IsIndex: true})
				found = append(found, m)
			}
		}
	case map[string]any:
		for key, item := range value {
			for _, m := range s.Inside(key).misfits(item) {
				m.Path = append(m.Path, Step{Key: key})
				found = append(found, m)
			}
		}
	}
	return found
}

// shapes caches a *Shape for each reflect.Type of a kind.
var shapes sync.Map

func shapeOf(t reflect.Type) *Shape {
	cached, ok := shapes.Load(t)
	if !ok {
		cached, _ = shapes.LoadOrStore(t, buildShape(t, map[reflect.Type]*Shape{}))
	}
	s, _ := cached.(*Shape)
	return s
}

func buildShape(t reflect.Type, built map[reflect.Type]*Shape) *Shape {
	// Quantities, IntOrString and the like decide for themselves, and get a nil shape.
	if t = jsontype.Plain(t); t == nil || built[t] != nil {
		return built[t]
	}
	s := &Shape{}
	built[t] = s
	switch kind := t.Kind(); {
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		s.Text = true
	case kind == reflect.Slice, kind == reflect.Map:
		s.each = buildShape(t.Elem(), built)
	case kind == reflect.Struct:
		s.fields = map[string]*Shape{}
		for name, field := range jsontype.Fields(t) {
			s.fields[name] = buildShape(field.Type, built)
		}
	}
	return s
}
