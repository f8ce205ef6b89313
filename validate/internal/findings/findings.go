// Package findings collects the faults of objects, with their places.
package findings

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// Fault has the fields of validate.Fault.
type Fault struct {
	Source                                manifest.Source
	Kind, Namespace, Name, Field, Message string
}

// List has the faults of one object.
type List struct {
	Object manifest.Object
	faults []Fault
}

// In starts the list of an object.
func In(object manifest.Object) *List { return &List{Object: object} }

// Add adds a fault, without the decrypted values that its message may quote.
func (l *List) Add(at openapi.Path, message string) {
	o, secrets := l.Object, decrypted.NewSearch(l.Object.Decrypted())
	l.faults = append(l.faults, Fault{
		Source: o.Locate(at.Segments()...), Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName(),
		Field: secrets.Hide(at.String()), Message: secrets.Hide(message),
	})
}

// Len counts the faults.
func (l *List) Len() int { return len(l.faults) }

// Sorted returns the faults by line.
func (l *List) Sorted() []Fault {
	slices.SortStableFunc(l.faults, func(a, b Fault) int { return cmp.Compare(a.Source.Line, b.Source.Line) })
	return l.faults
}

// Places remembers where each object is defined.
type Places struct {
	namespace string
	seen      map[identity]manifest.Source
}

type identity struct {
	schema.GroupKind
	namespace, name string
}

// NewPlaces takes the namespace of the objects that name none.
func NewPlaces(namespace string) Places { return Places{namespace, map[identity]manifest.Source{}} }

// CheckUnique adds a fault to the list if its object has been defined before.
func (p Places) CheckUnique(l *List, namespaced bool) {
	id := identity{GroupKind: l.Object.GroupVersionKind().GroupKind(), name: l.Object.GetName()}
	if namespaced {
		id.namespace = cmp.Or(l.Object.GetNamespace(), p.namespace)
	}
	if earlier, twice := p.seen[id]; twice && id.name != "" {
		l.Add(openapi.Path{}.Key("metadata").Key("name"), "the object is also defined at "+earlier.String())
	}
	p.seen[id] = l.Object.Source
}
