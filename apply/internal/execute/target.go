package execute

import (
	"context"
	"time"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
)

// target is where the steps land: in the cluster, or in a dry run. All that differs between them is here.
type target interface {
	// read returns the object that is about to be written, or nil.
	read(context.Context, *task) (*object.Stored, error)
	create(context.Context, *task, *plan.Write) (*object.Stored, error)
	update(context.Context, *task, *plan.Write) (*object.Stored, error)
	// checkCreate asks whether the body could be created if the old objects were gone, and replace does so.
	checkCreate(ctx context.Context, t *task, w *plan.Write, old ...*object.Stored) error
	replace(context.Context, *task, *plan.Write) (*object.Stored, error)
	remove(context.Context, *plan.Guard, *task) (plan.Outcome, error)

	// runHook runs a hook, and clearHook deletes what that has left.
	runHook(ctx context.Context, t *task, stepAside func()) plan.Outcome
	clearHook(context.Context, *task) error

	awaitServed(context.Context, *task) error
	awaitReady(ctx context.Context, t *task, need input.Need, stepAside func()) error
	awaitAll(context.Context, []*task) error

	// temporary says why a refusal may end by itself, and for how long to hope so.
	temporary(context.Context, *task, error) (reason string, patience time.Duration)
	// overlooks reports that a refusal comes only from earlier steps not having been carried out.
	overlooks(*task, error) bool

	// outcome and explain complete the outcome of a write that has succeeded or failed.
	outcome(w *plan.Write, after *object.Stored) plan.Outcome
	explain(*plan.Write, plan.Outcome) plan.Outcome

	// dryRun returns the target that tells what this one would do.
	dryRun() target
}
