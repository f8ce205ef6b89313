package apply

import (
	"errors"
	"fmt"
	"strings"

	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/manifest"
)

// Errors to test for with [errors.Is]. The server's own errors answer
// apierrors.IsInvalid and its like.
var (
	// ErrEmpty means that the input has no objects and AllowEmpty is not set.
	ErrEmpty = errors.New("the input holds no objects")
	// ErrDuplicate means that the input holds an object twice.
	ErrDuplicate = errors.New("duplicate object")
	// ErrCycle means that objects depend on each other.
	ErrCycle = errors.New("dependency cycle")
	// ErrImmutable means that the change can be made only by recreating the object.
	ErrImmutable = errors.New("cannot be changed in place")
	// ErrDataLoss means that recreating the object would delete data.
	ErrDataLoss = errors.New("recreating it would lose data")
	// ErrGone means that the object was deleted to be recreated, and its
	// replacement was then refused.
	ErrGone = errors.New("the object is gone: it was deleted, and its replacement was not created")
	// ErrLeaseLost means that the run stopped because another may be writing its set.
	ErrLeaseLost = record.ErrLeaseLost
	// ErrNoSet means that the set has no record.
	ErrNoSet = errors.New("no such set")
)

// ObjectError is a failure of one object. A run's error joins one for each.
type ObjectError struct {
	ID     ID
	Source manifest.Source
	Err    error
}

func (e *ObjectError) Error() string {
	if source := e.Source.String(); source != "" {
		return fmt.Sprintf("%s: %s: %v", source, e.ID, e.Err)
	}
	return fmt.Sprintf("%s: %v", e.ID, e.Err)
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
	return "conflict: " + strings.Join(parts, ", ") +
		"; take the field with --force-conflicts, or leave it to its owner by naming it in the annotation thole.dev/yield"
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

func (e *ClaimedError) Error() string {
	if len(e.Managers) == 0 {
		return "belongs to " + e.By + "; --force-conflicts moves it to this set"
	}
	return "belongs to " + e.By + "; take it with --take-over " + strings.Join(e.Managers, " --take-over ")
}
