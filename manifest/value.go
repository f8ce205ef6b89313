package manifest

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/manifest/internal/document"
)

func (l *loading) addValue(ctx context.Context, input any) error {
	v := reflect.ValueOf(input)
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return errorAt(Source{File: l.nextValueName()}, "the input is nil")
	}
	switch {
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return l.add(ctx, v.Bytes())
	case v.Kind() == reflect.Slice, v.Kind() == reflect.Array:
		for i := range v.Len() {
			if err := l.add(ctx, v.Index(i).Interface()); err != nil {
				return err
			}
		}
		return nil
	case v.Kind() == reflect.Struct:
		// The methods that tell what a value is have pointer receivers.
		pointer := reflect.New(v.Type())
		pointer.Elem().Set(v)
		input = pointer.Interface()
	}
	if list, ok := input.(runtime.Object); ok && isTypedList(list) {
		return meta.EachListItem(list, func(item runtime.Object) error {
			if raw, ok := item.(*runtime.Unknown); ok {
				return l.add(ctx, raw.Raw)
			}
			return l.add(ctx, item)
		})
	}

	at := Object{Source: Source{File: l.nextValueName()}}
	if loaded, ok := input.(*Object); ok && loaded.Source.File != "" {
		at = *loaded
	}
	fields, err := toFields(input)
	if err != nil {
		return &Error{Source: at.Source, Err: err}
	}
	var p piece
	l.expand(ctx, &p, at, document.Document{Value: fields})
	l.files = append(l.files, &file{name: at.Source.File, pieces: []piece{p}})
	return nil
}

func isTypedList(object runtime.Object) bool {
	switch object.(type) {
	case *Object, runtime.Unstructured:
		return false
	}
	return meta.IsListType(object)
}

func toFields(input any) (map[string]any, error) {
	switch input := input.(type) {
	case *Object:
		if input.Unstructured == nil {
			return nil, errors.New("the object is empty")
		}
		return copyFields(input.Object)
	case *unstructured.UnstructuredList:
		content := input.UnstructuredContent()
		if input.GetKind() == "" {
			content["kind"] = "List"
		}
		return copyFields(content)
	case runtime.Unstructured:
		return copyFields(input.UnstructuredContent())
	case map[string]any:
		return copyFields(input)
	}
	if kind := reflect.Indirect(reflect.ValueOf(input)).Kind(); kind != reflect.Struct && kind != reflect.Map {
		return nil, fmt.Errorf("a value of type %T is not an input", input)
	}
	fields, err := codec.ToApply(input)
	if err != nil {
		return nil, err
	}
	return copyFields(fields)
}

// copyFields goes through JSON, since a map written by hand holds types such as int
// and []string, on which the deep copy of an unstructured object panics.
func copyFields(fields map[string]any) (map[string]any, error) {
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	var copied map[string]any
	err = json.Unmarshal(data, &copied)
	return copied, err
}
