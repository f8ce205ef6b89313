package execute

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// staleTries bounds the races lost to a busy controller.
const staleTries = 20

// pause waits before another try.
func pause(ctx context.Context, tries int) error {
	return conn.Sleep(ctx, min(conn.Backoff(tries), time.Second))
}

// persist writes the object, and goes on trying while the obstacle is a temporary one.
func (x *Executor) persist(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	var obstacle error
	start, look := time.Now(), t.Seen.Live != nil || t.Seen.Err != nil
	for tries := 1; ; tries++ {
		w, after, err := x.attempt(ctx, t, look)
		if err == nil {
			return x.target.outcome(w, after)
		}
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, ErrGone) && !errors.Is(err, errLingers) {
			if obstacle != nil {
				return plan.Failure(obstacle)
			}
			return plan.Skip("the run ended while it was being sent, so it may have been written")
		}
		// A yielded field may have found its owner since we looked.
		_, conflict := errors.AsType[*plan.ConflictError](err)
		stale := errors.Is(err, plan.ErrStale) && tries < staleTries || conflict && w.Pinned && tries == 1
		if reason, patience := x.target.temporary(ctx, t, err); !stale {
			if time.Since(start) >= patience {
				return x.target.explain(w, x.failure(err))
			}
			obstacle = err
			stepAside()
			x.waiting(t.ID, reason)
		}
		look = look || stale
		_ = pause(ctx, tries) // The next attempt reports the end.
	}
}

// attempt plans and makes the write. Without look it takes the object to be absent.
func (x *Executor) attempt(ctx context.Context, t *task, look bool) (w *plan.Write, after *object.Stored, err error) {
	seen := &observe.Object{Address: t.Address, Adopted: t.Seen.Adopted}
	if look {
		if seen.Live, err = x.target.read(ctx, t); err != nil {
			return nil, nil, err
		}
	}
	if x.observer.Complete(ctx, t.Object, seen); seen.Err != nil {
		return nil, nil, seen.Err
	}
	if w, err = plan.NewWrite(x.plan.Input, t.Object, seen); err == nil {
		err = x.displace(ctx, t, w)
	}
	for err == nil {
		if after, err = x.send(ctx, t, w); err == nil || w.Method == plan.Recreate {
			break
		}
		var schema fields.Schema
		if apierrors.IsInvalid(err) && seen.Live != nil {
			schema = x.observer.Schema(ctx, t.Object)
		}
		if refusal.Immutable(err, t.ID.GroupKind(), schema) && x.changedAtCreation(ctx, w) {
			return w, w.Seen.Live, nil
		}
		if err = w.Revise(err, schema); err != nil && x.target.overlooks(t, err) {
			return w, object.Computed(w.Merged(false)), nil
		}
	}
	return w, after, err
}

func (x *Executor) send(ctx context.Context, t *task, w *plan.Write) (*object.Stored, error) {
	if w.Seen.Live == nil {
		return x.target.create(ctx, t, w)
	}
	if w.Method == plan.Repair {
		if err := x.repair(ctx, w); err != nil {
			return nil, err
		}
	}
	if w.Method != plan.Recreate && w.RunsOnce() {
		after, err := x.target.dryRun().update(ctx, t, w)
		if err == nil && !object.SameContent(t.Kind, w.Before, after) {
			err = w.Recreate("it changed")
		}
		if err != nil {
			return nil, err
		}
	}
	if w.Method == plan.Recreate {
		return x.recreate(ctx, t, w)
	}
	return x.target.update(ctx, t, w)
}

// changedAtCreation reports that an immutable field differs from the manifest only because
// admission changed it when the object was created, and that a new object is not known to fare better.
func (x *Executor) changedAtCreation(ctx context.Context, w *plan.Write) bool {
	if !w.Untouched() {
		return false
	}
	fresh, err := x.preview(ctx, w)
	return err != nil || !w.HasBody(fresh)
}

// preview returns what a create would make of the body. The server is asked under another name, since this one is taken.
func (x *Executor) preview(ctx context.Context, w *plan.Write) (*object.Stored, error) {
	alias := w.Object.Address
	alias.ID.Name = "preview-" + w.Object.Digest[len(w.Object.Digest)-8:]
	filled, err := x.dryWriter().Create(ctx, alias, fields.At("metadata", "name").With(w.Body, alias.ID.Name))
	if err != nil {
		return nil, err
	}
	names := map[any]any{alias.ID.Name: w.Object.ID.Name, string(filled.UID()): string(w.Before.UID())}
	return object.Computed(fields.Copy(filled.Fields(), func(value any) any { return cmp.Or(names[value], value) })), nil
}

// dryWriter returns the writer for requests that only ask.
func (x *Executor) dryWriter() api.Writer {
	return api.Writer{Client: x.API, Manager: x.plan.Input.Manager, DryRun: true}
}
