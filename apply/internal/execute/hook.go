package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/status"
)

// runHook runs a hook, and notes in the record that it has succeeded.
func (c cluster) runHook(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	if c.plan.Input.Repair && !t.Hook.Done && c.plan.Revision == nil {
		return plan.Failure(errors.New("this " + t.Hook.Word + " hook has not succeeded yet, and a repair runs no hooks"))
	}
	outcome := c.startHook(ctx, t, stepAside)
	if outcome.Action != plan.Ran {
		return outcome
	}
	if stepAside(); t.Awaited() {
		c.awaitHook(ctx, t, &outcome)
	}
	if outcome.Unfinished {
		return outcome
	}
	// Only this note keeps the hook from running again.
	ctx, cancel := WithGrace(ctx)
	defer cancel()
	if outcome.Err == nil && c.Lease != nil && c.plan.Event != input.Test {
		if err := c.Lease.Update(ctx, func(r *set.Record) { c.plan.NoteHook(r, &t.Step) }); err != nil {
			return plan.Failure(fmt.Errorf("it has succeeded, but that could not be noted: %w", err))
		}
	}
	if t.Hook.TTL != nil {
		_ = c.writer.SetTTL(ctx, t.Address, outcome.Stored.UID(), t.Hook.TTL) // Without it, the Job stays until the hook runs again.
	}
	return outcome
}

// startHook brings the hook's object into being, unless it is there already.
func (c cluster) startHook(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	live, err := c.API.Get(ctx, t.Address)
	if err == nil {
		err = c.checkHookOwner(t, live)
	}
	move := c.plan.Begin(&t.Step, live)
	if err == nil && move == plan.ReplaceHook {
		var gone bool
		if gone, err = c.deleteHook(ctx, t, live); gone {
			live = nil
		}
	}
	switch {
	case err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, errLingers):
		return plan.Skip(runEnded)
	case err != nil:
		return c.failure(err)
	case move == plan.KeepHook:
		return plan.KeptHook()
	case move == plan.AwaitHook:
		return plan.Outcome{Action: plan.Ran, Note: t.Note, Stored: live}
	}
	t.Seen = &observe.Object{Address: t.Address, Live: live}
	outcome := c.write(ctx, t, stepAside)
	if outcome.Action == plan.Failed || outcome.Action == plan.Skipped {
		return outcome
	}
	return plan.Outcome{Action: plan.Ran, Note: t.Note, Stored: outcome.Stored}
}

// checkHookOwner refuses to replace an object of another set or tool.
func (x *Executor) checkHookOwner(t *task, live *object.Stored) error {
	in := x.plan.Input
	return plan.CheckOwner(in, t.Object, &observe.Object{Address: t.Address, Live: live, Adopted: t.Seen.Adopted, Owners: in.Owners(t.Object, live)})
}

func (c cluster) awaitHook(ctx context.Context, t *task, outcome *plan.Outcome) {
	target := status.Target{Kind: t.Kind.GroupVersionKind(), Namespace: t.ID.Namespace, Name: t.ID.Name, UID: outcome.Stored.UID()}
	target.Object = &unstructured.Unstructured{Object: t.Object.Manifest}
	if !t.Is(builtin.Secret) {
		target.Object.Object = outcome.Stored.Compact().Fields()
	}
	endLog := c.showLog(ctx, t)
	results, err := status.Wait(ctx, c.Client, []status.Target{target}, status.WaitOptions{
		Rule: func(u *unstructured.Unstructured) (status.Status, bool) {
			if verdict, ruled := c.rule(u); ruled {
				return verdict, true
			}
			return plan.HookStatus(u), t.Is(builtin.Job, builtin.Pod)
		},
		Progress: func(_ int, result status.Result) {
			if !result.Met {
				c.waiting(t.ID, t.Note+": "+result.Why())
			}
		},
	})
	result := results[0]
	outcome.Ready, outcome.Unfinished = result.Met, !result.Met && result.State != status.Failed && result.State != status.Absent
	if endLog(!outcome.Unfinished); err != nil {
		outcome.Action, outcome.Err, outcome.Log = plan.Failed, &NotReadyError{State: result.State, Reason: result.Why(), Hook: t.Hook.Word}, result.Log
	}
}

// deleteHook deletes the hook's object and waits until it is gone, unless the rules that keep data keep it.
func (c cluster) deleteHook(ctx context.Context, t *task, live *object.Stored) (gone bool, err error) {
	seen := &observe.Object{Address: t.Address, Live: live, Applier: c.plan.Input.Manager}
	deletion := &plan.Step{Address: t.Address, Seen: seen, Pruning: true, Outcome: plan.Outcome{Action: plan.Deleted}}
	if !c.plan.MayDeleteHook(&t.Step) || c.plan.Input.HoldsRecord(t.ID) {
		return false, nil
	}
	if live.Meta.DeletionTimestamp == nil {
		if kept, stays := c.keeps(ctx, c.plan.Guard([]*plan.Step{deletion}), deletion); stays {
			return false, kept.Err
		}
		writer := c.writer
		writer.Foreground = t.Hook.RunsOnce && mayHavePods(t.Address, live)
		if gone, err = writer.Delete(ctx, t.Address, metav1.Preconditions{UID: &live.Meta.UID}); gone || err != nil {
			return gone, err
		}
	}
	err = c.awaitGone(ctx, t.Address, live.UID())
	return err == nil, err
}

