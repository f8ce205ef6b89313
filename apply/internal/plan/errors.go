package plan

import (
	"errors"
	"fmt"
	"strings"
)

// Errors that package apply documents.
var (
	ErrImmutable = errors.New("cannot be changed in place")
	ErrDataLoss  = errors.New("recreating it would lose data")
	ErrHoldsData = errors.New("it holds data")
)

// ErrStale means that the object changed between a look at it and a write that relied on the look.
var ErrStale = errors.New("the object keeps changing under the write")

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
