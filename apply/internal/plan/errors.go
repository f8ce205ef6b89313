package plan

import (
	"errors"
	"fmt"
)

// Errors that package apply documents.
var (
	ErrImmutable = errors.New("cannot be changed in place")
	ErrDataLoss  = errors.New("recreating it would lose data")
	ErrHoldsData = errors.New("it holds data")
)

// ErrStalePlan means that running a saved plan would do what was not reviewed.
var ErrStalePlan = errors.New("the plan is stale")

// ErrStale means that the object changed between a look at it and a write that relied on the look.
var ErrStale = errors.New("the object keeps changing under the write")

// Conflict is a field that another manager owns with another value.
type Conflict struct{ Manager, Field string }

// ConflictError lists the fields that kept an object from being applied.
type ConflictError struct {
	Conflicts []Conflict
	Cause     error
}

func (e *ConflictError) Error() string { return fmt.Sprint("conflicts: ", e.Conflicts) }
func (e *ConflictError) Unwrap() error { return e.Cause }

// OwnerError says that an object belongs to another set or tool.
type OwnerError struct {
	// By is, for instance, `Helm release "shop/web"`.
	By string
	// Managers are those to take over. There are none for one of thole's own sets, from which force moves the object.
	Managers []string
}

func (e *OwnerError) Error() string { return "belongs to " + e.By }

// immutableError leaves out the server's message, which can quote a whole pod template.
type immutableError struct {
	fields string
	cause  error
}

func (e *immutableError) Error() string {
	return e.fields + " is immutable, so the object " + ErrImmutable.Error()
}

func (e *immutableError) Is(target error) bool { return target == ErrImmutable }
func (e *immutableError) Unwrap() error        { return e.cause }

// dataError says what data an object holds.
type dataError string

func (e dataError) Error() string        { return string(e) }
func (e dataError) Is(target error) bool { return target == ErrHoldsData }
