// Package scan finds its way around encoded Kubernetes objects without decoding
// them. It splits lists and watch events, reads the few metadata fields that a
// watch needs, and cuts out what nobody asked for, in both JSON and protobuf.
//
// Byte slices in results alias the input.
package scan

import (
	"bytes"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errMalformed = errors.New("malformed or truncated data from the server")

// Object is one encoded object.
type Object struct {
	// Data is a JSON object, or a protobuf message without its envelope.
	Data     []byte
	Protobuf bool
	// APIVersion and Kind are empty for the items of some lists.
	APIVersion, Kind string
	Meta
}

// Meta is the part of an object's metadata that decides where it belongs in a view.
type Meta struct {
	Namespace, Name, UID, Version string
	// Labels holds the labels in one string, which [LabelSet] reads.
	Labels string
	// Family is the same for objects that were probably made from one template.
	Family string
	// Terminating and Finalizers say whether there is a deletion timestamp and any finalizer.
	Terminating, Finalizers bool
	// GraceOver says that the deletion grace period is set, and zero.
	GraceOver bool
	// EndsInitialEvents marks the bookmark that ends a streaming list.
	EndsInitialEvents bool
}

const initialEventsEnd = "k8s.io/initial-events-end"

// Key identifies the object within its kind. Keys sort as the server's lists do.
func (m Meta) Key() string { return Key(m.Namespace, m.Name) }

// Key returns the key of the named object.
func Key(namespace, name string) string { return namespace + "/" + name }

// List is one page of a list.
type List struct {
	metav1.ListMeta
	Kind  string
	Items []Object
}

// Magic starts every protobuf body, before the envelope.
const Magic = "k8s\x00"

// ParseObject reads a reply that holds one object, in either encoding.
func ParseObject(body []byte) (Object, error) {
	if bytes.HasPrefix(body, []byte(Magic)) {
		return protoEnveloped(body)
	}
	s := scanner{data: body}
	o := s.object()
	return o, s.err
}

// ParseList reads a reply that holds a list, in either encoding.
func ParseList(body []byte) (List, error) {
	if bytes.HasPrefix(body, []byte(Magic)) {
		return protoList(body)
	}
	return jsonList(body)
}

// Trim appends to dst the parts of o that shape names. Of protobuf it keeps everything, or for
// [MetadataOnly] the metadata, except the namespace, name, UID, version and labels: o.Meta has those.
func Trim(dst []byte, o Object, shape *Shape, managedFields bool) ([]byte, error) {
	if o.Protobuf {
		return protoTrim(dst, o.Data, shape == MetadataOnly, managedFields)
	}
	return jsonTrim(dst, o.Data, shape, managedFields)
}
