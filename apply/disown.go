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
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"
)

// Disown ends a set and deletes none of its members: it takes the set's marks off them, and deletes the history
// and then the record. It runs no hooks, and can be called again after a failure. For a set that does not exist, the error is [ErrNoSet].
func Disown(ctx context.Context, c *thole.Client, namespace, name string) error {
	return disownIf(ctx, c, Options{Namespace: namespace, Set: name}, true, func(ID) bool { return true })
}

// DisownMembers takes these members out of a set, which goes on without them. They stay in the cluster. An object that is no member is left alone.
func DisownMembers(ctx context.Context, c *thole.Client, namespace, name string, members []ID) error {
	return disownIf(ctx, c, Options{Namespace: namespace, Set: name}, false, func(id ID) bool { return slices.Contains(members, id) })
}

// disownIf takes the set's marks off the members that are picked.
func disownIf(ctx context.Context, c *thole.Client, opts Options, end bool, picks func(ID) bool) error {
	r, err := newRun(c, opts)
	if err != nil {
		return err
	}
	return r.disown(ctx, end, func(*set.Record) error { return nil }, func(ctx context.Context, o *observe.Object, applier string) error {
		if !picks(ID(o.ID)) {
			return nil
		}
		return api.Writer{Client: r.env.API, Manager: applier}.Unmark(ctx, o.Address, o.Live.UID())
	})
}

// unmarker takes a member out of its set. The applier is the field manager that made it one.
type unmarker func(ctx context.Context, o *observe.Object, applier string) error

// disown gives each member to unmark, and then ends the set if asked to, unless check refuses its record.
func (r *run) disown(ctx context.Context, end bool, check func(*set.Record) error, unmark unmarker) error {
	if r.settings.Set == nil {
		return errors.New("no set is named")
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	err := r.seize(ctx, abort, func(record *set.Record) error {
		if !record.Exists() {
			return noSet(record.Ref)
		}
		return check(record)
	})
	if err != nil {
		return err
	}
	if err = r.unmarkMembers(ctx, unmark); err == nil && end {
		err = r.endHistory(ctx)
	}
	tidy, cancel := execute.WithGrace(ctx)
	defer cancel()
	if err != nil || !end {
		return errors.Join(err, r.env.Lease.Release(tidy, func(*set.Record) {}))
	}
	return r.env.Lease.Remove(tidy)
}

// seize takes the set's lease without a plan. Prepare may change the record that is written with it, or refuse it.
func (r *run) seize(ctx context.Context, lost func(error), prepare func(*set.Record) error) error {
	for {
		record, err := r.readRecord(ctx)
		if err == nil {
			err = prepare(record)
		}
		if err == nil {
			r.env.Lease, err = r.store().Acquire(ctx, record, r.opts.LeaseDuration, lost)
		}
		if err == nil {
			r.env.API.BeforeWrite = r.env.Lease.AwaitValid
		}
		if !errors.Is(err, set.ErrRaced) {
			return err
		}
	}
}

func (r *run) unmarkMembers(ctx context.Context, unmark unmarker) error {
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
		return exported(object.Fail(o.ID, manifest.Source{}, unmark(ctx, o, applier)))
	})...)
}
