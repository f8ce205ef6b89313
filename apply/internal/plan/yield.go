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
}

func (w *Write) keepReplicas() {
	if size := nested.At[any](w.Seen.Live.Fields(), w.Seen.Replicas...); size != nil {
		w.Body, w.Pinned = fields.At(w.Seen.Replicas...).With(w.Body, size), true
	}
}
