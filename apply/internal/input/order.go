package input

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// DependsOnAnnotation lists the objects that must be ready first.
const DependsOnAnnotation = "config.kubernetes.io/depends-on"

// Need is an object, in the input or not, that must come first.
type Need struct {
	object.Address
	// Ready is set if it must be ready. Otherwise it only has to exist.
	Ready bool
}

// Dependencies reads the value of [DependsOnAnnotation].
func Dependencies(annotation string) ([]object.ID, error) {
	var ids []object.ID
	for text := range strings.SplitSeq(annotation, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		var id object.ID
		switch parts := strings.Split(text, "/"); {
		case len(parts) == 3:
			id = object.ID{Group: parts[0], Kind: parts[1], Name: parts[2]}
		case len(parts) == 5 && parts[1] == "namespaces":
			id = object.ID{Group: parts[0], Namespace: parts[2], Kind: parts[3], Name: parts[4]}
		}
		if id.Kind == "" || id.Name == "" {
			return nil, fmt.Errorf("annotation %s: %q is neither GROUP/namespaces/NAMESPACE/KIND/NAME nor GROUP/KIND/NAME", DependsOnAnnotation, text)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func (r *reader) findNeeds(o *Object) error {
	implied := o.Containers()
	if o.ID.Group == builtin.RBACGroup {
		role := object.ID{Group: builtin.RBACGroup, Kind: nested.Text(o.Manifest, "roleRef", "kind"), Name: nested.Text(o.Manifest, "roleRef", "name")}
		if role.GroupKind() == builtin.Role {
			role.Namespace = o.ID.Namespace
		}
		implied = append(implied, role)
	}
	for _, id := range implied {
		if other := r.ByID[id]; other != nil {
			o.Needs = append(o.Needs, Need{Address: other.Address})
		}
	}
	declared, err := Dependencies(nested.Text(o.Manifest, "metadata", "annotations", DependsOnAnnotation))
	for _, id := range declared {
		// A namespace that is left out is the dependant's own.
		at := object.Address{ID: object.IDOf(id.GroupKind(), cmp.Or(id.Namespace, o.ID.Namespace, r.Namespace), id.Name)}
		if other := cmp.Or(r.ByID[at.ID], r.ByID[object.IDOf(id.GroupKind(), "", id.Name)]); other != nil {
			at = other.Address
		} else if at.Kind, err = r.catalog.ByGVK(id.GroupKind().WithVersion("")); err != nil {
			return fmt.Errorf("annotation %s: %s is not in the input, and %w", DependsOnAnnotation, id, err)
		} else if !at.Kind.Namespaced {
			at.ID.Namespace = ""
		}
		o.Needs = append(o.Needs, Need{Address: at, Ready: true})
	}
	return err
}

// order gives each object a stage no earlier than its kind's or that of anything
// it needs, and sorts by stage, with needs first and otherwise as given.
func (r *reader) order() error {
	var faults Faults
	for _, o := range r.Objects {
		faults = append(faults, o.Fail(r.findNeeds(o)))
	}
	if err := faults.orNil(); err != nil {
		return err
	}
	sorted, placed := make([]*Object, 0, len(r.Objects)), make(map[*Object]bool, len(r.Objects))
	var visit func(o *Object, trail []*Object) error
	visit = func(o *Object, trail []*Object) error {
		if placed[o] {
			return nil
		}
		if start := slices.Index(trail, o); start >= 0 {
			var names []string
			for _, member := range trail[start:] {
				names = append(names, member.ID.KindName())
			}
			return o.Fail(fmt.Errorf("%w: %s needs %s", ErrCycle, strings.Join(names, " needs "), o.ID.KindName()))
		}
		o.Stage = builtin.StageOf(o.ID.GroupKind())
		for _, need := range o.Needs {
			if other := r.ByID[need.ID]; other != nil {
				if err := visit(other, append(trail, o)); err != nil {
					return err
				}
				o.Stage = max(o.Stage, other.Stage)
			}
		}
		placed[o], sorted = true, append(sorted, o)
		return nil
	}
	for _, o := range r.Objects {
		if err := visit(o, nil); err != nil {
			return err
		}
	}
	slices.SortStableFunc(sorted, func(a, b *Object) int { return cmp.Compare(a.Stage, b.Stage) })
	r.Objects = sorted
	return nil
}

// PodReferences lists the accounts, config and claims that pods of the object would use.
func (o *Object) PodReferences() []object.ID {
	var ids []object.ID
	add := func(kind schema.GroupKind, names ...string) {
		if name := cmp.Or(names...); name != "" {
			ids = append(ids, object.IDOf(kind, o.ID.Namespace, name))
		}
	}
	var walk func(any)
	walk = func(value any) {
		list, _ := value.([]any)
		m, _ := value.(map[string]any)
		name := func(key string) string { return nested.Text(m, key, "name") }
		add(builtin.ServiceAccount, nested.Text(m, "serviceAccountName"))
		add(builtin.PersistentVolumeClaim, nested.Text(m, "persistentVolumeClaim", "claimName"))
		add(builtin.ConfigMap, name("configMap"), name("configMapRef"), name("configMapKeyRef"))
		add(builtin.Secret, nested.Text(m, "secret", "secretName"), name("secret"), name("secretRef"), name("secretKeyRef"))
		for _, child := range slices.AppendSeq(list, maps.Values(m)) {
			walk(child)
		}
	}
	walk(o.Manifest["spec"])
	return ids
}
