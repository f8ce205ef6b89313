// Package validate checks manifests against a cluster's schemas, and against
// the CustomResourceDefinitions among them. It writes nothing, and needs no
// right beyond being logged in.
//
// It finds what a schema can tell: unknown kinds and fields, wrong types,
// missing fields, and values out of range. CEL rules, admission and the
// server's built-in rules take a server-side dry run, which package apply has.
// Package offline needs no cluster, and evaluates CEL rules too.
package validate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate/internal/findings"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// Fault is one thing wrong with one object.
type Fault struct {
	// Source is the place of the field, or of the nearest field around it.
	Source    manifest.Source `json:"source"`
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace,omitempty"`
	Name      string          `json:"name"`
	// Field is a path such as spec.containers[0].image. It is empty for a rule about the whole object.
	Field string `json:"field"`
	// Message never holds a Secret's value.
	Message string `json:"message"`
}

// String returns the fault as one line that starts with its place.
func (f Fault) String() string {
	message := strings.TrimPrefix(f.Field+": "+f.Message, ": ")
	return strings.TrimPrefix(fmt.Sprintf("%s: %s %s: %s", f.Source, f.Kind, f.Name, message), ": ")
}

// Objects returns every fault of the objects, in their order and then by line.
// The error is for a check that could not be made, such as on a cluster that does not answer.
func Objects(ctx context.Context, c *thole.Client, objects []manifest.Object) ([]Fault, error) {
	schemas := newSchemas(c, objects)
	places := findings.NewPlaces(c.Namespace())
	var faults []Fault
	for _, object := range objects {
		found := findings.In(object)
		kind, err := schemas.of(ctx, object.GroupVersionKind())
		switch {
		case errors.Is(err, thole.ErrUnknownKind):
			found.Add(openapi.Path{}.Key("kind"), err.Error())
		case err != nil:
			return nil, err
		default:
			places.CheckUnique(found, kind.Namespaced)
			kind.Check(object.Unstructured, found.Add)
		}
		for _, fault := range found.Sorted() {
			faults = append(faults, Fault(fault))
		}
	}
	return faults, nil
}
