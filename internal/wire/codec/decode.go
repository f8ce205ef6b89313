package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole/internal/wire/scan"
)

// IsProto reports whether a Content-Type header names protobuf.
func IsProto(contentType string) bool { return strings.HasPrefix(contentType, Proto) }

// Decode reads one object from a reply, and fills in its apiVersion and kind
// from gvk where the reply has none.
func Decode[T any](contentType string, data []byte, gvk schema.GroupVersionKind) (*T, error) {
	if IsProto(contentType) {
		_, kind, raw, err := scan.OpenEnvelope(data)
		if err != nil {
			return nil, err
		}
		if want, ok := KindOf(new(T)); ok && kind != want.Kind {
			return nil, fmt.Errorf("the server sent a %s, not a %s", kind, want.Kind)
		}
		data = raw
	}
	return DecodeItem[T](IsProto(contentType), data, gvk)
}

// DecodeItem is Decode for an item of a list, which has no protobuf envelope.
func DecodeItem[T any](proto bool, data []byte, gvk schema.GroupVersionKind) (*T, error) {
	object := new(T)
	if err := Unmarshal(proto, data, object); err != nil {
		return nil, fmt.Errorf("decoding into %T: %w", *object, err)
	}
	if typed, ok := any(object).(interface{ GetObjectKind() schema.ObjectKind }); ok {
		if kind := typed.GetObjectKind(); kind.GroupVersionKind().Kind == "" || MetadataOnly[T]() {
			kind.SetGroupVersionKind(gvk)
		}
	}
	return object, nil
}

// Unmarshal reads an item of a list into the value that pointer leads to.
func Unmarshal(proto bool, data []byte, pointer any) error {
	if u, ok := pointer.(*unstructured.Unstructured); ok && !proto {
		return kjson.Unmarshal(data, &u.Object) // Its own method insists on a kind, which items lack.
	} else if !proto {
		return kjson.Unmarshal(data, pointer)
	} else if m, ok := pointer.(message); ok {
		return m.Unmarshal(data)
	}
	return errors.New("the server sent protobuf")
}

// DecodeStatus reads a reply if it is a Status.
func DecodeStatus(contentType string, data []byte) (*metav1.Status, bool) {
	var status metav1.Status
	if IsProto(contentType) {
		_, kind, raw, err := scan.OpenEnvelope(data)
		return &status, err == nil && kind == "Status" && status.Unmarshal(raw) == nil
	}
	return &status, json.Unmarshal(data, &status) == nil && status.Kind == "Status"
}

// EncodeProto encodes a pointer to a built-in type for a request.
func EncodeProto(pointer any) ([]byte, error) {
	gvk, builtIn := KindOf(pointer)
	m, ok := pointer.(message)
	if !builtIn || !ok {
		return nil, fmt.Errorf("%T is not a built-in type", pointer)
	}
	raw, err := m.Marshal()
	if err != nil {
		return nil, err
	}
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}, Raw: raw}
	data, err := envelope.Marshal()
	return append([]byte(scan.Magic), data...), err
}
