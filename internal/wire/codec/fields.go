package codec

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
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
	tree, err := viaJSON(v)
	return asObject(v, tree, err)
}

// ToApply returns a copy of the fields that a value has an opinion on. Of a
// struct it leaves out zero values and keeps non-nil pointers; maps and
// unstructured objects are kept whole. Built-in types get their apiVersion and kind.
func ToApply(v any) (map[string]any, error) {
	value := reflect.Indirect(reflect.ValueOf(v))
	if value.Kind() != reflect.Struct {
		return ToMap(v)
	}
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	if _, ok := pointer.Interface().(runtime.Unstructured); ok {
		return ToMap(pointer.Interface())
	}
	tree, err := stated(pointer.Elem(), 0)
	object, err := asObject(v, tree, err)
	if gvk, ok := KindOf(pointer.Interface()); ok && err == nil {
		object["apiVersion"], object["kind"] = gvk.ToAPIVersionAndKind()
	}
	return object, err
}

func asObject(v, tree any, err error) (map[string]any, error) {
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", v, err)
	}
	object, ok := tree.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("the %T given is not an object", v)
	}
	return object, nil
}

func viaJSON(v any) (any, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	var tree any
	err = kjson.Unmarshal(data, &tree)
	return tree, err
}

const maxDepth = 1000

// stated is viaJSON without the zero fields of structs.
func stated(v reflect.Value, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errors.New("the value contains itself")
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		if v.IsNil() {
			return nil, nil
		}
		return stated(v.Elem(), depth+1)
	}
	switch t := reflect.PointerTo(v.Type()); {
	case t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		pointer := reflect.New(v.Type())
		pointer.Elem().Set(v)
		return viaJSON(pointer.Interface())
	case v.Kind() == reflect.Struct:
		object := map[string]any{}
		return object, addFields(object, v, depth)
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		object := make(map[string]any, v.Len())
		for key, item := range v.Seq2() {
			tree, err := stated(item, depth+1)
			if err != nil {
				return nil, err
			}
			object[key.String()] = tree
		}
		return object, nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		list := make([]any, v.Len())
		for i := range list {
			tree, err := stated(v.Index(i), depth+1)
			if err != nil {
				return nil, err
			}
			list[i] = tree
		}
		return list, nil
	default:
		return viaJSON(v.Interface())
	}
}

func addFields(object map[string]any, v reflect.Value, depth int) error {
	var embedded []reflect.Value
	for field, value := range v.Fields() {
		tag := strings.Split(field.Tag.Get("json"), ",")
		name := tag[0]
		if value.IsZero() || name == "-" && len(tag) == 1 {
			continue
		}
		if inner := reflect.Indirect(value); field.Anonymous && name == "" && inner.Kind() == reflect.Struct {
			embedded = append(embedded, inner)
			continue
		}
		collection := value.Kind() == reflect.Map || value.Kind() == reflect.Slice
		if !field.IsExported() || collection && value.Len() == 0 && slices.Contains(tag[1:], "omitempty") {
			continue
		}
		tree, err := stated(value, depth+1)
		if slices.Contains(tag[1:], "string") && err == nil {
			var text []byte
			text, err = json.Marshal(tree)
			tree = string(text)
		}
		if err != nil {
			return err
		}
		if inner, ok := tree.(map[string]any); ok && len(inner) == 0 && value.Kind() == reflect.Struct {
			continue
		}
		if name == "" {
			name = field.Name
		}
		if _, shadowed := object[name]; !shadowed {
			object[name] = tree
		}
	}
	for _, inner := range embedded {
		if err := addFields(object, inner, depth+1); err != nil {
			return err
		}
	}
	return nil
}
