package apply

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
)

// ID is an object's identity. The API version is no part of it, and Namespace
// is empty for a cluster-scoped object.
type ID struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// GroupKind returns the group and kind.
func (id ID) GroupKind() schema.GroupKind { return object.ID(id).GroupKind() }

// KindName returns the form that commands accept, such as "deployment.apps/web".
func (id ID) KindName() string { return object.ID(id).KindName() }

// String returns the form "deployment.apps/web in shop".
func (id ID) String() string { return object.ID(id).String() }

// Action is what a run did to an object, or what a plan would do.
type Action string

// Modifies reports whether the action changes the cluster's content.
func (a Action) Modifies() bool { return plan.Action(a).Modifies() }

// The actions. Their text is what the command prints.
const (
	Created   = Action(plan.Created)
	Updated   = Action(plan.Updated)
	Unchanged = Action(plan.Unchanged) // in content; its owner or marks may have changed
	Recreated = Action(plan.Recreated)
	Pruned    = Action(plan.Pruned)
	Deleted   = Action(plan.Deleted)
	Absent    = Action(plan.Absent)  // was to be deleted, and did not exist
	Kept      = Action(plan.Kept)    // left the input, and stays in the cluster and the set
	Ignored   = Action(plan.Ignored) // picked by Options.Ignore, or marked to be left alone
	Skipped   = Action(plan.Skipped) // not tried: what it needs failed, the run ended, or it is a hook for another event
	Failed    = Action(plan.Failed)
	Ran       = Action(plan.Ran) // a hook that has done its work
)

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
	// Hook is set for a hook, to the event that it runs for as its annotation names it, or to all of its events if it does not run.
	Hook string
	// OnFailure is set for a hook that runs if the run fails.
	OnFailure bool
	// Note says why an object was kept, skipped or recreated, or what else was
	// done to it, such as a take-over.
	Note string
	// HoldsData is set for an object that was kept, and that [Options.AllowDataLoss] would let go.
	HoldsData bool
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
	// nil for a creation, and After for a deletion. In a plan, a skipped hook has them if it
	// is for a test, rollback or deletion, and differs from the newest revision's.
	Before, After *unstructured.Unstructured
	// Local reports that the server's dry run of an apply could not tell, so that
	// After was computed here.
	Local bool

	stored sealed
}

// sealed holds an object where printing a Change with %v does not reach it.
type sealed func() *object.Stored

// seal keeps only the metadata unless whole is set.
func seal(live *object.Stored, whole bool) sealed {
	if live == nil {
		return nil
	}
	if live = live.Compact(); !whole {
		live.JSON = nil
	}
	return func() *object.Stored { return live }
}

// Object returns the object as the server stored it, or nil if the run left
// none. Of an object that was not sent only the metadata is known, unless
// [Options.ReadBack] is set. A Secret's values, and decrypted ones, are replaced by a placeholder
// that the server does not accept. Each call returns a new copy.
func (c *Change) Object() *unstructured.Unstructured {
	if c.stored == nil {
		return nil
	}
	live, u := c.stored(), &unstructured.Unstructured{}
	if u.Object = live.Compact().Fields(); u.Object == nil {
		partial := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: c.APIVersion, Kind: c.Kind}, ObjectMeta: *live.Meta}
		u.Object, _ = runtime.DefaultUnstructuredConverter.ToUnstructured(&partial) // It came from the server.
	}
	if c.GroupKind() == builtin.Secret {
		u.Object, _ = secret.Redact(object.WithoutAnnotations(u.Object, object.IsDigestKey), nil)
	}
	u.Object, _ = decrypted.Redact(u.Object, nil)
	return u
}

// Result lists what a run did: the input's objects and hooks in the order applied, then
// deletions in the order made, and then the hooks for a failure.
type Result struct {
	Changes []Change
	// Revision is the set's newest after the run. It is 0 outside a set.
	Revision int
	// Set is the set's record as the run has left it. It is nil if there is none, and may be if the run has waited.
	Set *Set
	// Hold is set by a rollback, and if [Options.KeepHold] has had a stored revision applied in place of the input.
	Hold *Hold
	// RolledBack is the result of the rollback that [Options.RollbackOnFailure] has begun, if any.
	RolledBack *Result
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
