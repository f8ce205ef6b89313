package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status/cel"
)

// Round is the outcome of one attempt to match the set to the source.
type Round struct {
	// Application is zero unless the round is of one application, or of the entry path, in a sync of many.
	Application apps.ID
	// Revision is empty if the source could not be reached.
	Revision string
	// Repair reports that another writer's change began the round, and nothing was fetched.
	Repair bool
	// Result is nil if no object was tried.
	Result   *apply.Result
	Err      error
	Duration time.Duration
}

// term is what a Syncer knows of one set during one spell as leader.
type term struct {
	// application is zero in a sync of one set.
	application apps.ID

	client *thole.Client
	source fmt.Stringer
	opts   Options
	log    *slog.Logger
	// record takes each round into the metrics, with the number of objects that are fought over.
	record func(round Round, status Status, fights int)
	// run is [apply.Run], with whatever is particular to the set.
	run func(context.Context, []manifest.Object, apply.Options) (*apply.Result, error)
	// deadline is when the round in progress must have ended, in Unix nanoseconds, or 0.
	deadline *atomic.Int64

	ledger *ledger
	// current is the last revision that could be applied, if only in part. Repairs go back to it.
	current Revision
	// complete is the ID of the last revision that was applied without a failure.
	complete string
	// hold is set while the set is kept at a revision that it was rolled back to, in place of the source's heldFrom.
	hold     *apply.Hold
	heldFrom string
	// refused is the newest revision, if that could not be fetched, read or begun.
	refused  *fetched
	recalled bool
	// paused says why an application is left as it is.
	paused string
	// reported is the status as last logged, which the server may not have taken. Stored is as last seen there.
	reported, stored Status
	// hoped is the status that the last run was to store if it succeeded.
	hoped string
}

func (s *Syncer) newTerm() *term {
	return &term{
		client: s.client, source: s.source, opts: s.opts, log: s.log, record: s.metrics.record, deadline: &s.deadline, ledger: newLedger(s.opts.FieldManager),
		run: func(ctx context.Context, objects []manifest.Object, opts apply.Options) (*apply.Result, error) {
			return apply.Run(ctx, s.client, objects, opts)
		},
	}
}

// update is a round on what a fetch brought.
func (t *term) update(ctx context.Context, f fetched) Round {
	defer t.busy()()
	start := time.Now()
	round := Round{Revision: f.ID, Err: f.err}
	if f.err == nil && !t.recalled {
		round.Err = t.recall(ctx)
	}
	if round.Err == nil {
		if f.ID == t.current.ID {
			f.Revision = t.current
		}
		round.Result, round.Err = t.apply(ctx, f.Revision, false)
	}
	t.refused = nil
	if round.Result == nil {
		t.refused = &fetched{Revision: Revision{ID: f.ID}, err: round.Err}
	}
	round.Duration = f.took + time.Since(start)
	return t.finish(ctx, round)
}

// repair is a round on the current revision.
func (t *term) repair(ctx context.Context) Round {
	defer t.busy()()
	start := time.Now()
	round := Round{Revision: t.current.ID, Repair: true}
	round.Result, round.Err = t.apply(ctx, t.current, true)
	round.Duration = time.Since(start)
	return t.finish(ctx, round)
}

func (t *term) busy() (done func()) {
	// The hooks for a failure get the timeout again, and so does a rollback with its own.
	t.deadline.Store(time.Now().Add(4*t.opts.Timeout + 3*reportTimeout).UnixNano())
	return func() { t.deadline.Store(0) }
}

// recall takes up where the last leader, or the last run, left off.
func (t *term) recall(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	set, err := apply.ReadSet(ctx, t.client, t.opts.Namespace, t.opts.Set)
	if err != nil && !errors.Is(err, apply.ErrNoSet) {
		return err
	}
	t.stored = StatusOf(set)
	if t.complete, t.recalled = t.stored.Revision, true; t.stored.Hold != nil {
		t.hold, t.heldFrom = t.stored.Hold, t.stored.Attempted
	}
	return nil
}

