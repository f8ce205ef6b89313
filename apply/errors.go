package apply

import (
	"errors"
	"fmt"
	"strings"

	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/planfile"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status"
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
	// ErrNoRevision means that the set does not have the revision, or none to go back to.
	ErrNoRevision = errors.New("no such revision")
	// ErrNotStored means that a revision is known, and its objects cannot be had.
	ErrNotStored = history.ErrNotStored
	// ErrDeleteHooks means that a set has hooks for its deletion, which cannot be read from its history.
	ErrDeleteHooks = errors.New("the set has delete hooks, which cannot be read")
	// ErrRolledBack comes with a run's failure once [Options.RollbackOnFailure] has undone it.
	ErrRolledBack = errors.New("rolled back")
	// ErrStalePlan means that running a saved plan would do what was not reviewed.
	ErrStalePlan = plan.ErrStalePlan
	// ErrPassphrase means that a saved plan needs a passphrase, and has got none or the wrong one.
	ErrPassphrase = planfile.ErrPassphrase
)

// ObjectError is a failure of one object. A run's error joins one for each.
type ObjectError struct {
	ID     ID
	Source manifest.Source
	Err    error
}

func (e *ObjectError) Error() string {
	return (&object.Error{ID: object.ID(e.ID), Source: e.Source, Err: e.Err}).Error()
}
func (e *ObjectError) Unwrap() error { return e.Err }

// Conflict is a field that another manager owns with another value.
type Conflict struct {
	Manager string `json:"manager"`
	// Field is a path that the annotation thole.dev/yield accepts.
	Field string `json:"field"`
}

// ConflictError lists the fields that kept an object from being applied.
type ConflictError struct {
	Conflicts []Conflict
	cause     error
}

func (e *ConflictError) Error() string {
	parts := make([]string, len(e.Conflicts))
	for i, c := range e.Conflicts {
		parts[i] = fmt.Sprintf("%s is owned by %q", c.Field, c.Manager)
	}
	return "conflict: " + strings.Join(parts, ", ")
}

func (e *ConflictError) Unwrap() error { return e.cause }

// ClaimedError says that an object belongs to another set or tool.
type ClaimedError struct {
	// By is, for instance, `Helm release "shop/web"`.
	By string
	// Managers are those to name in [Options.TakeOver]. There are none for one
	// of thole's own sets, from which [ForceAlways] moves the object.
	Managers []string
}

func (e *ClaimedError) Error() string { return (*plan.OwnerError)(e).Error() }

// NotReadyError says why an object did not become ready.
type NotReadyError struct {
	State  status.State
	Reason string
	// Hook is the event, if the object is a hook.
	Hook string
}

func (e *NotReadyError) Error() string { return (*execute.NotReadyError)(e).Error() }

// Is answers [status.ErrFailed] for a final failure.
func (e *NotReadyError) Is(target error) bool { return (*execute.NotReadyError)(e).Is(target) }

// exported turns the errors of the steps into the types above.
func exported(err error) error {
	switch err := err.(type) { //nolint:errorlint // The steps return these unwrapped.
	case *object.Error:
		return &ObjectError{ID: ID(err.ID), Source: err.Source, Err: exported(err.Err)}
	case *plan.OwnerError:
		return (*ClaimedError)(err)
	case *execute.NotReadyError:
		return (*NotReadyError)(err)
	case *plan.ConflictError:
		conflict := &ConflictError{cause: err.Cause}
		for _, c := range err.Conflicts {
			conflict.Conflicts = append(conflict.Conflicts, Conflict(c))
		}
		return conflict
	case input.Faults:
		faults := make([]error, len(err))
		for i, fault := range err {
			faults[i] = exported(fault)
		}
		return errors.Join(faults...)
	}
	return err
}
