package offline

import (
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	mergeschema "sigs.k8s.io/structured-merge-diff/v6/schema"

	"github.com/thole-dev/thole/internal/wire/jsontype"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// The schema of a built-in kind is put together from what is linked: its Go type has the fields and their types, and
// client-go has the keys of lists and the defaults. A test compares the result with what a real server publishes.

// mergeSchema is client-go's copy of what server-side apply knows of the built-in kinds.
var mergeSchema = sync.OnceValue(func() *mergeschema.Schema {
	// Any object leads to the whole schema.
	object := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	typed, err := applyconfigurations.NewTypeConverter(scheme.Scheme).ObjectToTyped(object)
	if err != nil {
		panic(err)
	}
	return typed.Schema()
})

// structs has the schemas that have been made. One is not changed once the lock is released.
var structs = struct {
	sync.Mutex
	byType map[reflect.Type]*openapi.Node
}{byType: map[reflect.Type]*openapi.Node{}}

// quantity is the name by which the checker knows that a value must be one.
var quantity = resource.Quantity{}.OpenAPIModelName()

func schemaOf(t reflect.Type) openapi.Kind {
	structs.Lock()
	defer structs.Unlock()
	return openapi.Kind{Root: nodeOf(t), Named: map[string]*openapi.Node{quantity: {OneOf: []*openapi.Node{{Type: "string"}, {Type: "number"}}}}}
}

// nodeOf returns nil for a type that takes any value.
func nodeOf(t reflect.Type) *openapi.Node {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return &openapi.Node{Ref: quantity}
	case reflect.TypeFor[intstr.IntOrString]():
		return &openapi.Node{IntOrString: true}
	case reflect.TypeFor[metav1.Time](), reflect.TypeFor[metav1.MicroTime]():
		return &openapi.Node{Type: "string", Format: "date-time"}
	case reflect.TypeFor[[]byte]():
		return &openapi.Node{Type: "string", Format: "byte"}
	}
	if jsontype.Plain(t) == nil {
		return nil
	}
	switch t.Kind() {
	case reflect.String:
		return &openapi.Node{Type: "string", Enum: optionsOf(t)}
	case reflect.Bool:
		return &openapi.Node{Type: "boolean"}
	case reflect.Int32, reflect.Int64:
		return &openapi.Node{Type: "integer", Format: t.Kind().String()}
	case reflect.Float64:
		return &openapi.Node{Type: "number"}
	case reflect.Slice:
		return &openapi.Node{Type: "array", Items: nodeOf(t.Elem())}
	case reflect.Map:
		values := nodeOf(t.Elem())
		return &openapi.Node{Type: "object", Additional: &openapi.Additional{Schema: values}, Preserve: values == nil}
	case reflect.Struct:
		return structNode(t)
	}
	return nil
}

func structNode(t reflect.Type) *openapi.Node {
	if n, made := structs.byType[t]; made {
		return n
	}
	n := &openapi.Node{Type: "object", Properties: map[string]*openapi.Node{}}
	structs.byType[t] = n
	var merged mergeschema.TypeDef
	if model, ok := reflect.New(t).Interface().(interface{ OpenAPIModelName() string }); ok {
		merged, _ = mergeSchema().FindNamedType(model.OpenAPIModelName())
	}
	for name, f := range jsontype.Fields(t) {
		property := nodeOf(f.Type)
		if n.Properties[name] = property; isRequired(t, name, f) {
			n.Required = append(n.Required, name)
		}
		if merged.Map == nil || property == nil || property.Properties != nil {
			continue
		}
		known, _ := merged.FindField(name)
		property.Default = known.Default
		if list := known.Type.Inlined.List; list != nil && list.ElementRelationship == mergeschema.Associative {
			if property.ListType, property.ListKeys = "set", list.Keys; len(list.Keys) > 0 {
				property.ListType = "map"
			}
		}
	}
	slices.Sort(n.Required)
	return n
}
