package apply

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/status"
)

// NotReadyError says why an object did not become ready.
type NotReadyError struct {
	State  status.State
	Reason string
}

func (e *NotReadyError) Error() string {
	if e.State == status.Failed {
		return "failed: " + e.Reason
	}
	return "not ready: " + e.Reason
}

// Is answers [status.ErrFailed] for a final failure.
func (e *NotReadyError) Is(target error) bool {
	return target == status.ErrFailed && e.State == status.Failed
}

// readinessTarget reports false for a Job that has run and is gone, and for what is ignored.
func (it *item) readinessTarget() (status.Target, bool) {
	target := status.Target{Kind: it.kind.GroupVersionKind(), Namespace: it.id.Namespace, Name: it.id.Name, UID: it.outcome.UID}
	if it.outcome.stored != nil {
		target.Object = it.outcome.Object()
	} else {
		target.Object = &unstructured.Unstructured{Object: it.manifest}
	}
	return target, target.UID != "" && it.outcome.Action != Ignored
}

// awaitReady waits for a dependency.
func (r *run) awaitReady(ctx context.Context, n need) error {
	target := status.Target{Kind: n.kind.GroupVersionKind(), Namespace: n.id.Namespace, Name: n.id.Name}
	if n.item != nil {
		var exists bool
		if target, exists = n.item.readinessTarget(); !exists {
			return nil
		}
	}
	results, err := status.Wait(ctx, r.client, []status.Target{target}, status.WaitOptions{})
	if n.item != nil && n.item.deletesItself() && len(results) == 1 && (results[0].Met || results[0].State == status.Failed) {
		r.telling.Lock()
		defer r.telling.Unlock()
		r.jobEnds[n.item] = results[0].Met
	}
	return err
}

// wait waits until every object is ready, or one has failed for good.
func (r *run) wait(ctx context.Context) error {
	ctx, span := r.span(ctx, "apply.wait")
	defer span.End()
	var items []*item
	var targets []status.Target
	for _, it := range r.items {
		// A dependency that was waited for may have deleted itself since.
		if target, exists := it.readinessTarget(); exists && !r.jobEnds[it] {
			items, targets = append(items, it), append(targets, target)
		} else {
			it.outcome.Ready = it.outcome.Action != Ignored
		}
	}
	results, err := status.Wait(ctx, r.client, targets, status.WaitOptions{Progress: func(i int, result status.Result) {
		c := items[i].outcome
		if c.Ready, c.Log = result.Met, result.Log; c.Ready {
			r.tell(Event{ID: c.ID, Phase: PhaseReady, Change: c})
		} else {
			r.tell(Event{ID: c.ID, Phase: PhaseWaiting, Reason: result.Why(), Change: c})
		}
	}})
	// After a final failure, the others have merely not had their time.
	failed := slices.ContainsFunc(results, func(result status.Result) bool { return result.State == status.Failed })
	blamed := false
	for i, result := range results {
		it, c := items[i], items[i].outcome
		if it.deletesItself() && (result.Met || result.State == status.Failed) {
			r.jobEnds[it] = result.Met
		}
		if c.Ready, c.Log = result.Met, nil; c.Ready || failed && result.State != status.Failed {
			continue
		}
		c.Err, c.Log, blamed = it.blame(&NotReadyError{State: result.State, Reason: result.Why()}), result.Log, true
		r.tell(Event{ID: c.ID, Phase: PhaseNotReady, Reason: result.Why(), Change: c})
	}
	if err != nil && !blamed {
		return fmt.Errorf("waiting: %w", err)
	}
	return nil
}
