package apply

import (
	"errors"

	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
)

// Errors to test for with [errors.Is]. The server's own errors answer
// apierrors.IsInvalid and its like.
var (
	// ErrEmpty means that the input, or a part of it that pruning relies on, has no objects and AllowEmpty is not set.
	ErrEmpty = errors.New("the input holds no objects")
	// ErrDuplicate means that the input holds an object twice.
	ErrDuplicate = input.ErrDuplicate
	// ErrCycle means that objects depend on each other.
	ErrCycle = input.ErrCycle
	// ErrOtherNamespace means that an object names another namespace than [Options.Namespace].
	ErrOtherNamespace = input.ErrOtherNamespace
	// ErrImmutable means that the change can be made only by recreating the object.
	ErrImmutable = plan.ErrImmutable
	// ErrDataLoss means that recreating the object would delete data.
	ErrDataLoss = plan.ErrDataLoss
	// ErrHoldsData comes with ErrDataLoss where [Options.AllowDataLoss] would let the run go ahead.
	ErrHoldsData = plan.ErrHoldsData
	// ErrGone means that the object was deleted to be recreated, and its
	// replacement was then refused.
	ErrGone = execute.ErrGone
	// ErrLeaseLost means that the run stopped because another has taken its set.
	ErrLeaseLost = set.ErrLeaseLost
	// ErrNoSet means that the set has no record.
	ErrNoSet = errors.New("no such set")
)

type (
	// ObjectError is a failure of one object, with its ID, its Source and the cause, Err. A run's error joins one for each.
	ObjectError = object.Error

	// ConflictError lists in Conflicts the fields that kept an object from being applied.
	ConflictError = plan.ConflictError

	// Conflict is a Field that another Manager owns with another value. The annotation thole.dev/yield accepts the field's path.
	Conflict = plan.Conflict

	// ClaimedError says that an object belongs to another set or tool. By is, for instance, `Helm release "shop/web"`. Managers
	// are those to name in [Options.TakeOver]. There are none for one of thole's own sets, from which [ForceAlways] moves the object.
	ClaimedError = plan.OwnerError

	// NotReadyError gives the State and the Reason of an object that did not become ready.
	// For a final failure it answers status.ErrFailed.
	NotReadyError = execute.NotReadyError
)
