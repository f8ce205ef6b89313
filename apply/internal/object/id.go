// Package object has what every step of an apply says about one object: its
// identity, its stored form, its digest and its content.
package object

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/manifest"
)

// ID is an object's identity. The API version is no part of it, and Namespace
// is empty for a cluster-scoped object.
type ID struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// IDOf builds an ID.
func IDOf(kind schema.GroupKind, namespace, name string) ID {
	return ID{Group: kind.Group, Kind: kind.Kind, Namespace: namespace, Name: name}
}

// Namespace returns the ID of a Namespace.
func Namespace(name string) ID { return IDOf(builtin.Namespace, "", name) }

// GroupKind returns the group and kind.
func (id ID) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: id.Group, Kind: id.Kind}
}

// KindName returns the form that commands accept, such as "deployment.apps/web".
func (id ID) KindName() string {
	return strings.ToLower(id.GroupKind().String()) + "/" + id.Name
}

// String returns the form "deployment.apps/web in shop".
func (id ID) String() string {
	if id.Namespace == "" {
		return id.KindName()
	}
	return id.KindName() + " in " + id.Namespace
}

// Compare orders IDs by namespace, kind and name.
func Compare(a, b ID) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name))
}

// Address is an object and the version in which to reach it.
type Address struct {
	ID   ID
	Kind discovery.Kind
}

// Request returns a request for the object.
func (a Address) Request(verb conn.Verb) conn.Request {
	return conn.Request{Verb: verb, Kind: a.Kind, Namespace: a.ID.Namespace, Name: a.ID.Name}
}

// Is reports whether the object is of one of the kinds.
func (a Address) Is(kinds ...schema.GroupKind) bool { return slices.Contains(kinds, a.ID.GroupKind()) }

// Custom reports whether the object's kind comes from a CRD or an extension server.
func (a Address) Custom() bool { return builtin.Custom(a.Kind.GroupVersionKind()) }

// Containers returns the Namespace and the CRD that would take the object with them. Either may not exist.
func (a Address) Containers() []ID {
	return []ID{Namespace(a.ID.Namespace), IDOf(builtin.CRD, "", a.Kind.GroupResource().String())}
}

// Error is a failure of one object.
type Error struct {
	ID     ID
	Source manifest.Source
	Err    error
}

// Fail names the object in an error, in place of the request that failed. It returns nil for nil.
func Fail(id ID, source manifest.Source, err error) error {
	if err == nil {
		return nil
	}
	return &Error{ID: id, Source: source, Err: refusal.Bare(err)}
}

func (e *Error) Error() string {
	if source := e.Source.String(); source != "" {
		return fmt.Sprintf("%s: %s: %v", source, e.ID, e.Err)
	}
	return fmt.Sprintf("%s: %v", e.ID, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }
