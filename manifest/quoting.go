package manifest

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// checkText finds numbers and booleans where text belongs: anywhere in a built-in kind, and in
// the metadata of any other. Their spelling is lost (1.10, 0644, no), so they cannot be mended,
// and the server's own refusal would name no line and would quote a Secret's value.
func checkText(o Object) []error {
	found := shapeOfKind(o).misfits(o.Object)
	if len(found) == 0 {
		return nil
	}
	for i := range found {
		slices.Reverse(found[i].path)
		found[i].source = o.Locate(found[i].keys()...)
	}
	slices.SortFunc(found, func(a, b misfit) int {
		return cmp.Or(cmp.Compare(a.source.Line, b.source.Line), cmp.Compare(a.field(), b.field()))
	})
	errs := make([]error, len(found))
	for i, m := range found {
		errs[i] = errorAt(m.source, "%s: %s must be text, but is read as %s; put it in quotes",
			strings.TrimSpace(o.GetKind()+" "+o.GetName()), m.field(), describe(m.value))
	}
	return errs
}

type misfit struct {
	path   []step
	value  any
	source Source
}

type step struct {
	key     string
	isIndex bool
}

func (m misfit) keys() []string {
	keys := make([]string, len(m.path))
	for i, s := range m.path {
		keys[i] = s.key
	}
	return keys
}

func (m misfit) field() string {
	var text strings.Builder
	for _, s := range m.path {
		switch {
		case s.isIndex:
			text.WriteString("[" + s.key + "]")
		case strings.ContainsAny(s.key, ". "):
			text.WriteString("[" + strconv.Quote(s.key) + "]")
		default:
			text.WriteString("." + s.key)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// shape says where a Go type holds text. A nil shape takes anything.
type shape struct {
	text   bool
	fields map[string]*shape // of a struct
	each   *shape            // of a list or map
}

func shapeOfKind(o Object) *shape {
	goType, builtIn := scheme.Scheme.AllKnownTypes()[o.GroupVersionKind()]
	if !builtIn {
		goType = reflect.TypeFor[metav1.PartialObjectMetadata]()
	}
	return shapeOf(goType)
}

// inside returns the shape of a map's value, or of a list's items.
func (s *shape) inside(key string) *shape {
	if s == nil {
		return nil
	}
	return cmp.Or(s.each, s.fields[key])
}

// misfits builds each path on the way back, innermost step first, so that a sound object costs no allocation.
func (s *shape) misfits(value any) []misfit {
	if s == nil {
		return nil
	}
	var found []misfit
	switch value := value.(type) {
	case bool, int64, float64:
		if s.text {
			return []misfit{{value: value}}
		}
	case []any:
		for i, item := range value {
			for _, m := range s.each.misfits(item) {
				m.path = append(m.path, step{key: strconv.Itoa(i), isIndex: true})
				found = append(found, m)
			}
		}
	case map[string]any:
		for key, item := range value {
			for _, m := range s.inside(key).misfits(item) {
				m.path = append(m.path, step{key: key})
				found = append(found, m)
			}
		}
	}
	return found
}

// shapes caches a *shape for each reflect.Type of a kind.
var shapes sync.Map

func shapeOf(t reflect.Type) *shape {
	cached, ok := shapes.Load(t)
	if !ok {
		cached, _ = shapes.LoadOrStore(t, buildShape(t, map[reflect.Type]*shape{}))
	}
	s, _ := cached.(*shape)
	return s
}

func buildShape(t reflect.Type, built map[reflect.Type]*shape) *shape {
	// Quantities, IntOrString and the like decide for themselves, and get a nil shape.
	if t = jsontype.Plain(t); t == nil || built[t] != nil {
		return built[t]
	}
	s := &shape{}
	built[t] = s
	switch kind := t.Kind(); {
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		s.text = true
	case kind == reflect.Slice, kind == reflect.Map:
		s.each = buildShape(t.Elem(), built)
	case kind == reflect.Struct:
		s.fields = map[string]*shape{}
		for name, field := range jsontype.Fields(t) {
			s.fields[name] = buildShape(field.Type, built)
		}
	}
	return s
}
