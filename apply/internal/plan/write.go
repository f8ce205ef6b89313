package plan

import (
	"fmt"
	"slices"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// Method is how an object is written.
type Method int

// The methods. Every write begins as an Apply or a Recreate, and [Write.Revise] moves it on.
const (
	// Apply is a server-side apply.
	Apply Method = iota
	// Overwrite sends the whole object as it is to be, for what a server-side apply cannot do.
	Overwrite
	// Repair looks for leftovers that make the object invalid, and then overwrites it without them.
	Repair
	// Recreate deletes the object and creates it anew.
	Recreate
)

// Write is the plan for writing one object, made from a fresh look at it.
type Write struct {
	Input  *input.Input
	Object *input.Object
	Seen   *observe.Object
	// Before is the object as it was before the first request that changed it, or nil.
	Before *object.Stored

	Method Method
	// Manifest is the manifest with our marks. Body is what to apply: it lacks the yielded fields.
	Manifest, Body map[string]any
	Force          bool
	// Pinned is set if the body depends on who owned what, so that it may be forced only on the version seen.
	Pinned bool
	// NoApply is set if no server-side apply may be sent, as for a list that has a key twice.
	NoApply bool
	// Whole is what an Overwrite sends.
	Whole map[string]any
	// Refusal is what the server said to the last try, and Why the reason for recreating.
	Refusal error
	Why     string

	notes []string
	// moved is set for an object that is taken from another set.
	moved bool
}

// NewWrite plans the first try at a write.
func NewWrite(in *input.Input, o *input.Object, seen *observe.Object) (*Write, error) {
	w, err := begin(in, o, seen)
	if err != nil {
		return w, err
	}
	return w, w.compose()
}

// CheckOwner returns an [*OwnerError] if the live object is somebody else's.
func CheckOwner(in *input.Input, o *input.Object, seen *observe.Object) error {
	_, err := begin(in, o, seen)
	return err
}

// begin returns a write that has no body yet, unless the object is somebody else's.
func begin(in *input.Input, o *input.Object, seen *observe.Object) (*Write, error) {
	w := &Write{Input: in, Object: o, Seen: seen, Before: seen.Live}
	if seen.Live == nil {
		return w, nil
	}
	return w, w.checkOwner()
}

// compose decides what to send, and how.
func (w *Write) compose() error {
	in, o, seen := w.Input, w.Object, w.Seen
	w.Manifest = w.marked()
	if w.Body = w.Manifest; seen.Live == nil {
		return nil
	}
	if seen.Live.Meta.DeletionTimestamp != nil {
		w.Note("it is being deleted, and must be applied again when it is gone")
	}
	label := seen.Live.Meta.Labels[marked.MemberLabel]
	member := in.SetOf(o) != nil && (label == in.SetID || label == "" && seen.Live.Meta.Annotations[marked.MemberAnnotation] == in.Set.String())
	w.Force = in.ForceAll || in.ForceMembers && (member || w.moved)
	switch createOnly := marked.Why(o.Metadata(), marked.CreateOnly); {
	case createOnly != "":
		w.onlyMarks(createOnly)
		return nil
	// A saved plan that is run again finds the object that it has recreated.
	case o.RecreateAlways && (!in.Saved || in.Approves(seen.Live.UID()) || !w.current()):
		return w.Recreate("as asked")
	case seen.Live.JSON == nil: // The metadata is enough to tell whether to write, and a write reads the rest.
		return nil
	case in.RerunFailed && hasFailed(o, seen.Live):
		return w.Recreate("it has failed")
	}
	w.yield()
	return w.resetKeptFields()
}

// Note adds to what the outcome says.
func (w *Write) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(w.notes, note) {
		w.notes = append(w.notes, note)
	}
}

func hasFailed(o *input.Object, live *object.Stored) bool {
	return o.Is(builtin.Pod) && nested.Text(live.Fields(), "status", "phase") == "Failed" ||
		o.Is(builtin.Job) && slices.ContainsFunc(nested.Maps(live.Fields(), "status", "conditions"), func(c map[string]any) bool {
			return c["status"] == "True" && (c["type"] == "Failed" || c["type"] == "FailureTarget")
		})
}

// RunsOnce reports whether the object does its work only when it is created, so that any change recreates it.
func (w *Write) RunsOnce() bool {
	return w.Object.RecreateOnChange && w.Object.Is(builtin.Job, builtin.Pod) && !w.Untouched()
}

// Recreate turns the write into a recreation, if the run may delete the object.
func (w *Write) Recreate(why string) error {
	if !w.Input.Approves(w.Seen.Live.UID()) {
		if w.Input.Saved {
			return fmt.Errorf("%w: it would be recreated (%s), which was not reviewed", ErrStalePlan, why)
		}
		return fmt.Errorf("it would have to be recreated (%s), which is not in the plan", why)
	}
	w.Method, w.Why, w.notes = Recreate, why, []string{why}
	// Yielded fields have no owner on a new object. It starts at the size to which an autoscaler had brought the old one.
	w.Body = w.Manifest
	if path := w.Seen.Replicas; w.Seen.Autoscaled && (nested.At[any](w.Body, path...) == nil || len(w.Seen.Owners.Holders(path...)) > 0) {
		w.keepReplicas()
	}
	return nil
}

// leavesSet reports that the live object is a member, and that the input now keeps it out of the set.
func (w *Write) leavesSet() bool {
	return w.Object.Kept && w.Input.Set != nil && w.Seen.Live.Meta.Labels[marked.MemberLabel] == w.Input.SetID
}

func (w *Write) marked() map[string]any {
	in, live := w.Input, w.Seen.Live
	if w.Object.Implied {
		return w.Object.Manifest
	}
	body := fields.At("metadata", "annotations", in.DigestKey).With(w.Object.Manifest, w.Object.Digest)
	id, name := "", ""
	if in.SetOf(w.Object) != nil {
		id, name = in.SetID, in.Set.String()
	} else if live != nil && !w.leavesSet() && live.Meta.Labels[marked.MemberLabel] != "" && w.Seen.Owners.Mine().Field("metadata", "labels", marked.MemberLabel) != nil {
		// Applying without the marks would drop the object from its set, as an orphan.
		id, name = live.Meta.Labels[marked.MemberLabel], live.Meta.Annotations[marked.MemberAnnotation]
	}
	if name != "" {
		nested.Map(body, "metadata", "annotations")[marked.MemberAnnotation] = name
	}
	if id == "" {
		return body
	}
	return fields.At("metadata", "labels", marked.MemberLabel).With(body, id)
}

// ToApply returns the body of the server-side apply.
func (w *Write) ToApply() map[string]any {
	if w.Force && w.Pinned {
		return fields.At("metadata", "resourceVersion").With(w.Body, w.Seen.Live.Meta.ResourceVersion)
	}
	return w.Body
}

// Merged works out what a forced apply of the body would make of the live object, before defaults.
func (w *Write) Merged(forServer bool) map[string]any {
	if w.Seen.Live == nil {
		return w.Body
	}
	merged := fields.Merge(w.Seen.Live.Fields(), w.Body, w.Seen.Owners.Mine(), w.Seen.Owners.Theirs(), forServer)
	for _, l := range w.droppedEmptyLists(merged) {
		merged = l.Delete(merged)
	}
	return merged
}
