package input

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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
		} else if r.catalog == nil { // Offline, what is not in the input has no bearing on the order.
			continue
		} else if at.Kind, err = r.catalog.ByGVK(id.GroupKind().WithVersion("")); err != nil {
			return fmt.Errorf("annotation %s: %s is not in the input, and %w", DependsOnAnnotation, id, err)
		} else if !at.Kind.Namespaced {
			at.ID.Namespace = ""
		}
		o.Needs = append(o.Needs, Need{Address: at, Ready: true})
	}
	return err
}

// FirstWave is that of Namespaces and CRDs, whatever their annotations say.
const FirstWave = math.MinInt

// order gives each object a stage no earlier than its kind's or that of anything
// it needs, and sorts by wave and stage, with needs first and otherwise as given.
func (r *reader) order() error {
	var faults Faults
	for _, o := range slices.Concat(r.Objects, r.Hooks) {
		o.Stage = builtin.StageOf(o.ID.GroupKind())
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
		for _, need := range o.Needs {
			if other := r.ByID[need.ID]; other != nil {
				if err := visit(other, append(trail, o)); err != nil {
					return err
				}
			}
		}
		if err := r.placeAfterNeeds(o); err != nil {
			return o.Fail(err)
		}
		placed[o], sorted = true, append(sorted, o)
		return nil
	}
	for _, o := range r.Objects {
		if err := visit(o, nil); err != nil {
			return err
		}
	}
	slices.SortStableFunc(sorted, func(a, b *Object) int { return cmp.Or(cmp.Compare(a.Wave, b.Wave), cmp.Compare(a.Stage, b.Stage)) })
	r.Objects = sorted
	return nil
}

// placeAfterNeeds settles the stage and wave of an object whose needs have theirs.
func (r *reader) placeAfterNeeds(o *Object) error {
	first := o.Stage == builtin.StageContainers
	var needs []Need
	for _, need := range o.Needs {
		other := r.ByID[need.ID]
		switch {
		case other == nil:
		case other.Wave > o.Wave && need.Ready:
			return fmt.Errorf("%w: it is in wave %d, and needs %s, which is in wave %d", ErrCycle, o.Wave, other.ID.KindName(), other.Wave)
		case other.Wave > o.Wave: // The waves say that it can do without.
			continue
		case other.Wave != FirstWave:
			if first = false; other.Wave == o.Wave {
				o.Stage = max(o.Stage, other.Stage)
			}
		}
		needs = append(needs, need)
	}
	if o.Needs = needs; first {
		o.Wave = FirstWave
	}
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
