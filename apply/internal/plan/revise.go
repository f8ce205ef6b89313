package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Revise plans the next try after the server has refused one. It returns an error if there is none to make.
// The schema is that of a custom kind.
func (w *Write) Revise(err error, schema fields.Schema) error {
	exists, invalid := w.Seen.Live != nil, apierrors.IsInvalid(err)
	w.Refusal = err
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return w.settleConflict(err)
	case w.DropNulls(err):
		if exists && w.Method == Apply && w.Seen.Owners.Mine().Empties(w.Body) {
			return w.overwrite()
		}
		return nil
	// A plain create or update takes lists that an apply does not. A recreation has been checked as a plain create.
	case !w.NoApply && refusal.Says(err, "typed patch object") && (w.Method == Recreate || refusal.Says(err, "duplicate entries for key", "associative list")):
		if w.NoApply = true; !exists {
			return nil
		}
		return w.overwrite()
	case !exists || w.Method == Recreate:
		return err
	case w.Method == Apply && w.Object.Custom() && outdatedOwners(err):
		return w.overwrite()
	case refusal.Immutable(err, w.Object.ID.GroupKind(), schema):
		return w.immutable(refusal.Fields(refusal.Causes(err)), err)
	case invalid && w.Method != Repair:
		w.Method = Repair
		return nil
	}
	return err
}

// outdatedOwners reports that the server cannot merge, because the stored object
// or its managed fields do not fit the versions and schemas that the CRD has now.
func outdatedOwners(err error) bool {
	return refusal.Of(err).Code >= 400 && !apierrors.IsInvalid(err) && !refusal.WebhookDown(err) && !refusal.Says(err, "typed patch object") &&
		refusal.Says(err, "typed live object", "invalid group/version", "not declared in schema", "failed to prune fields", "failed to convert", "failed to compare objects")
}

func (w *Write) immutable(names string, cause error) error {
	if !w.Object.RecreateOnChange {
		return &immutableError{names, refusal.Bare(cause)}
	}
	return w.Recreate(names + " cannot be changed in place")
}

// DropNulls takes the keys without a value, of which the server complains, out of the body. A create would do the same.
func (w *Write) DropNulls(err error) (dropped bool) {
	for _, cause := range refusal.Causes(err) {
		for _, l := range find(w.Body, cause.Field) {
			if value, _ := l.Get(w.Body); value == nil && l[len(l)-1].Index < 0 && w.Object.Custom() {
				w.Body, dropped = l.Delete(w.Body), true
			}
		}
	}
	return dropped
}

// find returns the places that a field of a server's complaint stands for.
func find(object map[string]any, field string) []fields.Location {
	path, err := fields.ParsePath(field)
	if err != nil {
		return nil
	}
	return path.Find(object)
}

// settleConflict forces the write if none of the conflicts is the user's to settle.
func (w *Write) settleConflict(err error) error {
	var conflicts []Conflict
	some := false
	for _, cause := range refusal.Causes(err) {
		if cause.Type != metav1.CauseTypeFieldManagerConflict || w.Seen.Live == nil || w.Force {
			continue
		}
		rest := strings.TrimPrefix(cause.Message, "conflict with ")
		quoted, _ := strconv.QuotedPrefix(rest)
		manager, _ := strconv.Unquote(quoted)
		if some = true; !slices.Contains(w.Seen.Owners.Absorbed(), manager) || strings.Contains(rest[len(quoted):], "with subresource") {
			conflicts = append(conflicts, Conflict{Manager: cmp.Or(manager, rest), Field: cause.Field})
		}
	}
	if !some {
		return fmt.Errorf("%w: %w", ErrStale, refusal.Bare(err))
	}
	if err := w.conflictError(conflicts, refusal.Bare(err)); err != nil {
		return err
	}
	w.Force, w.Pinned = true, true
	return nil
}

// conflictError leaves out the conflicts over our own marks, and returns nil if no others remain.
func (w *Write) conflictError(conflicts []Conflict, cause error) error {
	ours := []string{"metadata.annotations." + w.Input.DigestKey, "metadata.annotations." + marked.MemberAnnotation, "metadata.labels." + marked.MemberLabel}
	for i := range conflicts {
		conflicts[i].Field = strings.TrimPrefix(conflicts[i].Field, ".")
	}
	if conflicts = slices.DeleteFunc(conflicts, func(c Conflict) bool { return slices.Contains(ours, c.Field) }); len(conflicts) == 0 {
		return nil
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int {
		return cmp.Or(cmp.Compare(a.Field, b.Field), cmp.Compare(a.Manager, b.Manager))
	})
	return &ConflictError{Conflicts: slices.Compact(conflicts), Cause: cause}
}
