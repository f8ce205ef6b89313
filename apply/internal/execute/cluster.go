package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// ErrGone means that the object was deleted to be recreated, and its replacement was then refused.
var ErrGone = errors.New("the object is gone: it was deleted, and its replacement was not created")

// cluster is the target of a real run.
type cluster struct {
	*Executor
	writer api.Writer
}

func (c cluster) dryRun() target { return serverDryRun{clientDryRun{c.Executor}, c.writer.Dry()} }

func (cluster) overlooks(*task, error) bool { return false }

func (cluster) explain(_ *plan.Write, failure plan.Outcome) plan.Outcome { return failure }

func (cluster) outcome(w *plan.Write, after *object.Stored) plan.Outcome {
	outcome := w.Outcome(after)
	outcome.Stored = after.Compact()
	return outcome
}

// read gives an object that is being deleted time to go, since a write to it would go with it.
func (c cluster) read(ctx context.Context, t *task) (*object.Stored, error) {
	live, err := c.API.Get(ctx, t.Address)
	if err != nil || live == nil || live.Meta.DeletionTimestamp == nil {
		return live, err
	}
	// Other kinds may be held by a finalizer that the manifest is about to remove.
	patient := ctx
	if !t.Is(builtin.Namespace, builtin.CRD, builtin.Pod) {
		var cancel func()
		patient, cancel = context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
	}
	switch err := c.awaitGone(patient, t.Address, live.UID()); {
	case err == nil:
		t.replaced.Store(true)
		return c.read(ctx, t)
	case ctx.Err() != nil || patient.Err() == nil:
		return nil, err
	}
	return live, nil
}

func (c cluster) create(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	if !w.NoApply {
		return c.writer.Apply(ctx, t.Address, w.Body, false)
	}
	created, err := c.updater().Create(ctx, t.Address, w.Body)
	if err != nil {
		return nil, err
	}
	return c.absorb(ctx, w, created)
}

func (c cluster) updater() api.Writer {
	return api.Writer{Client: c.API, Manager: c.plan.Input.UpdateManager()}
}

func (c cluster) update(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	takesOver := w.TakesOver()
	if w.Method != plan.Apply {
		return c.overwrite(ctx, t, w)
	}
	if takesOver {
		// Nothing is taken over if the apply would be refused anyway. What is invalid now may be valid once their fields go.
		_, err := c.writer.Dry().Apply(ctx, t.Address, w.ToApply(), w.Force)
		if apierrors.IsInvalid(err) {
			_, err = c.dryRun().update(ctx, t, w)
		}
		if err != nil {
			return nil, err
		}
		// Without the digest, the object does not look done if the run dies here.
		entries := w.Seen.Owners.Rewrite(t.Kind.APIVersion(), w.Seen.Owners.Mine().Minus(fields.Leaf("metadata", "annotations", c.plan.Input.DigestKey)))
		live, err := c.writer.SetOwners(ctx, t.Address, w.Seen.Live.Meta.ResourceVersion, entries)
		if err != nil {
			return nil, err
		}
		w.See(live)
	}
	return c.writer.Apply(ctx, t.Address, w.ToApply(), w.Force)
}

// overwrite changes the content in one request. Those that follow only put the managed fields right.
func (c cluster) overwrite(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	after, err := c.updater().Overwrite(ctx, t.Address, w.Seen.Live.Fields(), w.WithOwners(w.Whole))
	if err == nil {
		after, err = c.absorb(ctx, w, after)
	}
	if err != nil || w.NoApply {
		return after, err
	}
	// If this fails we own less than we might, and the next run sees that.
	w.See(after)
	applied, err := c.writer.Apply(ctx, t.Address, w.ToApply(), w.Force)
	if w.DropNulls(err) {
		applied, _ = c.writer.Apply(ctx, t.Address, w.ToApply(), w.Force)
	}
	return cmp.Or(applied, after), nil
}