// mayHavePods reports whether a hook must not be gone before its dependants are, lest its successor run beside them.
// A Pod has none, and one that lingers unscheduled is deleted by name by the garbage collector, which can hit its successor.
func mayHavePods(at object.Address, live *object.Stored) bool {
	return !at.Is(builtin.Pod) && plan.HookStatus(&unstructured.Unstructured{Object: live.Fields()}).State == status.Updating
}

// clearHook deletes what a hook has left. When the set is deleted, that is whatever the set has of that name.
func (c cluster) clearHook(ctx context.Context, t *task) error {
	in := c.plan.Input
	live, err := c.API.Get(ctx, t.Address)
	switch {
	case err != nil:
	case live == nil:
		t.Gone = true
	case live.UID() == t.Stored.UID() || strings.HasPrefix(live.Meta.Annotations[object.HookRunAnnotation], t.Hook.Mark) ||
		in.Dissolve && c.plan.Cluster.Record.Applier(t.ID, live.Meta, in.Manager) != "":
		t.Gone, err = c.deleteHook(ctx, t, live)
	default:
		t.Gone = in.Dissolve
	}
	if err != nil {
		return fmt.Errorf("deleting the hook %s: %w", t.ID, err)
	}
	return nil
}

func (d clientDryRun) runHook(ctx context.Context, t *task, _ func()) plan.Outcome {
	var live *object.Stored
	var err error
	if t.Object.Served != nil {
		live, err = d.read(ctx, t)
	}
	if err == nil {
		err = d.checkHookOwner(t, live)
	}
	if err != nil && !apierrors.IsForbidden(err) { // The input's own roles may grant what is missing.
		return d.failure(err)
	}
	if d.plan.Begin(&t.Step, live) == plan.KeepHook {
		return plan.KeptHook()
	}
	outcome := t.Outcome
	if live != nil && live.Meta.Annotations[object.HookRunAnnotation] == "" {
		outcome.Replaces = live.UID()
	}
	// Hooks that run each time are no difference between the input and the cluster.
	if d.plan.Revision != nil {
		outcome.After = t.Object.Manifest
	}
	return outcome
}

func (clientDryRun) clearHook(_ context.Context, t *task) error {
	t.Gone = true
	return nil
}

// runHook has the server validate the hook. Admission cannot tell yet, as the hook may need what earlier steps make.
func (d serverDryRun) runHook(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	outcome := d.clientDryRun.runHook(ctx, t, stepAside)
	if outcome.Action != plan.Ran || d.awaitsContainer(t) {
		return outcome
	}
	_, err := d.writer.Create(ctx, t.Address, t.Object.Manifest)
	if (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !d.overlooks(t, err) && (t.Seen.Live == nil || !t.Is(builtin.Service)) {
		return d.failure(err)
	}
	return outcome
}

// Recover does what is left to do after a failure: it deletes the hooks whose policies say so, and runs the hooks for failures.
// It runs none if the run has changed nothing.
func (x *Executor) Recover(ctx context.Context) (err error) {
	if x.Mode != Real || x.plan.Doomed() {
		return nil
	}
	first := x.plan.Recovery()
	for _, s := range plan.FailedHooks(x.Steps[:first]) {
		err = errors.Join(err, x.target.clearHook(ctx, x.byRun[s.Hook]))
	}
	tried := slices.ContainsFunc(x.Steps[:first], func(s *plan.Step) bool { return s.Writes() && s.Action != plan.Skipped })
	if first == len(x.tasks) || x.plan.Input.Repair || !tried && !x.plan.Begins() {
		return err
	}
	x.stopped = nil
	x.troubled.Store(false)
	for _, t := range x.tasks[first:] {
		if t.Hook != nil && t.Action != plan.Ignored {
			t.Do, t.Outcome = plan.DoHook, plan.Outcome{Action: plan.Ran, Note: t.Hook.Word + " hook"}
		}
	}
	x.passed = first
	err = errors.Join(err, x.Run(ctx, first, len(x.tasks)))
	for _, t := range x.tasks[first:] {
		if t.Action == plan.Failed && !t.Unfinished && t.Hook.DeleteFailed {
			err = errors.Join(err, x.target.clearHook(ctx, t))
		}
	}
	return err
}

// lookAgain plans anew for the objects from the task on, since the hooks before them may have changed or deleted them.
func (x *Executor) lookAgain(ctx context.Context, tasks []*task) error {
	if x.Mode != Real {
		return nil
	}
	cluster, err := x.observer.Cluster(ctx, x.plan.Cluster.Record)
	if err != nil {
		return fmt.Errorf("looking at the cluster after the hooks: %w", err)
	}
	changed := map[*task]bool{}
	for _, t := range tasks {
		if t.IsObject() && t.Action != plan.Failed && t.Redecide(x.plan.Input, cluster.Objects[t.ID]) {
			changed[t] = true
		}
	}
	if x.plan.Input.Saved && len(changed) > 0 {
		return x.checkAgain(ctx, changed)
	}
	return nil
}
