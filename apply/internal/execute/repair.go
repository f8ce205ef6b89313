package execute

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/refusal"
)

// mostLeftovers bounds the dry runs that are spent on one object.
const mostLeftovers = 64

// repair gets past leftovers that make the merged object invalid, such as the default rollingUpdate of a Deployment
// that now says Recreate. By dry runs, it removes ever more of them until the server is content, and then puts back
// each that does no harm. If all that is left is a change to an immutable field, that refusal is returned.
func (x *Executor) repair(ctx context.Context, w *plan.Write) error {
	merged := w.Merged(true)
	// try returns an error unless the object is valid, or would be as a new one.
	try := func(removed []fields.Location) (whole map[string]any, valid bool, err error) {
		whole = merged
		for _, l := range slices.Backward(removed) {
			whole = l.Delete(whole)
		}
		_, err = x.dryWriter().Overwrite(ctx, w.Object.Address, w.Seen.Live.Fields(), w.WithOwners(whole))
		return whole, err == nil || refusal.Immutable(err, w.Object.ID.GroupKind(), x.observer.Schema(ctx, w.Object)), err
	}
	for _, removed := range w.Leftovers(merged) {
		whole, valid, err := try(removed)
		if !valid && !apierrors.IsInvalid(err) {
			return err
		}
		if !valid || len(removed) > mostLeftovers {
			continue
		}
		for i := len(removed) - 1; i >= 0 && len(removed) > 1; i-- {
			fewer := slices.Concat(removed[:i], removed[i+1:])
			switch next, valid, nextErr := try(fewer); {
			case valid && (nextErr == nil || err != nil):
				removed, whole, err = fewer, next, nextErr
			case !apierrors.IsInvalid(nextErr):
				return nextErr
			}
		}
		// Of what belongs to another manager, a part may be enough.
		for i, tries := 0, 0; err == nil && w.Force && i < len(removed); i++ {
			for parts := removed[i].Children(merged); len(parts) > 0 && tries < mostLeftovers; tries++ {
				less := slices.Concat(removed[:i], parts[:1], removed[i+1:])
				next, _, nextErr := try(less)
				if parts = parts[1:]; nextErr == nil {
					removed, whole, parts = less, next, less[i].Children(merged)
				} else if apierrors.IsConflict(nextErr) || refusal.Fatal(nextErr) {
					return nextErr
				}
			}
		}
		if err == nil {
			w.Clear(whole, removed)
		}
		return err
	}
	return w.Refusal
}
