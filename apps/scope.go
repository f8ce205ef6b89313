package apps

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// scopes tells which kinds have namespaces.
type scopes struct {
	x *expanding
	// defined has the kinds of the CRDs among the objects.
	defined map[schema.GroupKind]bool
}

func (x *expanding) scopesOf(objects []manifest.Object) scopes {
	s := scopes{x, map[schema.GroupKind]bool{}}
	for _, o := range objects {
		if o.GroupVersionKind().GroupKind() == builtin.CRD {
			kind := schema.GroupKind{Group: nested.Text(o.Object, "spec", "group"), Kind: nested.Text(o.Object, "spec", "names", "kind")}
			s.defined[kind] = nested.Text(o.Object, "spec", "scope") != "Cluster"
		}
	}
	return s
}

// namespaced takes a kind that it knows nothing of to have namespaces, and says that it is not certain.
func (s scopes) namespaced(ctx context.Context, kind schema.GroupVersionKind) (namespaced, certain bool, err error) {
	if _, declared := declaredKindOf(kind); declared {
		return true, true, nil
	}
	if !s.x.preview() {
		c, err := s.x.env.Client(s.x.Application.Account)
		if err != nil {
			return false, false, err
		}
		if served, err := c.ResolveGVK(ctx, kind); !meta.IsNoMatchError(err) {
			return served.Namespaced, true, err
		}
	}
	if namespaced, defined := s.defined[kind.GroupKind()]; defined {
		return namespaced, true, nil
	}
	if !builtin.V1(kind.GroupKind()).Namespaced || builtin.StageOf(kind.GroupKind()) == builtin.StageAdmission {
		return false, true, nil
	}
	apiVersion, name := kind.ToAPIVersionAndKind()
	return !openapi.IsCertainlyClusterScoped(kyaml.TypeMeta{APIVersion: apiVersion, Kind: name}), !builtin.Custom(kind), nil
}

// setNamespace gives the namespace to the objects that need one and have none. A set's own namespace is its application's, which may be another.
func (x *expanding) setNamespace(ctx context.Context, objects []manifest.Object, namespace string) error {
	scopes := x.scopesOf(objects)
	for _, o := range objects {
		if o.GetNamespace() != "" {
			continue
		}
		if namespaced, _, err := scopes.namespaced(ctx, o.GroupVersionKind()); err != nil {
			return err
		} else if namespaced {
			o.SetNamespace(namespace)
		}
	}
	return nil
}
