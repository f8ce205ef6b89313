package apply

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
)

func (w *write) forced() bool {
	r := w.run
	if r.opts.Force != ForceMembers || r.set == nil {
		return r.opts.Force == ForceAlways
	}
	label := w.meta.Labels[record.MemberLabel]
	return label == r.setID || label == "" && w.meta.Annotations[record.MemberAnnotation] == r.set.String()
}

// send applies the body to an object that exists.
func (w *write) send(ctx context.Context, dry bool) (*stored, error) {
	// Force must not hit a field that changed hands since we looked.
	pinned := fields.At("metadata", "resourceVersion").With(w.body, w.meta.ResourceVersion)
	body, force := w.body, w.forced()
	if force && w.pinned {
		body = pinned
	}
	after, err := w.run.api.apply(ctx, w.item.address, body, force, dry)
	if conflicts, some := w.conflictsIn(err); some && len(conflicts) == 0 {
		after, err = w.run.api.apply(ctx, w.item.address, pinned, true, dry)
	} else if some && !w.overtaken(ctx) {
		return nil, &ConflictError{Conflicts: conflicts, cause: bare(err)}
	}
	return after, w.staleIfConflict(err)
}

// overtaken reports that a yielded field may have found its owner since we looked.
func (w *write) overtaken(ctx context.Context) bool {
	if !w.pinned {
		return false
	}
	now, err := w.run.api.getMetadata(ctx, w.item.address)
	return err == nil && now != nil && now.ResourceVersion != w.meta.ResourceVersion
}

func (w *write) staleIfConflict(err error) error {
	if apierrors.IsConflict(err) {
		return fmt.Errorf("%w: %w", errStale, w.scrub(bare(err)))
	}
	return err
}

// conflictsIn returns the conflicts that are the user's to settle, and whether
// there were any at all. Those over our own marks are not, nor those with a
// manager that is being taken over.
func (w *write) conflictsIn(err error) (conflicts []Conflict, some bool) {
	_, causes := refusalOf(err)
	for _, cause := range causes {
		if cause.Type != metav1.CauseTypeFieldManagerConflict {
			continue
		}
		some = true
		rest := strings.TrimPrefix(cause.Message, "conflict with ")
		quoted, _ := strconv.QuotedPrefix(rest)
		manager, unquoted := strconv.Unquote(quoted)
		if unquoted != nil {
			manager = rest
		}
		field := strings.TrimPrefix(cause.Field, ".")
		switch field {
		case "metadata.annotations." + w.run.digestKey, "metadata.annotations." + record.MemberAnnotation, "metadata.labels." + record.MemberLabel:
			continue
		}
		if !slices.Contains(w.owners.Absorbed(), manager) || strings.Contains(rest[len(quoted):], "with subresource") {
			conflicts = append(conflicts, Conflict{Manager: manager, Field: field})
		}
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int { return strings.Compare(a.Field+" "+a.Manager, b.Field+" "+b.Manager) })
	return slices.Compact(conflicts), some
}
