package cli

import (
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/status"
)

// applyAdvice returns the flag that gets past one error of a run, as the end of a sentence, or "".
func applyAdvice(err error) string {
	_, conflict := errors.AsType[*apply.ConflictError](err)
	foreign, _ := errors.AsType[*apply.ClaimedError](err)
	object, _ := errors.AsType[*apply.ObjectError](err)
	unready, _ := errors.AsType[*apply.NotReadyError](err)
	switch {
	case unready != nil && unready.Hook != "":
		return ""
	case errors.Is(err, apply.ErrPassphrase):
		return "; it is read from the variable " + planKeyVariable
	case errors.Is(err, apply.ErrDeleteHooks):
		return "; --hooks skip deletes the set without them"
	case conflict:
		return "; take the field with --force-conflicts, or leave it to its owner by naming it in the annotation thole.dev/yield"
	case foreign != nil && len(foreign.Managers) == 0:
		return "; --force-conflicts moves it to this set"
	case foreign != nil:
		return "; take it with --take-over " + strings.Join(foreign.Managers, " --take-over ")
	case errors.Is(err, apply.ErrImmutable):
		return "; --recreate, or the annotation thole.dev/recreate: on-change, deletes it and creates it anew"
	case errors.Is(err, apply.ErrHoldsData):
		return "; --allow-data-loss goes ahead"
	case errors.Is(err, apply.ErrEmpty):
		return "; if that is meant, pass --allow-empty"
	case errors.Is(err, apply.ErrOtherNamespace):
		return "; leave out -n to use each object's own"
	case errors.Is(err, status.ErrFailed) && object != nil && object.ID.Kind == "Job":
		return "; --recreate runs it again"
	case apierrors.IsNotFound(err) && strings.Contains(err.Error(), `namespaces "`):
		return "; apply creates the namespace of -n with --create-namespace"
	}
	return ""
}

// causeOf returns what went wrong with an object, without its name, and with advice.
func causeOf(c *apply.Change) string { return errors.Unwrap(c.Err).Error() + applyAdvice(c.Err) }

// noteOf returns an object's note, with advice.
func noteOf(c *apply.Change) string {
	if c.HoldsData {
		return c.Note + "; --allow-data-loss deletes it"
	}
	return c.Note
}
