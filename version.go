package thole

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// The server publishes the schema of a new version about a second after it serves it.
const schemaTries, schemaPause = 15, 200 * time.Millisecond

// sameInEveryVersion reports the top-level fields that no schema decides.
func sameInEveryVersion(name string) bool {
	return name == "apiVersion" || name == "kind" || name == "metadata"
}

func dependsOnVersion(t reflect.Type) bool {
	for name := range jsontype.Fields(jsontype.Plain(t)) {
		if !sameInEveryVersion(name) {
			return true
		}
	}
	return false
}

// chosenVersions maps a [versionChoice] to the Kind's place among the candidates.
type chosenVersions struct{ sync.Map }

type versionChoice struct {
	goType     reflect.Type
	kind       schema.GroupKind
	candidates string
}

// versionFor returns the version of a kind that the struct t is written for. Read in
// another version, whose fields have other names, it would silently be all zeros.
func (c *Client) versionFor(ctx context.Context, t reflect.Type, preferred Kind) (Kind, error) {
	candidates, versions := []Kind{preferred}, []string{preferred.Version}
	_, err := c.connection().Kinds().Find(ctx, func(catalog *discovery.Catalog) (Kind, error) {
		for _, kind := range catalog.Kinds {
			if kind.Kind == preferred.Kind && kind.Group == preferred.Group && kind.Version != preferred.Version {
				candidates, versions = append(candidates, kind), append(versions, kind.Version)
			}
		}
		return preferred, nil
	})
	// A version of a built-in kind never renames a field, and an older server may lack some.
	if err != nil || len(candidates) == 1 && codec.BuiltIn(preferred.GroupVersionKind()) {
		return preferred, err
	}
	goPackage, _, _ := strings.Cut(t.String(), ".")
	if at := slices.Index(versions, goPackage); at >= 0 {
		return candidates[at], nil
	}

	chosen, choice := conn.Attached[chosenVersions](c.connection()), versionChoice{t, preferred.GroupKind(), strings.Join(versions, ",")}
	known, _ := chosen.Load(choice)
	if at, ok := known.(int); ok {
		return candidates[at], nil
	}
	var reasons []string
	for at, kind := range candidates {
		root, all, err := c.schemaOf(ctx, kind)
		if err != nil {
			return Kind{}, fmt.Errorf("choosing the version of %s for %s: %w", kind, t, err)
		}
		check := fieldCheck{all, codec.BuiltIn(kind.GroupVersionKind()), map[schemaVisit]bool{}}
		if root == nil && len(candidates) > 1 {
			reasons = append(reasons, kind.Version+" publishes no schema")
		} else if field := check.missingField(root, t, ""); field != "" {
			reasons = append(reasons, kind.Version+" has no field "+field)
		} else {
			chosen.Store(choice, at)
			return kind, nil
		}
	}
	return Kind{}, fmt.Errorf("%w the type %s: of %s, %s; name the version that the type is written for, as in %q",
		ErrNoVersion, t, preferred, strings.Join(reasons, ", and "), preferred.Plural+"."+preferred.Version+"."+preferred.Group)
}

// fieldSchema is the part of an OpenAPI schema that says which fields exist.
type fieldSchema struct {
	Ref        string                    `json:"$ref"`
	AllOf      []*fieldSchema            `json:"allOf"`
	Properties map[string]*fieldSchema   `json:"properties"`
	Items      *fieldSchema              `json:"items"`
	Values     json.RawMessage           `json:"additionalProperties"` // a schema or a boolean
	Open       bool                      `json:"x-kubernetes-preserve-unknown-fields"`
	Kinds      []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// fieldSchemas holds the schemas of one API version, by name.
type fieldSchemas map[string]*fieldSchema

// schemaOf returns the schema of a kind, or nil if there is none, and those that it may refer to.
func (c *Client) schemaOf(ctx context.Context, kind Kind) (*fieldSchema, fieldSchemas, error) {
	for range schemaTries {
		var document struct {
			Components struct{ Schemas fieldSchemas }
		}
		data, err := c.OpenAPIV3(ctx, kind.GroupVersionKind().GroupVersion())
		if err == nil {
			err = json.Unmarshal(data, &document)
		}
		switch {
		case apierrors.IsForbidden(err):
			return nil, nil, nil
		case err != nil && !apierrors.IsNotFound(err):
			return nil, nil, err
		}
		for _, s := range document.Components.Schemas {
			if s != nil && slices.Contains(s.Kinds, kind.GroupVersionKind()) {
				return s, document.Components.Schemas, nil
			}
		}
		if err := conn.Sleep(ctx, schemaPause); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, nil
}

// fieldCheck compares a Go type with the schema of one kind.
type fieldCheck struct {
	schemas fieldSchemas
	builtIn bool
	seen    map[schemaVisit]bool // since both types and schemas can be recursive
}

type schemaVisit struct {
	schema *fieldSchema
	goType reflect.Type
}

// missingField returns the path of a field of t that s rules out, or "".
func (c fieldCheck) missingField(s *fieldSchema, t reflect.Type, path string) string {
	if t = jsontype.Plain(t); s == nil || t == nil || c.seen[schemaVisit{s, t}] {
		return ""
	}
	c.seen[schemaVisit{s, t}] = true
	var values *fieldSchema
	_ = json.Unmarshal(s.Values, &values) // Anything but a schema rules out nothing.
	switch {
	case !c.builtIn && strings.HasPrefix(t.PkgPath(), "k8s.io/api"):
		return "" // A CRD's copy of a type such as PodSpec may be from any release.
	case s.Ref != "":
		return c.missingField(c.schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")], t, path)
	case len(s.AllOf) == 1 && s.AllOf[0] != nil && s.AllOf[0].Ref != "":
		return c.missingField(s.AllOf[0], t, path)
	case t.Kind() != reflect.Struct:
		return c.missingField(cmp.Or(s.Items, values), jsontype.Element(t), path)
	}
	fields := jsontype.Fields(t)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		inner, listed := s.Properties[name]
		switch {
		case path == "" && sameInEveryVersion(name):
		case listed:
			if missing := c.missingField(inner, fields[name].Type, path+name+"."); missing != "" {
				return missing
			}
		case len(s.Properties) > 0 && !s.Open && s.Values == nil:
			return path + name
		}
	}
	return ""
}
