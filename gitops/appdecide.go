package gitops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// task is what one round of an application is to do: apply a reading, or else put a fault or a pause into the status.
type task struct {
	reading *reading
	repair  bool
	fault   error
	pause   string
	// unready says that the fault is that of an application which this one waits for.
	unready bool
}

// decide sets the application's state, and starts its next round if one is due.
func (s *appSync) decide(ctx context.Context, a *application, quiet bool) {
	next, ok := s.nextTask(a, quiet)
	switch {
	case !a.round.busy && ok:
		s.startRound(ctx, a, next)
	case !a.round.busy:
		s.repairIfDue(ctx, a)
	case ok && a.waits && next.reading != nil && a.written.digest != next.reading.digest:
		// The commit that mends a rollout must not wait for that rollout's timeout.
		a.round.stop()
	}
}

func (s *appSync) nextTask(a *application, quiet bool) (_ task, due bool) {
	if fault := cmp.Or(s.fetchErr, s.saving.err); a == s.root && fault != nil && (s.fetchErr != nil || a.tried == a.read) {
		return a.show(StateFailed, task{fault: fault})
	}
	if v := s.letsChildrenGo(a.parent); v.kind == paused {
		a.state, a.reason = StateSuspended, v.reason
		return task{}, false
	} else if v.kind != ready {
		// While the parent is only being read, a child that is in sync stays so.
		if v.kind == blocked || a.tried == nil || a.tried != a.read || a.stale {
			a.state, a.reason = StateWaiting, v.reason
		}
		return task{}, false
	}
	if !s.enlist(a) {
		a.state, a.reason = StateWaiting, "it is yet to be added to the list of applications"
		if s.saving.err != nil {
			a.reason = s.saving.err.Error()
		}
		return task{}, false
	}
	v := s.readiness(a)
	if v.kind == ready && a.tried == a.read {
		awaited := s.awaited(a)
		switch {
		case s.needsAnother(a, quiet, awaited):
			// What was applied before is tried again whatever has become of its dependencies.
			return task{reading: a.read}, true
		case a.state == StateSynced && awaited.kind == blocked:
			return a.show(StateWaiting, task{fault: errors.New(awaited.reason), unready: true})
		case a.state == StateSynced && awaited.kind == pending:
			a.state, a.reason = StateSyncing, awaited.reason
		}
		return task{}, false
	}
	if v.kind == ready {
		v = s.unblocked(a)
	}
	switch {
	case v.kind == ready:
		a.state, a.reason = StateSyncing, "it is being applied"
		return task{reading: a.read}, true
	case v.kind == paused:
		return a.show(StateSuspended, task{pause: v.reason})
	case v.kind == pending && a.stale:
		a.state, a.reason = StateSyncing, v.reason
	case v.kind == pending:
		a.state, a.reason = StateWaiting, v.reason
	case a.clash != nil || a.read.err != nil && !a.read.early:
		return a.show(StateFailed, task{fault: cmp.Or(a.clash, a.read.err)})
	default:
		return a.show(StateWaiting, task{fault: errors.New(v.reason)})
	}
	return task{}, false
}

// show returns the task that puts a fault or a pause into the status, which is due unless that has been done.
func (a *application) show(state State, t task) (_ task, due bool) {
	if a.state, a.reason = state, t.pause; t.fault != nil {
		a.reason = t.fault.Error()
	}
	return t, a.shown != a.reason
}

// needsAnother reports whether a reading that has had its round needs one more, and sets the state by the last.
func (s *appSync) needsAnother(a *application, quiet bool, awaited verdict) bool {
	free := func(o stranger) bool { return s.whyLeft(a, a.read, o) == "" }
	unfinished := a.shown != "" && (!a.unready || awaited.kind == ready) || !s.surveying && slices.ContainsFunc(a.leftAlone, free)
	switch {
	case a.held:
		a.state, a.reason = StateHeld, "it was rolled back"
	case a.round.err != nil && a.shown == "":
		a.state, a.reason = StateFailed, a.round.err.Error()
	case a.tally.contested > 0:
		a.state, a.reason = StateFailed, "another writer keeps changing some objects"
	case unfinished:
		a.state, a.reason = StateSyncing, "it is being applied"
	default:
		a.state, a.reason = StateSynced, ""
	}
	switch {
	case a.round.busy || s.awaitsFetch(a, a.again || a.round.err != nil):
		return false
	case a.round.err != nil && a.shown == "" && !a.held:
		return s.mayRetry(&a.round, quiet)
	}
	// A namespace that was kept for another application's objects may be empty now.
	return unfinished || a.again || quiet && a.keptAt >= 0 && a.keptAt < s.deletions
}

// awaitsFetch holds back a round that is wanted for the entry path, if other processes apply that too, until a fetch has just ended.
// What looks like drift may be their newer commit.
func (s *appSync) awaitsFetch(a *application, wanted bool) bool {
	if !wanted || a != s.root || !s.opts.Apps.shared() || s.once || s.fetched {
		return false
	}
	if !s.fetching && s.reached(a.restUntil) && (a.round.err == nil || s.reached(a.round.retryAt)) {
		s.fetchWanted = true
		signal(s.wake)
	}
	return true
}

// repairIfDue goes back to the reading that was applied last, whatever is wrong with a newer one.
// For an application that does not heal itself, the round only looks for a rollback.
func (s *appSync) repairIfDue(ctx context.Context, a *application) {
	if a.deployed == nil || s.once || a.state == StateSuspended {
		return
	}
	nextRound := a.term.ledger.nextRound
	if !a.deployed.spec.SelfHeal {
		nextRound = a.term.ledger.nextRepair
	}
	if a.unrepaired && !a.again && s.reached(a.round.retryAt) {
		a.again, a.dueAt = true, time.Now()
	}
	if a.drifted.Swap(false) {
		due, ok := nextRound()
		if due = latest(due, a.restUntil, time.Now().Add(repairGather)); ok && (a.dueAt.IsZero() || due.Before(a.dueAt)) {
			a.dueAt = due
		}
	}
	if a.dueAt.IsZero() || !s.reached(a.dueAt) || a.unsettled() && a == s.root {
		return
	}
	if due, ok := nextRound(); !a.again && (!ok || due.After(time.Now())) {
		a.dueAt = time.Time{}
		a.drifted.Store(true)
		signal(s.wake)
	} else if !s.awaitsFetch(a, true) {
		s.startRound(ctx, a, task{reading: a.deployed, repair: true})
	}
}

// afterFetch gives a round to the applications that no watch tells enough about: those of a kind that
// cannot be watched, and those that a rollback holds, since ending the hold changes no member.
func (s *appSync) afterFetch(unwatched []schema.GroupKind) {
	for _, a := range s.order {
		if a.deployed == nil || s.once {
			continue
		}
		if a.held || len(unwatched) > 0 && a.deployed.spec.SelfHeal && s.router.needs(a.term.ledger, unwatched) {
			a.again, a.dueAt = true, time.Now()
		}
	}
}
