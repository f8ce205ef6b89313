package status

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Target names an object to wait for.
type Target struct {
	// Kind may leave the version empty, for the one that the server prefers.
	Kind schema.GroupVersionKind
	// Namespace defaults to the client's, and is ignored for a cluster-scoped kind.
	Namespace string
	Name      string
	// UID, if set, says that the caller has just seen this object exist. Another
	// object of the same name does not stand in for it, and a kind that has no
	// status is ready without a request.
	UID types.UID
	// Object is optional: the whole object as the server has just returned it, or
	// as a manifest has it. The former saves the watch if it already meets the
	// goal. Either tells that a Job deletes itself when it has finished.
	Object *unstructured.Unstructured
}

// TargetOf returns the target for a whole object, from the server or from a manifest.
func TargetOf(obj *unstructured.Unstructured) Target {
	return Target{Kind: obj.GroupVersionKind(), Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), Object: obj}
}

// String returns the target as kubectl prints it, such as "deployment.apps/web".
func (t Target) String() string {
	kind := t.Kind.GroupKind()
	kind.Kind = strings.ToLower(kind.Kind)
	return kind.String() + "/" + t.Name
}

// Result is what is known of one target.
type Result struct {
	// Target is as given, with its namespace settled.
	Target Target
	// Met reports whether the target has met the goal.
	Met bool
	// Status is the object's state. Until the goal is met, its Reason says what is missing.
	Status
	// Cause is what the pods and events beneath the object say, if anything: an image
	// that cannot be pulled, a container's exit code, why no node fits.
	Cause string
	// Log holds the last lines of the crashed container that Cause or Reason names.
	// They are the container's own bytes: escape them before showing them on a terminal.
	Log []string
}

// Why returns the reason and the cause as one line.
func (r Result) Why() string { return joined(r.Reason, r.Cause) }

// String returns the target, its state and why.
func (r Result) String() string { return joined(r.Target.String(), string(r.State), r.Why()) }
