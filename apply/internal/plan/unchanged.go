package plan

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// compare decides from what was read whether the object has to be written. It is
// unchanged only on evidence: the set has verified this very version, or it has every
// value of the manifest and our entry in its managed fields has every field. The
// digest shows that no field has been dropped from the manifest since it was applied.
func (w *Write) compare() (Operation, Outcome) {
	seen := w.Seen
	switch {
	case !w.current():
		return DoWrite, Outcome{Action: Updated}
	case seen.Verified && !w.Object.Custom():
		return DoNothing, Outcome{Action: Unchanged, Verified: true}
	}
	entry := seen.Owners.Applied()
	switch {
	case w.contains(seen.Live, w.Body, entry, seen.Verified) && entry.Holds(w.entered(w.Body)):
		return DoNothing, Outcome{Action: Unchanged, Verified: !w.Pinned}
	case w.contains(seen.Live, w.Body, entry, true):
		return DoVerify, Outcome{Action: Unchanged}
	}
	// It may have drifted. Or a webhook has changed a value, and would do so again.
	return DoVerify, Outcome{Action: Updated}
}

// vouchedFor reports whether the set's record alone shows the object to be unchanged, so that compare needs no body.
func (w *Write) vouchedFor() bool {
	return w.Seen.Verified && w.Seen.Live.JSON == nil && !w.Object.Custom() && !w.Object.RecreateAlways && w.current()
}

// current reports whether this very manifest was the last that we applied to the object, in this set, and nothing is to be taken over.
func (w *Write) current() bool {
	in, meta := w.Input, w.Seen.Live.Meta
	return meta.Annotations[in.DigestKey] == w.Object.Digest && meta.DeletionTimestamp == nil && len(w.Seen.Owners.Absorbed()) == 0 && !w.leavesSet() &&
		(in.SetOf(w.Object) == nil || meta.Labels[marked.MemberLabel] == in.SetID && meta.Annotations[marked.MemberAnnotation] == in.Set.String())
}

// Untouched reports whether the object is current and we still own all of the manifest. Then any difference is the server's doing.
func (w *Write) Untouched() bool {
	return w.Seen.Live != nil && w.current() && w.Seen.Owners.Applied().Holds(w.entered(w.Body))
}

// HasBody reports whether an object has every value of the body, going by our entry in the live one.
func (w *Write) HasBody(other *object.Stored) bool {
	return w.contains(other, w.Body, w.Seen.Owners.Applied(), true)
}

// entered returns the part of a body that the server enters into the managed fields.
func (w *Write) entered(body map[string]any) map[string]any {
	body = fields.At("metadata", "name").Delete(fields.At("metadata", "namespace").Delete(body))
	delete(body, "apiVersion")
	if delete(body, "kind"); object.HasStatus(w.Object.Kind) {
		delete(body, "status")
	}
	return body
}

// contains reports whether the live object has every value of the body. With defaults, it may have more in atomic lists.
func (w *Write) contains(live *object.Stored, body map[string]any, entry fields.Tree, defaults bool) bool {
	how := fields.Comparison{Defaults: defaults, ZeroIsAbsent: w.Object.Is(builtin.CRD, builtin.APIService)}
	wanted := w.entered(body)
	if how.Contains(live.Fields(), wanted, entry) {
		return true
	}
	// The server stores built-in kinds as their Go types, which turn 0.1 into "100m" and leave out most zeros.
	typed, err := scheme.Scheme.New(w.Object.Kind.GroupVersionKind())
	if err != nil || w.Object.Is(builtin.CRD) || runtime.DefaultUnstructuredConverter.FromUnstructured(body, typed) != nil {
		return false
	}
	stored, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return err == nil && how.Contains(live.Fields(), fields.Restrict(stored, wanted), entry)
}

// Outcome returns the outcome of the write, given the server's reply.
func (w *Write) Outcome(after *object.Stored) Outcome {
	outcome, before := Outcome{Action: Updated}, w.Before
	switch {
	case before == nil:
		outcome.Action = Created
	case w.Method == Recreate:
		outcome.Action = Recreated
	case object.SameContent(w.Object.Kind, before, after):
		outcome.Action = Unchanged
	case w.Input.Set == nil && before.Meta.Annotations[marked.MemberAnnotation] != "":
		w.Note("it stays in the set %s, whose next run may undo this", before.Meta.Annotations[marked.MemberAnnotation])
	}
	outcome.Note = strings.Join(w.notes, "; ")
	outcome.Verified = w.Input.Set != nil && w.contains(after, w.Manifest, w.Input.Owners(w.Object, after).Applied(), true)
	return outcome
}

// Settles reports whether the reply to a dry run shows that the write is of no use:
// it would change no content, and is not known to give us a field of the manifest that we lack.
func (w *Write) Settles(after *object.Stored) bool {
	entry := w.Seen.Owners.Applied()
	return w.Before != nil && w.Method != Recreate && object.SameContent(w.Object.Kind, w.Before, after) &&
		(w.Method != Apply || entry.Holds(w.entered(w.Body)) || reflect.DeepEqual(entry, w.Input.Owners(w.Object, after).Applied()))
}
