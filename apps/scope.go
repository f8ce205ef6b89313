package apps

import (
	"context"
	"slices"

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
	// defined has the kinds of the CRDs among the objects.
	defined map[schema.GroupKind]bool
}

func scopesOf(objects []manifest.Object) scopes {
	s := scopes{map[schema.GroupKind]bool{}}
	for _, o := range objects {
		if o.GroupVersionKind().GroupKind() == builtin.CRD {
			kind := schema.GroupKind{Group: nested.Text(o.Object, "spec", "group"), Kind: nested.Text(o.Object, "spec", "names", "kind")}
			s.defined[kind] = nested.Text(o.Object, "spec", "scope") != "Cluster"
		}
	}
	return s
}

// namespaced takes a kind that it knows nothing of to have namespaces, and says that it is not certain.
func (x *expanding) namespaced(ctx context.Context, s scopes, kind schema.GroupVersionKind) (namespaced, certain bool, err error) {
	if _, declared := declaredKindOf(kind); declared {
		return true, true, nil
	}
	if !x.preview() {
		c, err := x.env.Client(x.Application.Account)
		if err != nil {
			return false, false, err
		}
		if served, err := c.ResolveGVK(ctx, kind); !meta.IsNoMatchError(err) {
			return served.Namespaced, true, err
		}
	}
	namespaced, certain = s.withoutCluster(kind)
	return namespaced, certain, nil
}

func (s scopes) withoutCluster(kind schema.GroupVersionKind) (namespaced, certain bool) {
	if namespaced, defined := s.defined[kind.GroupKind()]; defined {
		return namespaced, true
	}
	if !builtin.V1(kind.GroupKind()).Namespaced || builtin.StageOf(kind.GroupKind()) == builtin.StageAdmission {
		return false, true
	}
	apiVersion, name := kind.ToAPIVersionAndKind()
	return !openapi.IsCertainlyClusterScoped(kyaml.TypeMeta{APIVersion: apiVersion, Kind: name}), !builtin.Custom(kind)
}

// setNamespace gives the namespace to the objects that need one and have none. A set's own namespace is its application's, which may be another.
func (x *expanding) setNamespace(ctx context.Context, objects []manifest.Object, namespace string) error {
	scopes := scopesOf(objects)
	for _, o := range objects {
		if o.GetNamespace() != "" {
			continue
		}
		if namespaced, _, err := x.namespaced(ctx, scopes, o.GroupVersionKind()); err != nil {
			return err
		} else if namespaced {
			o.SetNamespace(namespace)
		}
	}
	return nil
}

// Placed returns the objects with the namespace of the set on those that name none, as far as their kinds are known to need one. The objects are not changed.
func (e *Expansion) Placed() []manifest.Object {
	scopes := scopesOf(e.Objects)
	objects := slices.Clone(e.Objects)
	for i, o := range objects {
		if o.GetNamespace() != "" {
			continue
		}
		if namespaced, certain := scopes.withoutCluster(o.GroupVersionKind()); namespaced && certain {
			objects[i].Unstructured = o.DeepCopy()
			objects[i].SetNamespace(e.Application.Namespace)
		}
	}
	return objects
}
