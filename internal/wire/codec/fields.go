package codec

import (
	"encoding/json"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// ToMap returns a copy of a value as encoding/json sees it.
func ToMap(v any) (map[string]any, error) {
	switch u := v.(type) {
	case runtime.Unstructured:
		if !reflect.ValueOf(v).IsZero() {
			v = u.UnstructuredContent()
		}
	case unstructured.Unstructured:
		v = u.Object
	}
	var tree any
	data, err := json.Marshal(v)
	if err == nil {
		err = kjson.Unmarshal(data, &tree)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", v, err)
	}
	object, ok := tree.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("the %T given is not an object", v)
	}
	return object, nil
}

// ToApply is ToMap without the zero fields of a struct, which its author may never have
// thought of. Non-nil pointers, maps and unstructured objects stay. So do the zero fields of
// a list item, unless their tag makes them optional or they are null: the item's schema may
// require them. Built-in types get their apiVersion and kind.
func ToApply(v any) (map[string]any, error) {
	value := reflect.Indirect(reflect.ValueOf(v))
	if value.Kind() != reflect.Struct {
		return ToMap(v)
	}
	pointer := reflect.New(value.Type()) // JSON methods may need a pointer.
	pointer.Elem().Set(value)
	object, err := ToMap(pointer.Interface())
	if err != nil {
		return nil, err
	}
	if _, whole := pointer.Interface().(runtime.Unstructured); !whole {
		dropZeros(object, value, false)
	}
	if gvk, ok := KindOf(pointer.Interface()); ok {
		object["apiVersion"], object["kind"] = gvk.ToAPIVersionAndKind()
	}
	return object, nil
}

// dropZeros removes from tree, which is the JSON of v, what ToApply leaves out.
func dropZeros(tree any, v reflect.Value, inList bool) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() || jsontype.Plain(v.Type()) == nil {
		return
	}
	switch tree := tree.(type) {
	case []any:
		for i, item := range tree {
			dropZeros(item, v.Index(i), true)
		}
	case map[string]any:
		if v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String {
			for key, item := range v.Seq2() {
				dropZeros(tree[key.String()], item, inList)
			}
		}
		for name, field := range jsontype.Fields(v.Type()) {
			if value, err := v.FieldByIndexErr(field.Index); err == nil {
				dropZeros(tree[name], value, inList)
				if (!inList || field.Optional || tree[name] == nil) && saysNothing(tree[name], value) {
					delete(tree, name)
				}
			}
		}
	}
}

// saysNothing reports a zero value, or a struct of which no field is left in its JSON.
func saysNothing(tree any, v reflect.Value) bool {
	if object, ok := tree.(map[string]any); ok && v.Kind() == reflect.Struct && jsontype.Plain(v.Type()) != nil {
		return len(object) == 0
	}
	return v.IsZero()
}
