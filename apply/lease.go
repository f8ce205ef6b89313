package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
)

// store keeps the record with the caller's own rights, also in a run that acts as a tenant, who may have none in its namespace.
func (r *run) store() set.Store {
	return set.Store{Conn: r.env.API.Conn.Origin(), Ref: *r.settings.Set}
}

// readRecord waits until no other run has the set's lease, unless this one will write nothing. Outside a set it returns nil.
func (r *run) readRecord(ctx context.Context) (record *set.Record, err error) {
	switch {
	case r.settings.Set == nil:
	case r.due != nil && r.env.API.Absent(ctx, r.store().Address(), "", *r.due): // If it has come meanwhile, taking the lease shows that.
		record = set.New(*r.settings.Set)
	case r.env.Mode != execute.Real:
		record, err = r.store().Read(ctx)
	default:
		waited := false
		record, err = r.store().AwaitFree(ctx, func(holder string) {
			waited = true
			r.env.Progress(r.settings.Set.Record(), execute.Waiting, "the set is being written by "+holder, nil)
		})
		if waited && err == nil {
			r.env.Progress(r.settings.Set.Record(), execute.Ready, "", nil)
		}
	}
	return record, err
}

// lease takes the set and widens its record, in one write that succeeds only if no other run has
// written since we read it. So what we observed still stands. The record's own Namespace may have
// to be created first. Its step is returned, to be passed in again if the run must plan anew.
func (r *run) lease(ctx context.Context, p *plan.Plan, created *plan.Step) (_ *plan.Step, err error) {
	ref := r.settings.Set
	var home *plan.Step
	if i := slices.IndexFunc(p.Steps, func(s *plan.Step) bool { return s.Object != nil && p.Input.HoldsRecord(s.ID) }); i >= 0 {
		if home = p.Steps[i]; created != nil {
			home.Settle(created.Outcome)
		}
	}
	// What was packed for a plan that has lost a race is of no use to the next.
	if r.unwritten = nil; ref == nil || r.env.Mode != execute.Real || p.Idle() {
		return created, ctx.Err()
	}
	if err := r.prepareRevision(ctx, p); err != nil {
		return created, err
	}
	if home != nil && home.Writes() && (home.Seen.Live == nil || home.Seen.Live.Meta.DeletionTimestamp != nil) {
		if execute.Early(ctx, r.env, p, home); home.Err != nil {
			return nil, home.Object.Fail(home.Err)
		}
		if created = home; home.Seen.Live != nil {
			return created, set.ErrRaced // All that we saw in it is gone.
		}
	}
	if r.env.Lease, err = r.store().Acquire(ctx, p.WidenedRecord(), r.opts.LeaseDuration, r.env.Abort); err == nil {
		r.env.API.BeforeWrite = r.env.Lease.AwaitValid
	} else if apierrors.IsNotFound(err) {
		err = fmt.Errorf("the record of set %q goes in the namespace %q, which neither exists nor is in the input: %w", ref.Name, ref.Namespace, err)
	}
	return created, err
}

// release stores what the run has brought about, with a last change to the set's history, and gives up the lease.
func (r *run) release(ctx context.Context, p *plan.Plan, steps []*plan.Step, note func(*set.History), succeeded bool) error {
	if r.env.Lease == nil {
		return nil
	}
	// A stopped run must not make the next one wait, nor be held up itself.
	tidy, cancel := execute.WithGrace(ctx)
	defer cancel()
	fault := r.storeRevision(tidy, p, steps, true)
	update := func(h *set.History) {
		if note(h); p.Unstored != nil && h.Find(p.Unstored.Number) != nil {
			h.Find(p.Unstored.Number).Stored = p.Unstored.Stored
		}
	}
	h := r.env.Lease.Record().History
	update(&h)
	forget, _ := r.discard(tidy, h.Surplus()) // The next revision tries again.
	if newest := h.Newest(); newest != nil && newest.Limit == 0 && len(newest.Parts) > 0 && r.history().Delete(tidy, *newest) == nil {
		rest := forget
		forget = func(h *set.History) {
			rest(h)
			h.Unstore(newest.Number)
		}
	}
	// Members that are kept keep the record, but an input that comes later is an install.
	if p.EndsHistory(steps) && ctx.Err() == nil {
		if fault = r.endHistory(tidy); fault == nil && p.Dissolved(steps) {
			return r.env.Lease.Remove(tidy)
		} else if fault == nil {
			forget = func(h *set.History) { *h = set.History{} }
		}
	}
	last, cancel := execute.WithGrace(ctx) // The history may have used up its time.
	defer cancel()
	err := r.env.Lease.Release(last, func(record *set.Record) {
		p.UpdateRecord(record, steps)
		update(&record.History)
		if forget(&record.History); succeeded && fault == nil && record.History.Hold == 0 {
			record.Status = cmp.Or(r.opts.SetStatus, record.Status)
		}
	})
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(fault, err)
}
