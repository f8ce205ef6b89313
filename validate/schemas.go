package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
)

// node is the part of OpenAPI 3 that Kubernetes uses.
type node struct {
	Ref        string           `json:"$ref"`
	Type       string           `json:"type"`
	Format     string           `json:"format"`
	Properties map[string]*node `json:"properties"`
	Additional *additional      `json:"additionalProperties"`
	Items      *node            `json:"items"`
	Required   []string         `json:"required"`
	Default    any              `json:"default"`
	AllOf      []*node          `json:"allOf"`
	AnyOf      []*node          `json:"anyOf"`
	OneOf      []*node          `json:"oneOf"`

	Enum             []any    `json:"enum"`
	Pattern          string   `json:"pattern"`
	Minimum          *float64 `json:"minimum"`
	Maximum          *float64 `json:"maximum"`
	ExclusiveMinimum bool     `json:"exclusiveMinimum"`
	ExclusiveMaximum bool     `json:"exclusiveMaximum"`
	MinLength        int      `json:"minLength"`
	MaxLength        *int     `json:"maxLength"`
	MinItems         int      `json:"minItems"`
	MaxItems         *int     `json:"maxItems"`
	MinProperties    int      `json:"minProperties"`
	MaxProperties    *int     `json:"maxProperties"`

	Preserve          bool                `json:"x-kubernetes-preserve-unknown-fields"`
	Embedded          bool                `json:"x-kubernetes-embedded-resource"`
	IntOrString       bool                `json:"x-kubernetes-int-or-string"`
	ListType          string              `json:"x-kubernetes-list-type"`
	ListKeys          []string            `json:"x-kubernetes-list-map-keys"`
	GroupVersionKinds []map[string]string `json:"x-kubernetes-group-version-kind"`
}

// additional is a schema, or a boolean that says whether anything goes.
type additional struct{ schema *node }

func (a *additional) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case "true":
		a.schema = &node{Preserve: true}
	case "false":
	default:
		return kjson.Unmarshal(data, &a.schema)
	}
	return nil
}

// kindSchema is a kind's schema and the named ones that it refers to.
type kindSchema struct {
	root       *node
	named      map[string]*node
	namespaced bool
}

// schemas finds a kind's schema in the input first, since that is what an apply would install.
type schemas struct {
	client    *thole.Client
	defined   map[schema.GroupKind]map[string]kindSchema // by version
	documents map[schema.GroupVersion]map[string]*node
	misses    map[schema.GroupVersionKind]error
}

func newSchemas(c *thole.Client, objects []manifest.Object) *schemas {
	s := &schemas{c, map[schema.GroupKind]map[string]kindSchema{}, map[schema.GroupVersion]map[string]*node{}, map[schema.GroupVersionKind]error{}}
	for _, object := range objects {
		if object.GroupVersionKind() != builtin.CRD.WithVersion("v1") {
			continue
		}
		versions := map[string]kindSchema{}
		for _, version := range crd.Served(object.Object) {
			// What does not decode is reported when the CRD itself is checked.
			var root *node
			if data, err := json.Marshal(version.Schema); err == nil {
				_ = kjson.Unmarshal(data, &root)
			}
			versions[version.Kind.Version] = kindSchema{root: asResource(root), namespaced: version.Kind.Namespaced}
		}
		s.defined[crd.Defines(object.Object)] = versions
	}
	return s
}

// unserved is a kind that the input or the server has under another spelling or version.
type unserved string

func (e unserved) Error() string { return string(e) }
func (e unserved) Unwrap() error { return thole.ErrUnknownKind }

func (s *schemas) of(ctx context.Context, gvk schema.GroupVersionKind) (kindSchema, error) {
	if versions, ok := s.defined[gvk.GroupKind()]; ok {
		if version, served := versions[gvk.Version]; served {
			named, err := s.document(ctx, builtin.CRD.WithVersion("v1").GroupVersion()) // For the schema of metadata.
			return kindSchema{version.root, named, version.namespaced}, err
		}
		return kindSchema{}, unserved(fmt.Sprintf("the definition of %s in the input does not serve version %s", gvk.Kind, gvk.Version))
	}
	if err := s.misses[gvk]; err != nil {
		return kindSchema{}, err
	}
	kind, err := s.client.ResolveGVK(ctx, gvk)
	if err == nil && kind.GroupVersionKind() != gvk {
		err = unserved(fmt.Sprintf("the server spells this %s in %s", kind.Kind, kind.APIVersion()))
	}
	if err != nil {
		s.misses[gvk] = err
		return kindSchema{}, err
	}
	named, err := s.document(ctx, gvk.GroupVersion())
	for _, n := range named {
		if slices.ContainsFunc(n.GroupVersionKinds, func(k map[string]string) bool {
			return k["group"] == gvk.Group && k["version"] == gvk.Version && k["kind"] == gvk.Kind
		}) {
			return kindSchema{n, named, kind.Namespaced}, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("the server publishes no schema for %s; if the kind is new, try again shortly", kind)
	}
	return kindSchema{}, err
}

func (s *schemas) document(ctx context.Context, gv schema.GroupVersion) (map[string]*node, error) {
	if named, ok := s.documents[gv]; ok {
		return named, nil
	}
	data, err := s.client.OpenAPIV3(ctx, gv)
	if err != nil {
		return nil, err
	}
	var document struct {
		Components struct {
			Schemas map[string]*node `json:"schemas"`
		} `json:"components"`
	}
	if err := kjson.Unmarshal(data, &document); err != nil {
		return nil, fmt.Errorf("the schemas of %s: %w", gv, err)
	}
	s.documents[gv] = document.Components.Schemas
	return s.documents[gv], nil
}

// asResource adds the fields that every object has to a CRD's schema.
func asResource(root *node) *node {
	resource := node{Preserve: true}
	if root != nil {
		resource = *root
	}
	properties := map[string]*node{"apiVersion": {Type: "string"}, "kind": {Type: "string"}}
	maps.Copy(properties, resource.Properties)
	properties["metadata"] = &node{Ref: "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}
	resource.Properties = properties
	return &resource
}
