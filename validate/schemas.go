package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate/internal/openapi"
)

// schemas finds a kind's schema in the input first, since that is what an apply would install.
type schemas struct {
	client    *thole.Client
	defined   map[schema.GroupKind]map[string]openapi.Kind // by version
	documents map[schema.GroupVersion]map[string]*openapi.Node
	misses    map[schema.GroupVersionKind]error
}

func newSchemas(c *thole.Client, objects []manifest.Object) *schemas {
	s := &schemas{c, map[schema.GroupKind]map[string]openapi.Kind{}, map[schema.GroupVersion]map[string]*openapi.Node{}, map[schema.GroupVersionKind]error{}}
	for _, object := range objects {
		if object.GroupVersionKind() != builtin.CRD.WithVersion("v1") {
			continue
		}
		versions := map[string]openapi.Kind{}
		for _, version := range crd.Served(object.Object) {
			// What does not decode is reported when the CRD itself is checked.
			var root *openapi.Node
			if data, err := json.Marshal(version.Schema); err == nil {
				_ = kjson.Unmarshal(data, &root)
			}
			versions[version.Kind.Version] = openapi.Kind{Root: openapi.AsResource(root), Namespaced: version.Kind.Namespaced}
		}
		s.defined[crd.Defines(object.Object)] = versions
	}
	return s
}

// unserved is a kind that the input or the server has under another spelling or version.
type unserved string

func (e unserved) Error() string { return string(e) }
func (e unserved) Unwrap() error { return thole.ErrUnknownKind }

func (s *schemas) of(ctx context.Context, gvk schema.GroupVersionKind) (openapi.Kind, error) {
	if versions, ok := s.defined[gvk.GroupKind()]; ok {
		if version, served := versions[gvk.Version]; served {
			named, err := s.document(ctx, builtin.CRD.WithVersion("v1").GroupVersion()) // For the schema of metadata.
			return openapi.Kind{Root: version.Root, Named: named, Namespaced: version.Namespaced}, err
		}
		return openapi.Kind{}, unserved(fmt.Sprintf("the CRD of %s in the input does not serve version %s", gvk.Kind, gvk.Version))
	}
	if err := s.misses[gvk]; err != nil {
		return openapi.Kind{}, err
	}
	kind, err := s.client.ResolveGVK(ctx, gvk)
	if err == nil && kind.GroupVersionKind() != gvk {
		err = unserved(fmt.Sprintf("the server spells this %s in %s", kind.Kind, kind.APIVersion()))
	}
	if err != nil {
		s.misses[gvk] = err
		return openapi.Kind{}, err
	}
	named, err := s.document(ctx, gvk.GroupVersion())
	for _, n := range named {
		if slices.ContainsFunc(n.GroupVersionKinds, func(k map[string]string) bool {
			return k["group"] == gvk.Group && k["version"] == gvk.Version && k["kind"] == gvk.Kind
		}) {
			return openapi.Kind{Root: n, Named: named, Namespaced: kind.Namespaced}, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("the server publishes no schema for %s; if the kind is new, try again shortly", kind)
	}
	return openapi.Kind{}, err
}

func (s *schemas) document(ctx context.Context, gv schema.GroupVersion) (map[string]*openapi.Node, error) {
	if named, ok := s.documents[gv]; ok {
		return named, nil
	}
	data, err := s.client.OpenAPIV3(ctx, gv)
	if err != nil {
		return nil, err
	}
	var document struct {
		Components struct {
			Schemas map[string]*openapi.Node `json:"schemas"`
		} `json:"components"`
	}
	if err := kjson.Unmarshal(data, &document); err != nil {
		return nil, fmt.Errorf("the schemas of %s: %w", gv, err)
	}
	s.documents[gv] = document.Components.Schemas
	return s.documents[gv], nil
}