// absorb moves the fields that a create or an update has set into our entry for applies, all but the defaults.
func (c cluster) absorb(ctx context.Context, w *plan.Write, live *object.Stored) (*object.Stored, error) {
	at := w.Object.Address
	for range staleTries {
		owners := c.plan.Input.Owners(w.Object, live)
		if len(owners.Absorbed()) == 0 {
			return live, nil
		}
		after, err := c.writer.SetOwners(ctx, at, live.Meta.ResourceVersion, owners.Rewrite(at.Kind.APIVersion(), owners.Mine().Within(w.Body)))
		if !apierrors.IsConflict(err) {
			return after, err
		}
		if live, err = c.API.Get(ctx, at); err != nil || live == nil {
			return nil, cmp.Or(err, plan.ErrStale)
		}
	}
	return nil, plan.ErrStale
}

func (c cluster) checkCreate(ctx context.Context, t *task, w *plan.Write, old ...*object.Stored) error {
	return c.askCreate(ctx, t, w, old)
}

func (c cluster) replace(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	uid := w.Seen.Live.UID()
	gone, err := c.writer.Delete(ctx, t.Address, metav1.Preconditions{UID: &uid})
	if apierrors.IsConflict(err) {
		return nil, fmt.Errorf("%w: %w", plan.ErrStale, refusal.Bare(err))
	} else if err != nil {
		return nil, err
	}
	if t.replaced.Store(true); !gone {
		if err := c.awaitGone(ctx, t.Address, uid); err != nil {
			return nil, fmt.Errorf("it was deleted to be recreated, and must be applied again when it is gone: %w", refusal.Bare(err))
		}
	}
	// Between the delete and the create is the worst place to stop.
	ctx, cancel := WithGrace(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, controllerLag)
	defer cancel()
	w.See(nil)
	for tries := 1; ; tries++ {
		after, err := c.create(ctx, t, w)
		if err == nil {
			return after, nil
		}
		// The old object's port, address or quota may still be on its way back.
		if !refusal.WebhookDown(err) && !refusal.Says(err, "exceeded quota", "already allocated") {
			err = w.Revise(err, nil)
		} else if pause(ctx, tries) == nil {
			c.waiting(t.ID, "the old object is gone, and the new one is not accepted yet")
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrGone, refusal.Bare(err))
		}
	}
}

// WithGrace returns a context for what must not be left half done. It ends a few seconds after its parent.
func WithGrace(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(3*time.Second, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

func (c cluster) remove(ctx context.Context, guard *plan.Guard, t *task) (_ plan.Outcome, err error) {
	outcome, seen := t.Outcome, *t.Seen
	if seen.IsHook() && t.Is(builtin.Job) {
		live, err := c.API.Get(ctx, t.Address)
		if err != nil {
			return outcome, err
		}
		c.writer.Foreground = live != nil && mayHavePods(t.Address, live)
	}
	for range staleTries {
		only := metav1.Preconditions{UID: &seen.Live.Meta.UID}
		if t.Pruning { // It may have moved to another set, or been marked, since it was listed.
			only.ResourceVersion = &seen.Live.Meta.ResourceVersion
		}
		if outcome.Gone, err = c.writer.Delete(ctx, t.Address, only); err == nil && c.plan.Input.HoldsRecord(t.ID) {
			c.Lease.Abandon()
		}
		if !apierrors.IsConflict(err) {
			return outcome, err
		}
		if seen.Live, err = c.API.GetMetadata(ctx, t.Address); err != nil {
			return outcome, err
		}
		if seen.Applier = ""; t.Pruning && seen.Live != nil {
			seen.Applier = c.plan.Cluster.Record.Applier(t.ID, seen.Live.Meta, c.plan.Input.Manager)
		}
		switch {
		case seen.Live.UID() != *only.UID:
			return plan.Outcome{Action: plan.Absent, Note: "it was deleted by someone else", Gone: seen.Applier == ""}, nil
		case seen.Live.Meta.DeletionTimestamp != nil: // Older servers refuse to delete a namespace twice.
			return outcome, nil
		case t.Pruning && seen.Applier == "":
			return plan.Outcome{Action: plan.Kept, Note: "it has just left the set", Gone: true}, nil
		}
		if kept, stays := guard.Keeps(&t.Step, &seen); stays {
			return kept, nil
		}
	}
	return outcome, plan.ErrStale
}