func (t *term) apply(ctx context.Context, revision Revision, repair bool) (*apply.Result, error) {
	known := revision.ID == t.current.ID
	applied := revision.ID == t.complete || t.hold != nil && revision.ID == t.heldFrom
	suspects, paused := t.ledger.begin(known, time.Now())
	due := t.ledger.dueForVerifying(time.Now())
	waits := t.opts.Wait || t.opts.RollbackOnFailure
	wait := waits && !repair && (!applied || !known)
	opts := apply.Options{
		// A repair does not wait, so it must not prune for a revision that has not been ready yet.
		Set: t.opts.Set, Namespace: t.opts.Namespace, Prune: !waits || wait || applied, Force: apply.ForceMembers,
		FieldManager: t.opts.FieldManager, Timeout: t.opts.Timeout, Progress: t.opts.Progress,
		AllowEmpty: t.opts.AllowEmpty, AllowDataLoss: t.opts.AllowDataLoss, Wait: wait,
		TakeOver:  slices.DeleteFunc(slices.Clone(t.opts.TakeOver), func(manager string) bool { return manager == t.opts.FieldManager }),
		WaitIfNew: waits, Status: cel.Annotations, Hooks: t.opts.Hooks, HookLog: t.opts.HookLog,
		Source: apply.Source{Path: t.source.String(), Commit: revision.ID}, History: t.opts.History,
		RollbackOnFailure: t.opts.RollbackOnFailure, KeepHold: true, Repair: repair,
		VerifyIf:   func(id apply.ID, _ metav1.Object) bool { return suspects[id] != nil || due[id] },
		RecreateIf: func(*unstructured.Unstructured) apply.Recreate { return t.opts.Recreate },
	}
	if opts.HookLog == nil && t.opts.Logger != nil {
		opts.HookLog = func(hook apply.ID, container, line string) {
			t.log.Info("hook output", "object", hook.String(), "container", container, "line", line)
		}
	}
	// Only this option runs a failed Job again, which must not happen in every round.
	if !known {
		opts.Recreate = t.opts.Recreate
	}
	if t.opts.ForceConflicts || len(opts.TakeOver) < len(t.opts.TakeOver) {
		opts.Force = apply.ForceAlways
	}
	opts.Ignore = func(id apply.ID, object metav1.Object) bool {
		if neverWritten, neverPruned := marked.IgnoredBySync(object); neverWritten || neverPruned && !t.holds(revision, id) {
			return true
		}
		// Only what is on the server has a UID, so a missing object is still created.
		recreatedAlready := object.GetUID() != "" && object.GetAnnotations()["thole.dev/recreate"] == "always" &&
			(applied || known && t.ledger.settled(id))
		return paused[id] || recreatedAlready
	}
	if err := revision.release.configure(ctx, t.client, &opts); err != nil {
		return nil, err
	}
	// If all goes well, the run stores the status along with its own record.
	if !repair && !applied && len(paused) == 0 {
		t.hoped = Status{Source: t.source.String(), Revision: revision.ID}.encode()
		opts.SetStatus = t.hoped
	}
	result, err := t.run(ctx, revision.Objects, opts)
	last := result
	if result != nil {
		last, t.current = cmp.Or(result.RolledBack, result), revision
		t.hold, t.heldFrom = last.Hold, revision.ID
	}
	t.ledger.end(last, suspects, known, time.Now())
	if t.hold != nil {
		t.complete = t.hold.Commit
	} else if err == nil && (!repair || !waits) {
		t.complete = revision.ID
	}
	return result, err
}

// holds reports whether the revision has the object.
func (t *term) holds(revision Revision, id apply.ID) bool {
	for _, o := range revision.Objects {
		if o.GetName() == id.Name && o.GroupVersionKind().GroupKind() == id.GroupKind() {
			if namespace := o.GetNamespace(); id.Namespace == "" || id.Namespace == namespace || namespace == "" && id.Namespace == t.opts.Namespace {
				return true
			}
		}
	}
	return false
}

// Ignore returns an [apply.Options.Ignore] for one run, such as a rollback, that heeds the marks as a sync does.
func Ignore() func(apply.ID, metav1.Object) bool {
	var inInput sync.Map
	return func(id apply.ID, object metav1.Object) bool {
		if object.GetUID() == "" { // An object of the input is asked about as the input has it, before it is as the server has it.
			inInput.Store(id, true)
		}
		_, wanted := inInput.Load(id)
		neverWritten, neverPruned := marked.IgnoredBySync(object)
		return neverWritten || neverPruned && !wanted
	}
}
