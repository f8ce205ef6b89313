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
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// clientDryRun is the target that only reads, and works out here what a write would store.
type clientDryRun struct{ *Executor }

func (d clientDryRun) dryRun() target { return d }

func (d clientDryRun) read(ctx context.Context, t *task) (*object.Stored, error) {
	return d.API.Get(ctx, object.Address{ID: t.ID, Kind: *cmp.Or(t.Object.Served, &t.Kind)})
}

func (clientDryRun) create(_ context.Context, _ *task, w *plan.Write) (*object.Stored, error) {
	return object.Computed(w.Body), nil
}

func (clientDryRun) update(_ context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	// All that is in doubt is what looks like defaults, which cannot be told from here.
	if t.Do == plan.DoVerify && t.Action == plan.Unchanged {
		return object.Computed(w.Before.Fields()), nil
	}
	w.TakesOver()
	return object.Computed(w.Merged(false)), nil
}

func (clientDryRun) checkCreate(context.Context, *task, *plan.Write, ...*object.Stored) error {
	return nil
}

func (clientDryRun) replace(_ context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	t.replaced.Store(true)
	return object.Computed(w.Body), nil
}

func (d clientDryRun) remove(ctx context.Context, _ *plan.Guard, t *task) (plan.Outcome, error) {
	live, err := d.API.Get(ctx, t.Address)
	if err != nil {
		err = fmt.Errorf("reading what would be deleted: %w", refusal.Bare(err))
	}
	return plan.Outcome{Action: t.Action, Gone: true, Before: live.Fields()}, err
}

func (clientDryRun) awaitServed(context.Context, *task) error                        { return nil }
func (clientDryRun) awaitReady(context.Context, *task, input.Need, func()) error     { return nil }
func (clientDryRun) awaitAll(context.Context, []*task) error                         { return nil }
func (clientDryRun) temporary(context.Context, *task, error) (string, time.Duration) { return "", 0 }
func (clientDryRun) overlooks(*task, error) bool                                     { return false }

func (clientDryRun) outcome(w *plan.Write, after *object.Stored) plan.Outcome {
	outcome := w.Outcome(after)
	if outcome.Local = after.JSON == nil; outcome.Action != plan.Unchanged {
		outcome.Before, outcome.After = w.Before.Fields(), after.Fields()
	}
	return outcome
}

// explain shows the change that a conflict or an immutable field stands in the way of.
func (clientDryRun) explain(w *plan.Write, failure plan.Outcome) plan.Outcome {
	if _, conflict := errors.AsType[*plan.ConflictError](failure.Err); conflict || errors.Is(failure.Err, plan.ErrImmutable) {
		failure.Local, failure.Before, failure.After = true, w.Before.Fields(), w.Merged(false)
	}
	return failure
}

// serverDryRun is the target that asks the server wherever the server can tell.
type serverDryRun struct {
	clientDryRun
	writer api.Writer
}

func (d serverDryRun) dryRun() target { return d }

func (d serverDryRun) create(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	switch {
	case d.awaitsContainer(t):
		return d.clientDryRun.create(ctx, t, w)
	case w.NoApply:
		return d.writer.Create(ctx, t.Address, w.Body)
	}
	return d.writer.Apply(ctx, t.Address, w.Body, false)
}

func (d serverDryRun) update(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	if d.awaitsContainer(t) {
		return d.clientDryRun.update(ctx, t, w)
	}
	whole, takesOver := w.Whole, w.TakesOver()
	if w.Method == plan.Apply {
		after, err := d.writer.Apply(ctx, t.Address, w.ToApply(), w.Force)
		if !takesOver || err != nil && !apierrors.IsInvalid(err) {
			return after, err
		}
		whole = w.Merged(true)
	}
	// The server fills in the defaults of what was merged here, and validates it.
	after, err := d.writer.Overwrite(ctx, t.Address, w.Seen.Live.Fields(), w.WithOwners(whole))
	return object.Computed(after.Fields()), err
}

// awaitsContainer reports that the server cannot judge the object yet: its
// namespace is still to be created, or its CRD to be created or to get the version.
func (d serverDryRun) awaitsContainer(t *task) bool {
	containers, served := t.Containers(), t.Object.Served
	namespace, crd := d.did(containers[0]), d.did(containers[1])
	return namespace.Modifies() && namespace != plan.Updated ||
		crd.Modifies() && (crd != plan.Updated || served == nil || served.Version != t.Kind.Version)
}

func (d serverDryRun) overlooks(t *task, err error) bool {
	outdatedSchema := d.did(t.Containers()[1]).Modifies() && !errors.Is(err, plan.ErrImmutable) &&
		(apierrors.IsInvalid(err) || refusal.Says(err, "not declared in schema", "unknown field", "typed patch object"))
	return outdatedSchema || d.missesNewObject(t, err) || len(t.Displaces) > 0 && refusal.Says(err, "already allocated")
}

func (d serverDryRun) checkCreate(ctx context.Context, t *task, w *plan.Write, old ...*object.Stored) error {
	if err := d.askCreate(ctx, t, w, old); !d.missesNewObject(t, err) {
		return err
	}
	return nil
}

// replace has the server fill in the defaults, so that a diff does not show them all as removed.
func (d serverDryRun) replace(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	plain, err := d.clientDryRun.replace(ctx, t, w)
	filled, _ := d.preview(ctx, w) // A quota may leave no room for it.
	return cmp.Or(filled, plain), err
}

func (d serverDryRun) remove(ctx context.Context, guard *plan.Guard, t *task) (plan.Outcome, error) {
	_, err := d.writer.Delete(ctx, t.Address, metav1.Preconditions{UID: &t.Seen.Live.Meta.UID})
	// The run deletes admission rules first, so their refusals tell nothing.
	if refusal.Says(err, "webhook", "AdmissionPolicy") {
		for id := range guard.Leaving {
			if builtin.StageOf(id.GroupKind()) == builtin.StageAdmission {
				err = nil
			}
		}
	}
	if err != nil && !apierrors.IsConflict(err) {
		return plan.Outcome{}, err
	}
	return d.clientDryRun.remove(ctx, guard, t)
}
