package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/manifest"
)

func (o DeleteOptions) newRun(c *thole.Client, set string) (*run, error) {
	opts := Options{
		Namespace: o.Namespace, Set: set, Prune: set != "", AllowEmpty: true, AllowDataLoss: o.AllowDataLoss, FieldManager: o.FieldManager,
		Timeout: o.Timeout, Concurrency: o.Concurrency, LeaseDuration: o.LeaseDuration, Progress: o.Progress,
	}
	if o.DryRun {
		opts.DryRun = DryRunServer
	}
	r, err := newRun(c, opts)
	if err != nil {
		return nil, err
	}
	r.noWait, r.dissolve = o.NoWait, set != ""
	return r, nil
}

// Delete deletes the objects that it is given, whatever they hold, in the
// reverse of the order of applying, and waits until they are gone. Only their
// kinds, namespaces and names are read. An absent object is no error. Result
// and error are as for [Run].
func Delete(ctx context.Context, c *thole.Client, objects []manifest.Object, opts DeleteOptions) (*Result, error) {
	r, err := opts.newRun(c, "")
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, ErrEmpty
	}
	return r.bounded(ctx, "apply.Delete", func(ctx context.Context) (bool, error) {
		catalog, err := r.catalogFor(ctx, objects)
		if err != nil {
			return false, err
		}
		var faults []error
		named := map[ID]bool{}
		for _, object := range slices.Backward(objects) {
			id := idOf(object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName())
			faults = append(faults, r.addDeletion(catalog, id, object.Source, named))
		}
		slices.Reverse(faults)
		if err := errors.Join(faults...); err != nil {
			return false, err
		}
		if err := r.observe(ctx); err != nil {
			return false, err
		}
		return true, r.prune(ctx)
	})
}

// DeleteSet prunes a set to nothing, under the rules that keep data, and then
// deletes its record. While members are kept, the record stays. For a set that
// does not exist, the error is [ErrNoSet].
func DeleteSet(ctx context.Context, c *thole.Client, set string, opts DeleteOptions) (*Result, error) {
	if set == "" {
		return nil, errors.New("no set is named")
	}
	r, err := opts.newRun(c, set)
	if err != nil {
		return nil, err
	}
	result, err := r.apply(ctx, nil)
	if err == nil && !r.record.Exists() {
		return nil, noSet(*r.set)
	}
	return result, err
}

func (r *run) prepareDeletions(catalog *discovery.Catalog) error {
	var faults []error
	named := map[ID]bool{}
	for _, id := range r.opts.Delete {
		faults = append(faults, r.addDeletion(catalog, id, manifest.Source{}, named))
	}
	return errors.Join(faults...)
}

func (r *run) addDeletion(catalog *discovery.Catalog, id ID, source manifest.Source, named map[ID]bool) error {
	t := &target{found: found{address: address{id: id}}, source: source}
	err := r.resolveDeletion(catalog, t)
	if err != nil {
		return &ObjectError{ID: t.id, Source: source, Err: bare(err)}
	}
	if it := r.byID[t.id]; it != nil {
		it.recreate = RecreateAlways
	} else if !named[t.id] {
		named[t.id], r.deletions = true, append(r.deletions, t)
	}
	return nil
}

func (r *run) resolveDeletion(catalog *discovery.Catalog, t *target) (err error) {
	if t.id.Kind == "" || t.id.Name == "" {
		return errors.New("deleting takes a kind and a name")
	}
	t.kind, err = catalog.ByGVK(t.id.GroupKind().WithVersion(""))
	if errors.Is(err, thole.ErrUnknownKind) && r.wasCustom(catalog, t.id.GroupKind()) {
		return nil
	}
	if err != nil {
		return err
	}
	t.id.Kind = t.kind.Kind
	if err := r.place(&t.address); err != nil {
		return err
	}
	if r.set != nil && (t.id == r.recordID() || t.id == idOf(namespaceKind, "", r.namespace)) {
		return errors.New("the set's record would be deleted with it")
	}
	for _, it := range r.items {
		if r.byID[t.id] == nil && (t.id == idOf(namespaceKind, "", it.id.Namespace) || t.id == idOf(definitionKind, "", it.kind.GroupResource().String())) {
			return fmt.Errorf("deleting it would delete %s, which is to be applied", it.id)
		}
	}
	return r.api.conn.Permit(t.request(conn.Delete))
}

// wasCustom tells a kind whose definition is gone, and its objects with it, from a misspelt one.
func (r *run) wasCustom(catalog *discovery.Catalog, kind schema.GroupKind) bool {
	for gvk := range r.definitions {
		if gvk.GroupKind() == kind {
			return true
		}
	}
	return strings.Contains(kind.Group, ".") && !slices.ContainsFunc(catalog.Kinds, func(k thole.Kind) bool { return k.Group == kind.Group })
}
