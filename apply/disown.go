package apply

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"

	"github.com/thole-dev/thole/apply/internal/object"
)

// Disown ends a set and deletes none of its members: it takes the set's marks off them, and deletes the history
// and then the record. It runs no hooks, and can be called again after a failure. For a set that does not exist, the error is [ErrNoSet].
func Disown(ctx context.Context, c *thole.Client, namespace, name string) error {
	r, err := newRun(c, Options{Namespace: namespace, Set: name})
	if err != nil || name == "" {
		return cmp.Or(err, errors.New("no set is named"))
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	for err = set.ErrRaced; errors.Is(err, set.ErrRaced); {
		var record *set.Record
		if record, err = r.readRecord(ctx); err != nil {
			return err
		} else if !record.Exists() {
			return noSet(record.Ref)
		}
		r.env.Lease, err = r.store().Acquire(ctx, record, r.opts.LeaseDuration, abort)
	}
	if err != nil {
		return err
	}
	r.env.API.BeforeWrite = r.env.Lease.AwaitValid
	if err = r.unmarkMembers(ctx); err == nil {
		err = r.endHistory(ctx)
	}
	tidy, cancel := execute.WithGrace(ctx)
	defer cancel()
	if err != nil {
		return errors.Join(err, r.env.Lease.Release(tidy, func(*set.Record) {}))
	}
	return r.env.Lease.Remove(tidy)
}

func (r *run) unmarkMembers(ctx context.Context) error {
	record := r.env.Lease.Record()
	labelled, unlisted, err := observe.Labelled(ctx, r.env.API, record, nil)
	if err = cmp.Or(err, observe.Unseen(unlisted)); err != nil {
		return err
	}
	return errors.Join(parallel.Map(r.opts.Concurrency, slices.Collect(maps.Values(labelled)), func(o *observe.Object) error {
		applier := record.Applier(o.ID, o.Live.Meta, r.settings.Manager)
		if applier == "" {
			return nil
		}
		return exported(object.Fail(o.ID, manifest.Source{}, api.Writer{Client: r.env.API, Manager: applier}.Unmark(ctx, o.Address, o.Live.UID())))
	})...)
}
