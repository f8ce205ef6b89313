// Package validate checks manifests against a cluster's schemas, and against
// the CustomResourceDefinitions among them. It writes nothing, and needs no
// right beyond being logged in.
//
// It finds what a schema can tell: unknown kinds and fields, wrong types,
// missing fields, and values out of range. CEL rules, admission and the
// server's built-in rules take a server-side dry run, which package apply has.
package validate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/manifest"
)

// Fault is one thing wrong with one object.
type Fault struct {
	// Source is the place of the field, or of the nearest field around it.
	Source    manifest.Source `json:"source"`
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace,omitempty"`
	Name      string          `json:"name"`
	// Field is a path such as spec.containers[0].image.
	Field string `json:"field"`
	// Message never holds a Secret's value.
	Message string `json:"message"`
}

// String returns the fault as one line that starts with its place.
func (f Fault) String() string {
	return strings.TrimPrefix(fmt.Sprintf("%s: %s %s: %s: %s", f.Source, f.Kind, f.Name, f.Field, f.Message), ": ")
}

// Objects returns every fault of the objects, in their order and then by line.
// The error is for a check that could not be made, such as on a cluster that does not answer.
func Objects(ctx context.Context, c *thole.Client, objects []manifest.Object) ([]Fault, error) {
	schemas := newSchemas(c, objects)
	type identity struct {
		schema.GroupKind
		namespace, name string
	}
	seen := map[identity]manifest.Source{}
	var faults []Fault
	for _, object := range objects {
		first := len(faults)
		report := func(at path, message string) {
			faults = append(faults, Fault{
				Source: object.Locate(at.segments()...), Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName(),
				Field: at.String(), Message: message,
			})
		}
		kind, err := schemas.of(ctx, object.GroupVersionKind())
		if errors.Is(err, thole.ErrUnknownKind) {
			report(path{}.key("kind"), err.Error())
			continue
		} else if err != nil {
			return nil, err
		}
		id := identity{GroupKind: object.GroupVersionKind().GroupKind(), name: object.GetName()}
		if kind.namespaced {
			id.namespace = cmp.Or(object.GetNamespace(), c.Namespace())
		}
		if earlier, twice := seen[id]; twice && id.name != "" {
			report(path{}.key("metadata").key("name"), "the object is also defined at "+earlier.String())
		}
		seen[id] = object.Source
		check := checker{kind: kind, secret: id.GroupKind == builtin.Secret, builtIn: codec.BuiltIn(object.GroupVersionKind()), report: report}
		check.value(nil, object.Object, kind.root)
		slices.SortStableFunc(faults[first:], func(a, b Fault) int { return cmp.Compare(a.Source.Line, b.Source.Line) })
	}
	return faults, nil
}
