package apply

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// The values that zero stands for in [Options] and [DeleteOptions].
const (
	DefaultTimeout       = 5 * time.Minute
	DefaultConcurrency   = 32
	DefaultLeaseDuration = 15 * time.Second
)

// Options says how to apply. The zero value creates and updates objects, and
// deletes nothing. Its functions, except Progress, may be called from several
// goroutines at once; none may change its arguments.
type Options struct {
	// Namespace holds the objects that name none, and the set's record. It
	// defaults to the client's. If it is given and Set is not, an object that
	// names another namespace is refused.
	Namespace string
	// CreateNamespace creates Namespace if it does not exist. It joins no set, and is never deleted.
	CreateNamespace bool
	// Set names the set that the objects are members of. A new set adopts a kubectl
	// ApplySet of that name, which may be spelt as for kubectl: "configmap/NAME".
	Set string
	// Prune deletes the members of Set that are no longer in the input, after a
	// run without failures, and with Wait only once every object is ready.
	Prune bool
	// AllowEmpty accepts an input without objects, which with Prune empties the set.
	AllowEmpty bool
	// AllowDataLoss lets pruning and recreating delete volumes and their claims,
	// and CRDs and namespaces that hold objects from outside the set.
	AllowDataLoss bool
	// Delete lists objects to delete after a run without failures. One that is
	// also in the input is replaced. An absent one is no error.
	Delete []ID
	// Owner becomes the controller of every object and of the set's record, so
	// that they are collected when it is deleted. It must have been read from the
	// server, and be of a built-in type or carry its apiVersion and kind.
	Owner metav1.Object

	// FieldManager defaults to the client's.
	FieldManager string
	// Force says where fields are taken from other managers.
	Force Force
	// TakeOver names field managers whose fields all become ours, so that those
	// missing from the input are removed. It is how objects are taken from Helm,
	// Flux and Argo CD.
	TakeOver []string
	// Yield returns paths of fields to write only until another manager owns
	// them, in addition to those in the object's annotation thole.dev/yield. A
	// path reads like spec.template.spec.containers[name=app].resources.
	Yield func(*unstructured.Unstructured) []string
	// Recreate says when an object may be deleted and created anew. Set here,
	// RecreateOnChange also runs a Job or Pod again that has failed.
	Recreate Recreate
	// RecreateIf says so per object. The annotation thole.dev/recreate does too,
	// and the most permissive of the three holds.
	RecreateIf func(*unstructured.Unstructured) Recreate
	// Ignore is asked about each object as the input has it, and again with its
	// metadata on the server. One that it picks is neither written nor pruned.
	Ignore func(id ID, object metav1.Object) bool

	// Verify asks the server about every object, also those that were
	// found to have all of their manifest.
	Verify bool
	// VerifyIf does so for the objects that it picks, by their metadata on the server.
	VerifyIf func(id ID, live metav1.Object) bool
	// ReadBack fetches the objects that were not sent, so that [Change.Object] is
	// whole for them too.
	ReadBack bool
	// DryRun makes [Run] report what it would do, and write nothing.
	DryRun DryRun

	// Wait makes the run last until every object is ready.
	Wait bool
	// Timeout bounds the whole run. Negative means no bound but the context's.
	Timeout time.Duration
	// Concurrency is the most requests in flight. Fewer are sent while the
	// server answers 429.
	Concurrency int
	// LeaseDuration is how long a run that died keeps others from writing the set.
	LeaseDuration time.Duration
	// Progress is called for each event, one call at a time. The run waits for it.
	Progress func(Event)
}

// Force says where a conflict with another field manager is settled in our
// favour. Yielded fields are never taken.
type Force int

const (
	// ForceNever makes a conflict an error.
	ForceNever Force = iota
	// ForceMembers takes fields back on objects that already belong to the set.
	ForceMembers
	// ForceAlways takes fields on any object, and moves objects here from other sets.
	ForceAlways
)

// Recreate says when an object is deleted and created anew.
type Recreate int

const (
	// RecreateNever makes a change to an immutable field an error.
	RecreateNever Recreate = iota
	// RecreateOnChange replaces an object whose immutable fields changed, and a
	// Job or Pod that changed at all.
	RecreateOnChange
	// RecreateAlways replaces the object in every run.
	RecreateAlways
)

// DryRun says who works out a run that writes nothing.
type DryRun int

const (
	// DryRunNone is a real run.
	DryRunNone DryRun = iota
	// DryRunServer asks the server, which takes the right to write.
	DryRunServer
	// DryRunClient only reads. It sees no defaults, validation or admission.
	DryRunClient
)

// DeleteOptions says how to delete. Fields mean what they do in [Options].
type DeleteOptions struct {
	Namespace string
	// AllowDataLoss and FieldManager matter to [DeleteSet] alone.
	AllowDataLoss bool
	FieldManager  string
	// DryRun asks the server what would be deleted, and deletes nothing.
	// ClientDryRun does so without asking, and needs only the right to read.
	DryRun, ClientDryRun bool
	// NoWait goes on while objects are still being finalized. A custom resource
	// may then outlive its operator, and a set's record stays until a later call
	// finds every member gone.
	NoWait        bool
	Timeout       time.Duration
	Concurrency   int
	LeaseDuration time.Duration
	Progress      func(Event)
}
