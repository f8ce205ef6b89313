package plan

import (
	"math"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/refusal"
)

// overwrite turns the write into an Overwrite. The server then looks for no conflicts, so they are found here.
func (w *Write) overwrite() error {
	owners := w.Seen.Owners
	w.Method, w.Whole = Overwrite, w.Merged(true)
	var conflicts []Conflict
	known := owners.Mine().Union(owners.Theirs())
	for entry, tree := range owners.Others {
		for _, field := range tree.Changed(w.Seen.Live.Fields(), w.Whole, known, "") {
			conflicts = append(conflicts, Conflict{Manager: entry.Manager, Field: field})
		}
	}
	if w.Force {
		return nil
	}
	return w.conflictError(conflicts, apierrors.NewApplyConflict(nil, "other managers own fields of the manifest"))
}

// WithOwners gives an object that is to overwrite the live one the managed fields that go with it: ours
// after any take-over, and all in the version that is written, since older ones may be gone or lack fields.
func (w *Write) WithOwners(whole map[string]any) map[string]any {
	version := w.Object.Kind.APIVersion()
	entries := w.Seen.Owners.Rewrite(version, w.Seen.Owners.Mine())
	for i := range entries {
		if w.Object.Custom() && outdatedOwners(w.Refusal) {
			entries[i].APIVersion = version
		}
	}
	return fields.At("metadata", "managedFields").With(whole, entries)
}

// Leftovers returns what the merged object has beyond the manifest, and may lose: defaults, which
// nobody owns, and under force the fields of other managers. The first group is empty, since the fault may be
// in the server's merge alone. Each later one adds what is a step further from the server's complaints.
func (w *Write) Leftovers(merged map[string]any) (groups [][]fields.Location) {
	theirs := w.Seen.Owners.Theirs()
	extras := slices.DeleteFunc(w.Seen.Owners.Mine().Union(theirs).Extras(merged, w.Manifest, nil), func(l fields.Location) bool {
		return l[0].Key == "metadata" || l[0].Key == "status" || (!w.Force || w.yields(merged, l)) && theirs.At(merged, l) != nil
	})
	distances := make([]int, len(extras))
	for i, extra := range extras {
		distances[i] = math.MaxInt
		for _, cause := range refusal.Causes(w.Refusal) {
			// A policy names no field, and is not to be got round.
			if cause.Field != "" && !strings.HasPrefix(cause.Field, "metadata") {
				distances[i] = min(distances[i], distance(merged, cause.Field, extra))
			}
		}
	}
	groups = append(groups, nil)
	for _, reach := range sets.List(sets.New(distances...).Delete(math.MaxInt)) {
		var group []fields.Location
		for i, extra := range extras {
			if distances[i] <= reach {
				group = append(group, extra)
			}
		}
		groups = append(groups, group)
	}
	return groups
}

// yields reports whether the place is, has or is within a field that others are to keep.
func (w *Write) yields(merged map[string]any, l fields.Location) bool {
	return slices.ContainsFunc(w.Object.Yields, func(path fields.Path) bool {
		return slices.ContainsFunc(path.Find(merged), func(yielded fields.Location) bool {
			return sharedSteps(yielded, l) == min(len(yielded), len(l))
		})
	})
}

// distance counts the steps up from the field of a complaint to a value that has the place in it.
func distance(object map[string]any, field string, place fields.Location) int {
	path, _ := fields.ParsePath(field) // The root has no path.
	for missing := range path {
		if found := path[:len(path)-missing].Find(object); len(found) > 0 {
			return missing + len(found[0]) - sharedSteps(found[0], place)
		}
	}
	return len(path)
}

func sharedSteps(a, b fields.Location) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// Clear ends a Repair with the object that is valid without the leftovers.
func (w *Write) Clear(whole map[string]any, leftovers []fields.Location) {
	w.Whole = whole
	for _, l := range leftovers {
		w.Note("cleared %s, which stood in the way", l)
	}
}
