// Package codec turns Go values of any type into the server's wire formats and back.
package codec

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// The content types on the wire.
const (
	JSON  = runtime.ContentTypeJSON
	Proto = runtime.ContentTypeProtobuf
)

// message is what Kubernetes generates for its own types.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// KindOf returns the kind of a pointer to a built-in type, such as *corev1.Pod.
func KindOf(pointer any) (schema.GroupVersionKind, bool) {
	object, isObject := pointer.(runtime.Object)
	_, isMessage := pointer.(message)
	if !isObject || !isMessage {
		return schema.GroupVersionKind{}, false
	}
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil || !BuiltIn(kinds[0]) {
		return schema.GroupVersionKind{}, false
	}
	return kinds[0], true
}

// BuiltIn reports whether k8s.io/api has a type for the kind, so that the
// server speaks protobuf and strategic merge for it.
func BuiltIn(gvk schema.GroupVersionKind) bool {
	// Programs add their own types to client-go's scheme, so being in it is not enough.
	t, ok := scheme.Scheme.AllKnownTypes()[gvk]

	return ok && strings.HasPrefix(t.PkgPath(), "k8s.io/api/")
}

// AsStored returns an object of a built-in kind without the fields that the server would not
// keep, such as "paused: false". It returns any other object as it is.
func AsStored(gvk schema.GroupVersionKind, object map[string]any) map[string]any {
	typed, err := scheme.Scheme.New(gvk)
	if err != nil || !BuiltIn(gvk) || runtime.DefaultUnstructuredConverter.FromUnstructured(object, typed) != nil {
		return object
	}
	if stored, err := ToMap(typed); err == nil {
		return stored
	}
	return object
}

// Protobuf reports whether T is a built-in type.
func Protobuf[T any]() bool {
	_, ok := KindOf(new(T))
	return ok
}

// MetadataOnly reports whether T asks the server for metadata alone.
func MetadataOnly[T any]() bool {
	_, ok := any((*T)(nil)).(*metav1.PartialObjectMetadata)
	return ok
}

// Format is the form in which objects are asked for.
type Format int

// Where a server cannot give protobuf, it gives JSON.
const (
	AsJSON Format = iota
	AsProtobuf
	AsMetadata
	AsTable // the rows that the server prepares for kubectl
)

// FormatOf returns the smallest format that decodes into T.
func FormatOf[T any]() Format {
	switch {
	case MetadataOnly[T]():
		return AsMetadata
	case Protobuf[T]():
		return AsProtobuf
	}
	return AsJSON
}

// Accept returns the Accept header for objects, or for lists, of T.
func Accept[T any](list bool) string { return FormatOf[T]().Accept(list) }

// Accept returns the Accept header for objects, or for lists, in this format.
func (f Format) Accept(list bool) string {
	as := ";g=meta.k8s.io;v=v1;as="
	switch f {
	case AsMetadata:
		if as += "PartialObjectMetadata"; list {
			as += "List"
		}
		return Proto + as + "," + JSON + as + "," + JSON
	case AsTable:
		return JSON + as + "Table"
	case AsProtobuf:
		return Proto + "," + JSON
	default:
		return JSON
	}
}
