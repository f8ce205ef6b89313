package apply

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// act takes every item to its outcome: rank by rank, and within a rank at once.
func (r *run) act(ctx context.Context) {
	ctx, span := r.span(ctx, "apply.act")
	defer span.End()
	// More workers than requests, so that encoding does not leave the wire idle.
	slots := make(chan struct{}, 2*r.opts.Concurrency)
	var all, rank sync.WaitGroup
	for i, it := range r.items {
		if i > 0 && it.rank != r.items[i-1].rank {
			rank.Wait()
		}
		for _, n := range it.needs {
			if n.item != nil && !n.declared && n.id.Group != rbacGroup && n.item.replaced.Load() && (it.outcome == nil || it.outcome.Action == Unchanged) {
				it.live, it.outcome = nil, nil
			}
		}
		if it.outcome != nil {
			r.finish(it, it.outcome)
			continue
		}
		slots <- struct{}{}
		rank.Add(1)
		// An item that has to wait may be waiting for a later one, such as a webhook's server.
		stepAside := sync.OnceFunc(func() {
			<-slots
			rank.Done()
		})
		all.Go(func() {
			defer stepAside()
			r.finish(it, r.advance(ctx, it, stepAside))
		})
	}
	all.Wait()
}

func (r *run) finish(it *item, outcome *Change) {
	it.outcome = outcome
	if outcome.Action == Failed || outcome.Action == Skipped {
		r.troubled.Store(true)
	}
	r.tell(Event{ID: it.id, Phase: PhaseDone, Change: outcome})
	close(it.done)
}

func (it *item) finished() bool {
	select {
	case <-it.done:
		return true
	default:
		return false
	}
}

func (it *item) wentWrong() bool {
	return it.finished() && (it.outcome.Action == Failed || it.outcome.Action == Skipped)
}

func (r *run) advance(ctx context.Context, it *item, stepAside func()) *Change {
	if blocked := r.awaitNeeds(ctx, it, stepAside); blocked != nil {
		return blocked
	}
	if ctx.Err() != nil {
		return it.change(Skipped, "the run ended first")
	}
	r.tell(Event{ID: it.id, Phase: PhaseApplying})
	ctx, span := r.objectSpan(ctx, "apply.object", it.id)
	outcome := r.persist(ctx, it, stepAside)
	if it.id.GroupKind() == definitionKind && outcome.Action.Modifies() && !r.dry() {
		stepAside()
		if err := r.awaitServed(ctx, it); err != nil {
			outcome.Action, outcome.Err = Failed, it.blame(err)
		}
	}
	endObjectSpan(span, outcome)
	return outcome
}

func (r *run) awaitNeeds(ctx context.Context, it *item, stepAside func()) *Change {
	for _, n := range it.needs {
		if n.item != nil && !n.item.finished() {
			stepAside()
			r.waiting(it.id, "needs "+n.id.KindName())
			<-n.item.done
		}
		// What merely has to exist does its job even if its update failed.
		if n.item != nil && n.item.wentWrong() && (n.declared || n.item.live == nil || errors.Is(n.item.outcome.Err, ErrGone)) {
			return it.change(Skipped, "needs "+n.id.String())
		}
		if !n.declared || r.dry() {
			continue
		}
		stepAside()
		r.waiting(it.id, "needs "+n.id.KindName()+" to be ready")
		if err := r.readiness.get(n.id, func() error { return r.awaitReady(ctx, n) }); err != nil {
			return it.failure(fmt.Errorf("not applied, as its dependency is not ready: %w", err))
		}
	}
	if r.troubled.Load() {
		for _, id := range podReferences(it) {
			if other := r.byID[id]; other != nil && other.wentWrong() {
				return it.change(Skipped, "needs "+id.String())
			}
		}
	}
	return nil
}

// persist writes the item, and goes on trying while the obstacle is one that passes.
func (r *run) persist(ctx context.Context, it *item, stepAside func()) *Change {
	var obstacle error
	start, look := time.Now(), it.live != nil || it.unobserved != nil
	for tries := 1; ; tries++ {
		w := &write{run: r, item: it, dry: r.dry()}
		outcome, err := w.attempt(ctx, look)
		if err == nil {
			return outcome
		}
		err = w.scrub(bare(err))
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, ErrGone) && !errors.Is(err, errLingers) {
			if obstacle != nil {
				return it.failure(obstacle)
			}
			return it.change(Skipped, "the run ended while it was being sent, so it may have been written")
		}
		look = look || errors.Is(err, errStale)
		reason, patience := r.passing(it, err)
		switch {
		case errors.Is(err, errStale) && tries < staleTries:
		case reason != "" && time.Since(start) < patience:
			obstacle = err
			stepAside()
			r.waiting(it.id, reason)
		default:
			r.noticeOutage(err)
			return w.failure(err)
		}
		_ = conn.Sleep(ctx, min(conn.Backoff(tries), time.Second)) // the next attempt reports the end
	}
}

// staleTries bounds the races lost to a busy controller.
const staleTries = 20

// noticeOutage ends the run if every further object would fail in the same way.
func (r *run) noticeOutage(err error) {
	if errors.Is(err, thole.ErrUnauthorized) || errors.Is(err, thole.ErrUnreachable) && r.unreachable.Add(1) >= 3 {
		r.abort(err)
	}
}
