package apply

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
)

// repairTries bounds the dry runs spent on an object that may simply be invalid.
const repairTries = 12

// repair gets past defaults that forbid a change, such as the rollingUpdate of
// a Deployment that now says Recreate. Nobody owns them, so no apply removes them.
//
// It looks for fields near each complaint whose removal ends the complaint, by
// dry runs. Then it makes them ours, and the apply removes them with the change.
func (w *write) repair(ctx context.Context, refusal error) (*stored, error) {
	object := w.merged()
	known := w.owners.Mine().Union(w.owners.Theirs())
	_, causes := refusalOf(refusal)
	var seize fields.Tree
	var cleared []string
	suspects := w.suspects(object, causes)
	for _, l := range suspects[:min(len(suspects), repairTries)] {
		leaf := known.LeafAt(object, l)
		if _, present := l.Get(object); !present || leaf == nil {
			continue
		}
		after, err := w.tryWhole(ctx, l.Without(object))
		_, left := refusalOf(err)
		if err != nil && !apierrors.IsInvalid(err) {
			if errors.Is(err, errStale) || ctx.Err() != nil {
				return nil, err
			}
			break
		}
		if len(left) >= len(causes) || slices.ContainsFunc(left, func(c metav1.StatusCause) bool { return !complainsOf(causes, c.Field) }) {
			continue
		}
		object, causes, seize, cleared = l.Without(object), left, seize.Union(leaf), append(cleared, l[len(l)-1].Key)
		if err != nil {
			// What is left may be immutable, and the caller's to decide.
			refusal = err
			continue
		}
		w.note("cleared the default %s", strings.Join(cleared, ", "))
		if w.dry {
			return after, nil
		}
		if err := w.reassign(ctx, seize); err != nil {
			return nil, err
		}
		return w.send(ctx, false)
	}
	return nil, refusal
}

func complainsOf(causes []metav1.StatusCause, field string) bool {
	return slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Field == field })
}

// suspects lists the fields that the manifest does not have and nobody else
// insists on: first those complained of, then their children and siblings.
func (w *write) suspects(object map[string]any, causes []metav1.StatusCause) []fields.Location {
	var named, near []fields.Location
	for _, cause := range causes {
		path, err := fields.ParsePath(cause.Field)
		if err != nil {
			continue
		}
		for _, l := range path.Find(object) {
			if l[0].Key == "metadata" || l[0].Key == "status" {
				continue
			}
			named = append(named, l)
			// What is wrong with a value itself, no other field's removal mends.
			if cause.Type != metav1.CauseTypeForbidden && cause.Type != metav1.CauseTypeFieldValueInvalid {
				continue
			}
			near = append(near, children(object, l)...)
			if cause.Type == metav1.CauseTypeForbidden && len(l) > 1 {
				near = append(near, children(object, l[:len(l)-1])...)
			}
		}
	}
	theirs := w.owners.Theirs()
	return slices.DeleteFunc(append(named, near...), func(l fields.Location) bool {
		return l[len(l)-1].Index >= 0 || w.owners.Mine().Union(theirs).Contains(w.body, object, l) || !w.forced() && theirs.At(object, l) != nil
	})
}

func children(object map[string]any, l fields.Location) []fields.Location {
	value, _ := l.Get(object)
	m, _ := value.(map[string]any)
	var found []fields.Location
	for _, key := range slices.Sorted(maps.Keys(m)) {
		found = append(found, l.Key(key))
	}
	return found
}
