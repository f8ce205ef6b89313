package input

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
)

// ReadOffline is as much of [Read] as the order needs, with no server. It also returns what each object was made from.
// Only a server knows which kinds have namespaces, so here an object in the given namespace counts as having none.
func ReadOffline(objects []manifest.Object, namespace string) (*Input, map[*Object]manifest.Object, error) {
	r := reader{Input: &Input{Settings: Settings{Namespace: namespace}, ByID: map[object.ID]*Object{}}}
	plurals := map[schema.GroupKind]string{}
	for _, given := range objects {
		if given.GroupVersionKind().GroupKind() == builtin.CRD {
			for _, version := range crd.Served(given.Object) {
				plurals[version.Kind.GroupKind()] = version.Kind.Plural
			}
		}
	}
	origins := make(map[*Object]manifest.Object, len(objects))
	var faults Faults
	for _, given := range objects {
		o, kind := &Object{Source: given.Source, Manifest: given.Object}, given.GroupVersionKind().GroupKind()
		o.Kind.Group, o.Kind.Plural, origins[o] = kind.Group, plurals[kind], given
		if o.ID = object.IDOf(kind, given.GetNamespace(), cmp.Or(given.GetName(), given.GetGenerateName())); o.ID.Namespace == namespace {
			o.ID.Namespace = ""
		}
		var err error
		if o.Hook, err = r.HookOf(given.Object); o.Hook != nil {
			r.Hooks = append(r.Hooks, o)
		} else {
			r.ByID[o.ID], r.Objects = o, append(r.Objects, o)
		}
		faults = append(faults, o.Fail(cmp.Or(err, readWave(o))))
	}
	if err := faults.orNil(); err != nil {
		return nil, nil, err
	}
	return r.Input, origins, r.order()
}
