package execute

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status"
)

// NotReadyError says why an object did not become ready.
type NotReadyError struct {
	State  status.State
	Reason string
	Hook   string
}

func (e *NotReadyError) Error() string {
	switch {
	case e.Hook != "" && e.State == status.Failed:
		return "the " + e.Hook + " hook failed: " + e.Reason
	case e.Hook != "":
		return "the " + e.Hook + " hook has not finished: " + e.Reason
	case e.State == status.Failed:
		return "failed: " + e.Reason
	}
	return "not ready: " + e.Reason
}

// Is answers [status.ErrFailed] for a final failure.
func (e *NotReadyError) Is(target error) bool {
	return target == status.ErrFailed && e.State == status.Failed
}

// readiness returns what to wait for. It is nil for an object that was left alone, and
// for a Job that has run and is gone. Such a Job is an error unless it is known to have completed.
func (t *task) readiness() (*status.Target, error) {
	live := t.Live()
	switch {
	case t.Unawaited || t.JobEnd == observe.JobCompleted:
		return nil, nil //nolint:nilnil // There is nothing to wait for.
	case live == nil && t.Seen.JobEnd == observe.JobCompleted:
		return nil, nil //nolint:nilnil // As above.
	case live == nil:
		return nil, &NotReadyError{State: status.Failed, Reason: "it has run and deleted itself, and nothing is left to show that it completed"}
	}
	known := &unstructured.Unstructured{Object: t.Object.Manifest}
	if t.Stored != nil && !t.Is(builtin.Secret) {
		known.Object = t.Stored.Compact().Fields()
	}
	return &status.Target{Kind: t.Kind.GroupVersionKind(), Namespace: t.ID.Namespace, Name: t.ID.Name, UID: live.UID(), Object: known}, nil
}

// rule is the caller's rule of readiness. An object that asks for a rule is not judged without one.
func (x *Executor) rule(u *unstructured.Unstructured) (status.Status, bool) {
	if x.Status != nil {
		if verdict, ruled := x.Status(u); ruled {
			return verdict, true
		}
	}
	for _, key := range []string{"thole.dev/ready-when", "thole.dev/failed-when"} {
		if x.Status == nil && nested.Text(u.Object, "metadata", "annotations", key) != "" {
			return status.Status{State: status.Failed, Reason: "it has the annotation " + key + ", and the run was given no rule that reads it"}, true
		}
	}
	return status.Status{}, false
}

func (t *task) noteEnd(result status.Result) {
	switch {
	case t.Object.JobKey() == "":
	case result.Met:
		t.JobEnd = observe.JobCompleted
	case result.State == status.Failed:
		t.JobEnd = observe.JobFailed
	}
}

func (c cluster) awaitReady(ctx context.Context, t *task, need input.Need, stepAside func()) error {
	stepAside()
	c.waiting(t.ID, "needs "+need.ID.KindName()+" to be ready")
	return c.readiness.Get(need.ID, func() (err error) {
		target, other := &status.Target{Kind: need.Kind.GroupVersionKind(), Namespace: need.ID.Namespace, Name: need.ID.Name}, c.finished(need.ID)
		if other != nil {
			if target, err = other.readiness(); target == nil {
				return object.Fail(other.ID, manifest.Source{}, err)
			}
		}
		results, err := status.Wait(ctx, c.Client, []status.Target{*target}, status.WaitOptions{Rule: c.rule})
		if other != nil && len(results) == 1 {
			other.noteEnd(results[0])
		}
		return err
	})
}

// awaitAll waits until every object is ready, or one has failed for good.
func (c cluster) awaitAll(ctx context.Context, tasks []*task) error {
	ctx, span := c.span(ctx, "apply.wait")
	defer span.End()
	var awaited []*task
	var targets []status.Target
	blamed := false
	blame := func(t *task, err error, reason string) {
		t.Err, blamed = err, true
		c.Progress(t.ID, NotReady, reason, &t.Step)
	}
	for _, t := range tasks {
		if target, err := t.readiness(); err != nil {
			blame(t, err, err.Error())
		} else if target != nil {
			awaited, targets = append(awaited, t), append(targets, *target)
		} else {
			t.Ready = !t.Unawaited
		}
	}
	if blamed {
		return nil
	}
	results, err := status.Wait(ctx, c.Client, targets, status.WaitOptions{Rule: c.rule, Progress: func(i int, result status.Result) {
		t := awaited[i]
		if t.Ready, t.Log = result.Met, result.Log; t.Ready {
			c.Progress(t.ID, Ready, "", &t.Step)
		} else {
			c.Progress(t.ID, Waiting, result.Why(), &t.Step)
		}
	}})
	// After a final failure, the others have merely not had their time.
	failed := slices.ContainsFunc(results, func(result status.Result) bool { return result.State == status.Failed })
	for i, result := range results {
		t := awaited[i]
		t.noteEnd(result)
		if t.Ready, t.Log = result.Met, nil; !t.Ready && (!failed || result.State == status.Failed) {
			t.Log = result.Log
			blame(t, &NotReadyError{State: result.State, Reason: result.Why()}, result.Why())
		}
	}
	if err != nil && !blamed {
		return fmt.Errorf("waiting: %w", err)
	}
	return nil
}
