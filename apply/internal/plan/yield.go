package plan

import (
	"slices"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// yield takes out of the body what other managers are to keep.
func (w *Write) yield() {
	seen, paths := w.Seen, w.Object.Yields
	if seen.Autoscaled {
		wanted, taken := nested.At[any](w.Body, seen.Replicas...) != nil, len(seen.Owners.Holders(seen.Replicas...)) > 0
		switch {
		case wanted: // The autoscaler has taken them, or may at any moment.
			paths = append(slices.Clip(paths), fields.PathOf(seen.Replicas...))
		// The server would reset replicas that the manifest has dropped and nobody else holds yet.
		case !taken && seen.Owners.Mine().Field(seen.Replicas...) != nil:
			w.keepReplicas()
		}
	}
	if len(paths) > 0 {
		w.Body, w.Pinned = fields.Yield(w.Body, paths, seen.Owners.Mine(), seen.Owners.Theirs(), seen.Live.Fields()), true
	}
	if len(w.Object.YieldsTo) > 0 {
		w.yieldAll()
	}
}

// yieldAll takes out of the body all that the managers to which the object is yielded hold.
func (w *Write) yieldAll() {
	var theirs fields.Tree
	for entry, tree := range w.Seen.Owners.Others {
		if slices.Contains(w.Object.YieldsTo, entry.Manager) {
			theirs = theirs.Union(tree)
		}
	}
	var paths []fields.Path
	for key := range w.Body {
		paths = append(paths, fields.PathOf(key))
	}
	w.Body, w.Pinned = fields.Yield(w.Body, paths, w.Seen.Owners.Mine(), theirs, w.Seen.Live.Fields()), true
}

func (w *Write) keepReplicas() {
	if size := nested.At[any](w.Seen.Live.Fields(), w.Seen.Replicas...); size != nil {
		w.Body, w.Pinned = fields.At(w.Seen.Replicas...).With(w.Body, size), true
	}
}
