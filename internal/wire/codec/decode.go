package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// protoMagic starts every protobuf body, before the envelope.
const protoMagic = "k8s\x00"

// IsProto reports whether a Content-Type header names protobuf.
func IsProto(contentType string) bool { return strings.HasPrefix(contentType, Proto) }

// Decode reads one object from a reply, and fills in its apiVersion and kind
// from gvk where the reply has none.
func Decode[T any](contentType string, data []byte, gvk schema.GroupVersionKind) (*T, error) {
	if IsProto(contentType) {
		envelope, err := unwrap(data)
		if err != nil {
			return nil, err
		}
		if want, ok := KindOf(new(T)); ok && envelope.Kind != want.Kind {
			return nil, fmt.Errorf("the server sent a %s, not a %s", envelope.Kind, want.Kind)
		}
		data = envelope.Raw
	}
	return DecodeItem[T](IsProto(contentType), data, gvk)
}

// DecodeItem is Decode for an item of a list, which has no protobuf envelope.
func DecodeItem[T any](proto bool, data []byte, gvk schema.GroupVersionKind) (*T, error) {
	object := new(T)
	var err error
	if u, ok := any(object).(*unstructured.Unstructured); ok && !proto {
		err = kjson.Unmarshal(data, &u.Object) // Its own method insists on a kind, which items lack.
	} else if !proto {
		err = kjson.Unmarshal(data, object)
	} else if m, ok := any(object).(message); ok {
		err = m.Unmarshal(data)
	} else {
		err = errors.New("the server sent protobuf")
	}
	if err != nil {
		return nil, fmt.Errorf("decoding into %T: %w", *object, err)
	}
	if typed, ok := any(object).(interface{ GetObjectKind() schema.ObjectKind }); ok {
		if kind := typed.GetObjectKind(); kind.GroupVersionKind().Kind == "" || MetadataOnly[T]() {
			kind.SetGroupVersionKind(gvk)
		}
	}
	return object, nil
}

// SplitList returns a list's metadata and its items, still encoded.
func SplitList(contentType string, data []byte) (metav1.ListMeta, [][]byte, error) {
	var items [][]byte
	if !IsProto(contentType) {
		var list struct {
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		err := kjson.Unmarshal(data, &list)
		for _, item := range list.Items {
			items = append(items, item)
		}
		return list.Metadata, items, err
	}
	var meta metav1.ListMeta
	envelope, err := unwrap(data)
	// Every list type has its metadata in field 1 and its items in field 2.
	for rest := envelope.Raw; err == nil && len(rest) > 0; {
		number, wire, size := protowire.ConsumeField(rest)
		if size < 0 {
			return meta, nil, protowire.ParseError(size)
		}
		if wire == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(rest)
			value, _ := protowire.ConsumeBytes(rest[tag:])
			switch number {
			case 1:
				err = meta.Unmarshal(value)
			case 2:
				items = append(items, value)
			}
		}
		rest = rest[size:]
	}
	return meta, items, err
}

// DecodeStatus reads a reply if it is a Status.
func DecodeStatus(contentType string, data []byte) (*metav1.Status, bool) {
	var status metav1.Status
	if IsProto(contentType) {
		envelope, err := unwrap(data)
		return &status, err == nil && envelope.Kind == "Status" && status.Unmarshal(envelope.Raw) == nil
	}
	return &status, json.Unmarshal(data, &status) == nil && status.Kind == "Status"
}

func unwrap(data []byte) (runtime.Unknown, error) {
	var envelope runtime.Unknown
	data, ok := bytes.CutPrefix(data, []byte(protoMagic))
	if !ok {
		return envelope, errors.New("the reply is not Kubernetes protobuf")
	}
	err := envelope.Unmarshal(data)
	return envelope, err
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
	return append([]byte(protoMagic), data...), err
}
