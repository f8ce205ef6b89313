package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
)

func (o DeleteOptions) newRun(c *thole.Client, set string) (*run, error) {
	opts := Options{
		Namespace: o.Namespace, Set: set, Prune: set != "", AllowEmpty: true, AllowDataLoss: o.AllowDataLoss, FieldManager: o.FieldManager,
		Timeout: o.Timeout, Concurrency: o.Concurrency, LeaseDuration: o.LeaseDuration, Progress: o.Progress,
	}
	if o.ClientDryRun {
		opts.DryRun = DryRunClient
	} else if o.DryRun {
		opts.DryRun = DryRunServer
	}
	r, err := newRun(c, opts)
	if err == nil {
		r.env.NoWait, r.settings.Dissolve = o.NoWait, set != ""
	}
	return r, err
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
	for i, o := range slices.Backward(objects) {
		if o.Unstructured == nil {
			return nil, fmt.Errorf("object %d of the input is nil", i+1)
		}
		id := object.IDOf(o.GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName())
		r.settings.Delete = append(r.settings.Delete, input.Deletion{Address: object.Address{ID: id}, Source: o.Source})
		if id.GroupKind() == builtin.CRD {
			r.settings.Defined = append(r.settings.Defined, crd.Defines(o.Object))
		}
	}
	return r.bounded(ctx, "apply.Delete", nil)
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
	if err == nil && r.noSet {
		return nil, noSet(*r.settings.Set)
	}
	return result, err
}
