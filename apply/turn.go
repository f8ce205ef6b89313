package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/record"
)

func (r *run) store() record.Store { return record.Store{Conn: r.api.conn, Ref: *r.set} }

func (r *run) recordID() ID { return idOf(configMapKind, r.set.Namespace, r.set.ObjectName()) }

// readRecord waits for its turn, unless the run will write nothing.
func (r *run) readRecord(ctx context.Context) (err error) {
	switch {
	case r.set == nil:
	case r.dry():
		r.record, err = r.store().Read(ctx)
	default:
		waited := false
		r.record, err = r.store().AwaitTurn(ctx, func(holder string) {
			waited = true
			r.waiting(r.recordID(), "the set is being written by "+holder)
		})
		if waited && err == nil {
			r.tell(Event{ID: r.recordID(), Phase: PhaseReady})
		}
	}
	return err
}

// inputScope covers the objects that are members, or that the run will try to make so.
func (r *run) inputScope() record.Scope {
	scope := record.NewScope(*r.set)
	for _, it := range r.items {
		// A kind that we may not even read would make every later run fail to prune it.
		hopeless := it.outcome != nil && apierrors.IsForbidden(it.unobserved) && apierrors.IsForbidden(it.outcome.Err)
		if !hopeless {
			scope.Add(it.id.GroupKind(), it.id.Namespace)
		}
	}
	return scope
}

// finalScope is the least that leaves no member untracked, after pruning.
func (r *run) finalScope(remaining []*target) record.Scope {
	scope := r.inputScope()
	for _, t := range remaining {
		scope.Add(t.id.GroupKind(), t.id.Namespace)
	}
	for kind := range r.roster.unlisted {
		scope.Kinds.Insert(kind)
		scope.Namespaces = scope.Namespaces.Union(r.record.Scope.Namespaces)
	}
	return scope
}

// idle reports that the run would change neither an object nor the record.
func (r *run) idle(ctx context.Context) bool {
	if slices.ContainsFunc(r.items, func(it *item) bool { return it.outcome == nil }) ||
		slices.ContainsFunc(r.deletions, func(t *target) bool { return t.live != nil }) {
		return false
	}
	if r.dissolve {
		return !r.record.Exists()
	}
	failing := slices.ContainsFunc(r.items, func(it *item) bool { return it.outcome.Action == Failed })
	if failing {
		return true
	}
	if r.record.Lease != nil || !maps.Equal(r.record.Jobs, r.rememberedJobs(r.record.Jobs, r.opts.Prune)) {
		return false
	}
	if !r.opts.Prune {
		return r.record.Scope.Equal(r.record.Scope.Union(r.inputScope()))
	}
	leaving := r.leavers()
	if !r.record.Scope.Equal(r.finalScope(leaving)) {
		return false
	}
	g := r.guardTargets(ctx, leaving)
	return !slices.ContainsFunc(leaving, func(t *target) bool {
		return t.outcome == nil && g.keeps(ctx, t) == "" || t.outcome != nil && t.outcome.Action == Failed
	})
}

// lease takes the set and widens its record, in one write that succeeds only if
// no other run has written since we read it. So what we observed still stands.
func (r *run) lease(ctx context.Context) (err error) {
	if r.set == nil || r.dry() || r.idle(ctx) {
		return ctx.Err()
	}
	next := r.record.Clone()
	next.Scope = next.Scope.Union(r.inputScope())
	if next.Owner, _ = r.ownerReference(); next.Owner != nil && !r.mayOwn(r.namespace) { // prepare has checked it
		next.Owner = nil
	}
	home := r.byID[idOf(namespaceKind, "", r.namespace)]
	if home != nil && home.outcome == nil && (home.live == nil || home.live.DeletionTimestamp != nil) {
		r.home, home.outcome = home, r.persist(ctx, home, func() {})
		if home.outcome.Err != nil {
			return home.outcome.Err
		}
		if home.live != nil {
			return record.ErrRaced // all that we saw in it is gone
		}
	}
	r.hold, err = r.store().Acquire(ctx, next, r.opts.LeaseDuration, r.abort)
	if apierrors.IsNotFound(err) && !errors.Is(err, record.ErrRaced) {
		return fmt.Errorf("the record of set %q goes in the namespace %q, which neither exists nor is in the input: %w", r.set.Name, r.namespace, err)
	}
	return err
}

// release narrows the record if pruning was complete, and gives up the lease.
func (r *run) release(ctx context.Context, pruning error) error {
	if r.hold == nil {
		return pruning
	}
	// A stopped run must not make the next one wait, nor be held up itself.
	tidy, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer afterGrace(ctx, cancel)()
	var remaining []*target
	for _, t := range r.removed {
		if t.member && !t.gone {
			remaining = append(remaining, t)
		}
	}
	pruned := r.opts.Prune && r.pruned
	if r.dissolve && pruned && len(remaining) == 0 && len(r.roster.unlisted) == 0 {
		return errors.Join(pruning, r.hold.Remove(tidy))
	}
	err := r.hold.Release(tidy, func(rec *record.Record) {
		rec.Jobs = r.rememberedJobs(rec.Jobs, pruned)
		if rec.Scope = r.record.Scope.Union(r.inputScope()); pruned {
			rec.Scope = r.finalScope(remaining)
		}
	})
	if ctx.Err() != nil {
		return pruning
	}
	return errors.Join(pruning, err)
}
