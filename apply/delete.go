package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/manifest"
)

func (o DeleteOptions) newRun(c *thole.Client, name string) (*run, error) {
	opts := Options{
		Namespace: o.Namespace, Set: name, Prune: name != "", AllowEmpty: true, AllowDataLoss: o.AllowDataLoss, FieldManager: o.FieldManager,
		Timeout: o.Timeout, Concurrency: o.Concurrency, LeaseDuration: o.LeaseDuration, Progress: o.Progress,
		Limiter: o.Limiter, HookLog: o.HookLog, Status: o.Status,
	}
	if o.ClientDryRun {
		opts.DryRun = DryRunClient
	} else if o.DryRun {
		opts.DryRun = DryRunServer
	}
	r, err := newRun(c, opts)
	if err == nil {
		r.env.NoWait, r.settings.Dissolve = o.NoWait, name != ""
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
		if hook, _ := r.settings.HookOf(o.Object); hook != nil && o.GetName() == "" {
			continue // Only its set knows the name that it was given.
		}
		id := object.IDOf(o.GroupVersionKind().GroupKind(), o.GetNamespace(), o.GetName())
		r.settings.Delete = append(r.settings.Delete, input.Deletion{Address: object.Address{ID: id}, Source: o.Source})
		if id.GroupKind() == builtin.CRD {
			r.settings.Defined = append(r.settings.Defined, crd.Defines(o.Object))
		}
	}
	return r.bounded(ctx, "apply.Delete", nil)
}

// DeleteSet prunes a set to nothing, under the rules that keep data and between the delete hooks of the newest
// revision that has reached its objects, and then deletes its history and its record. While members are kept, the record stays.
// For a set that does not exist, the error is [ErrNoSet].
func DeleteSet(ctx context.Context, c *thole.Client, name string, opts DeleteOptions) (*Result, error) {
	if name == "" {
		return nil, errors.New("no set is named")
	}
	r, err := opts.newRun(c, name)
	if err != nil {
		return nil, err
	}
	r.choose = func(ctx context.Context, record *set.Record, given *input.Input) (*input.Input, error) {
		if opts.SkipHooks || !record.History.HasDeleteHooks() {
			return given, nil
		}
		// A deletion that goes on has no members left to tell by.
		revision := record.History.Find(record.History.Deleting.Revision)
		var err error
		if revision == nil {
			revision, err = r.effective(ctx, record)
		}
		if err != nil || !revision.DeleteHooks {
			return given, err
		}
		r.env.NoWait = false // A post-delete hook runs when the members are gone.
		settings := r.settings
		settings.HooksOf = revision.Number
		in, err := r.inputOf(ctx, *revision, settings, input.Delete)
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w: %w", ErrDeleteHooks, err)
		}
		return in, err
	}
	result, err := r.apply(ctx, nil)
	if err == nil && !r.plan.Cluster.Record.Exists() && len(result.Changes) == 0 {
		return nil, noSet(*r.settings.Set)
	}
	return result, err
}
