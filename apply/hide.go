package apply

import (
	"errors"
	"slices"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/internal/wire/decrypted"
)

// errorOf returns a step's error, without the decrypted values that it may quote.
func errorOf(s *plan.Step) error {
	err := exported(object.Fail(s.ID, s.Source, s.Err))
	fault, failed := errors.AsType[*ObjectError](err)
	if !failed || s.Object == nil {
		return err
	}
	search := decrypted.NewSearch(slices.Concat(decrypted.Values(s.Object.Manifest), decrypted.Values(s.Live().Fields())))
	if notReady, ok := fault.Err.(*NotReadyError); ok { //nolint:errorlint // A wrapped one has more to say.
		fault.Err = &NotReadyError{State: notReady.State, Reason: search.Hide(notReady.Reason), Hook: notReady.Hook}
	} else if text := search.Hide(fault.Err.Error()); text != fault.Err.Error() {
		fault.Err = &hiddenError{text, fault.Err}
	}
	return err
}

// hiddenError says what its cause says, without the decrypted values.
type hiddenError struct {
	text  string
	cause error
}

func (e *hiddenError) Error() string { return e.text }
func (e *hiddenError) Unwrap() error { return e.cause }
