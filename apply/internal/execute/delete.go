package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/status"
)

// deleteAll takes the tasks to their outcomes. A stage is gone before the next begins.
func (x *Executor) deleteAll(ctx context.Context, tasks []*task) (err error) {
	_, deletions := plan.Split(x.Steps)
	if x.stopped == nil && slices.ContainsFunc(deletions, (*plan.Step).Writes) {
		if err = x.renewLease(ctx); err != nil {
			x.Stop("the lease on the set could not be confirmed")
		}
	}
	if x.stopped != nil {
		for _, t := range tasks {
			t.once.Do(func() { x.finish(t, plan.Skip(x.stopped.deleting)) })
		}
		return err
	}
	ctx, span := x.span(ctx, "apply.delete")
	defer span.End()
	for len(tasks) > 0 {
		n := 1
		for n < len(tasks) && tasks[n].Stage == tasks[0].Stage {
			n++
		}
		// All are asked to go before any is waited for, since they may be waiting for each other.
		guard := x.plan.Guard(deletions)
		lingering := parallel.Map(x.API.Concurrency, tasks[:n], func(t *task) func() { return x.startDelete(ctx, guard, t) })
		parallel.Each(4*x.API.Concurrency, lingering, func(await func()) { await() })
		tasks = tasks[n:]
	}
	return nil
}

// renewLease proves that no other run has written the set, before something is deleted.
func (x *Executor) renewLease(ctx context.Context) error {
	if x.Lease == nil {
		return nil
	}
	return x.Lease.Renew(ctx)
}

// startDelete sends the deletion, unless that has been done, and returns a function that waits for its end.
func (x *Executor) startDelete(ctx context.Context, guard *plan.Guard, t *task) (await func()) {
	await = func() { <-t.done }
	t.once.Do(func() {
		outcome := x.sendDelete(ctx, guard, t)
		if !outcome.Action.Modifies() || outcome.Gone || x.NoWait {
			x.finish(t, outcome)
			return
		}
		await = func() {
			if err := x.awaitGone(ctx, t.Address, t.Seen.Live.UID()); err != nil {
				outcome = plan.Failure(err)
			}
			outcome.Gone = outcome.Err == nil
			x.finish(t, outcome)
		}
	})
	return await
}

func (x *Executor) sendDelete(ctx context.Context, guard *plan.Guard, t *task) plan.Outcome {
	if !t.Writes() {
		return t.Outcome
	}
	if kept, stays := x.keeps(ctx, guard, &t.Step); ctx.Err() != nil {
		return plan.Skip(runEnded)
	} else if stays {
		return kept
	}
	x.Progress(t.ID, Deleting, "", nil)
	return x.traced(ctx, "apply.delete_object", t, func(ctx context.Context) plan.Outcome {
		outcome, err := x.target.remove(ctx, guard, t)
		switch {
		case err != nil && ctx.Err() != nil:
			return plan.Skip("the run ended while it was being deleted, so it may be gone")
		case err != nil:
			return x.failure(err)
		}
		return outcome
	})
}

// keeps judges a deletion again, by what the object holds now.
func (x *Executor) keeps(ctx context.Context, guard *plan.Guard, s *plan.Step) (_ plan.Outcome, stays bool) {
	seen := *s.Seen
	seen.Holdings = nil
	if outcome, stays := guard.Keeps(s, &seen); stays || !s.Pruning || x.plan.Input.AllowDataLoss {
		return outcome, stays
	}
	seen.Holdings = x.observer.Holdings(ctx, &seen, guard.Leaving)
	return guard.Keeps(s, &seen)
}

var errLingers = errors.New("still being deleted")

// awaitGone waits until the object with that UID no longer exists. It polls, so as to need no right to watch.
func (x *Executor) awaitGone(ctx context.Context, at object.Address, uid types.UID) error {
	why, said := "terminating", ""
	for tries := 1; ; tries++ {
		live, err := x.API.Get(ctx, at)
		if err == nil && live.UID() != uid || err != nil && ctx.Err() == nil {
			return err
		}
		if err == nil && said != heldUpBy(at, live) {
			said = heldUpBy(at, live)
			// A Namespace's conditions count the objects that are left, and do not name them.
			if why = said; strings.Contains(said, "NamespaceFinalizersRemaining") {
				left := status.Explain(ctx, x.Client, []*unstructured.Unstructured{{Object: live.Fields()}})[0].Cause
				why = strings.TrimSuffix(said+"; "+left, "; ")
			}
			x.waiting(at.ID, why)
		}
		if err := pause(ctx, tries); err != nil {
			return fmt.Errorf("%w (%s): %w", errLingers, why, err)
		}
	}
}

func heldUpBy(at object.Address, live *object.Stored) string {
	var reasons []string
	for _, condition := range nested.Maps(live.Fields(), "status", "conditions") {
		if at.Is(builtin.Namespace) && condition["status"] == "True" {
			reasons = append(reasons, nested.Text(condition, "type")+": "+nested.Text(condition, "message"))
		}
	}
	if len(live.Meta.Finalizers) > 0 {
		reasons = append(reasons, "held by the finalizers "+strings.Join(live.Meta.Finalizers, ", "))
	}
	return cmp.Or(strings.Join(reasons, "; "), "terminating")
}
