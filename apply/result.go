package apply

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/manifest"
)

// Action is what a run did to an object, or what a plan would do.
type Action string

// The actions. Their text is what the command prints.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged" // in content; its owner or marks may have changed
	Recreated Action = "recreated"
	Pruned    Action = "pruned"
	Deleted   Action = "deleted"
	Absent    Action = "absent"  // was to be deleted, and did not exist
	Kept      Action = "kept"    // left the input, and stays in the cluster and the set
	Ignored   Action = "ignored" // picked by Options.Ignore
	Skipped   Action = "skipped" // not tried: what it needs failed, or the run ended
	Failed    Action = "failed"
)

// Modifies reports whether the action changes the cluster's content.
func (a Action) Modifies() bool {
	return a == Created || a == Updated || a == Recreated || a == Pruned || a == Deleted
}

// Change is the outcome for one object. It holds no value of a Secret.
type Change struct {
	ID
	// APIVersion is the version in which the object was written or deleted.
	APIVersion string
	// UID is empty for an object that does not exist and was not deleted.
	UID types.UID
	// Source is zero for an object that is not in the input.
	Source manifest.Source
	Action Action
	// Note says why an object was kept, skipped or recreated, or what else was
	// done to it, such as a take-over.
	Note string
	// Err is an [*ObjectError] if the action is Failed, or if the object did not
	// become ready.
	Err error
	// Ready reports that the run waited for the object, and it became ready.
	Ready bool
	// Log holds the last lines of a container that kept the object from being ready.
	Log []string

	// Before and After are set in a plan or dry run, for an object that would
	// change, or that a conflict or an immutable field keeps from changing. They
	// lack what the server maintains, and thole's own marks. Before is
	// nil for a creation, and After for a deletion.
	Before, After *unstructured.Unstructured
	// Local reports that the server's dry run of an apply could not tell, so that
	// After was computed here.
	Local bool

	// stored is the server's JSON. Metadata stands in for it if the object was not sent.
	stored   sealed
	metadata *metav1.ObjectMeta
}

// sealed holds bytes where printing a Change with %v does not reach them.
type sealed func() []byte

func seal(data []byte) sealed { return func() []byte { return data } }

// Object returns the object as the server stored it, or nil if the run left
// none. Of an object that was not sent only the metadata is known, unless
// [Options.ReadBack] is set. A Secret's values are replaced by a placeholder
// that the server does not accept. Each call returns a new copy.
func (c *Change) Object() *unstructured.Unstructured {
	var data []byte
	if c.stored != nil {
		data = c.stored()
	}
	if data == nil && c.metadata != nil {
		kind := metav1.TypeMeta{APIVersion: c.APIVersion, Kind: c.Kind}
		data, _ = json.Marshal(metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: *c.metadata}) // it came from the server
	}
	u := &unstructured.Unstructured{}
	if data == nil || u.UnmarshalJSON(data) != nil {
		return nil
	}
	if c.GroupKind() == secretKind {
		u.Object, _ = secret.Redact(withoutAnnotations(u.Object, isDigestKey), nil)
	}
	return u
}

// Result lists what a run did: the input's objects in the order applied, then
// deletions in the order made.
type Result struct {
	Changes []Change
}

// Count returns how many objects had the action.
func (r *Result) Count(a Action) int {
	n := 0
	for i := range r.Changes {
		if r.Changes[i].Action == a {
			n++
		}
	}
	return n
}

// Modified reports whether any object was, or would be, changed.
func (r *Result) Modified() bool {
	for i := range r.Changes {
		if r.Changes[i].Action.Modifies() {
			return true
		}
	}
	return false
}

// Objects returns [Change.Object] for each object of the input that exists, in
// the order applied.
func (r *Result) Objects() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for i := range r.Changes {
		if u := r.Changes[i].Object(); u != nil {
			objects = append(objects, u)
		}
	}
	return objects
}
