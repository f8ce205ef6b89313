package apply

import (
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/status"
)

// The values that zero stands for in [Options] and [DeleteOptions].
const (
	DefaultTimeout       = 5 * time.Minute
	DefaultConcurrency   = 32
	DefaultLeaseDuration = 15 * time.Second
	DefaultHistory       = 10
)

// MostHistory is the most revisions that a set's record has room for.
const MostHistory = 200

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
	// Joining lists objects that [Adopt] is to make members before the run. A plan or a dry
	// run with Prune shows what would become of those that are not in the input.
	Joining []ID
	// Owner becomes the controller of every object and of the set's record, so
	// that they are collected when it is deleted. It must have been read from the
	// server, and be of a built-in type or carry its apiVersion and kind.
	Owner metav1.Object
	// Keep picks objects that are applied and join no set, such as a chart's CRDs.
	// They are never pruned, and several sets may apply them.
	Keep func(ID) bool

	// Hooks says when the input's hooks run.
	Hooks Hooks
	// HookLog is given each line of a hook's containers as it is written, one call at a time.
	HookLog func(hook ID, container, line string)
	// WaitForWaves does as Argo CD does: each of its sync waves begins only when
	// the one before is ready, and its annotations count before Helm's in a chart.
	WaitForWaves bool
	// Partial tells [Run] that the objects are only the first waves of what Source has. No post-hook runs, and the revision
	// ends as [Interrupted]. The next one from the same Source is the same install or upgrade, and repeats no hook.
	Partial bool

	// Source is stored with the revision.
	Source Source
	// SetStatus, if not empty, saves the requests of [WriteSetStatus] where it can: it is stored by a run
	// that succeeds, if the write that gives up the lease is its last. [Result.Set] shows whether it was.
	SetStatus string
	// History is how many of the set's revisions to keep. Negative means none.
	History int
	// RollbackOnFailure implies Wait, unless WaitIfNew is set. If a new revision fails or times out, the set goes back to the last one that was
	// deployed, which may take the Timeout again. The error then has [ErrRolledBack]. A first revision is left as it is.
	RollbackOnFailure bool
	// KeepHold is for a program that applies the set again and again. After a rollback, and as long as the input is
	// the one that was rolled back from, the run applies the revision that was gone back to in its place.
	KeepHold bool
	// Repair is for such a program too. If the input is that of a revision which has not been deployed, the
	// run does not go on with that: it stops at a hook that has not succeeded, and leaves the outcome as it is.
	Repair bool

	// FieldManager defaults to the client's.
	FieldManager string
	// Force says where fields are taken from other managers.
	Force Force
	// TakeOver names field managers whose fields all become ours, so that those
	// missing from the input are removed. It is how objects are taken from Helm,
	// Flux and Argo CD.
	TakeOver []string
	// MoveFrom is asked about each object that is a member of another set, which it gets as
	// "NAMESPACE/NAME". One that it picks is moved to this set, as all are by [ForceAlways].
	MoveFrom func(id ID, set string) bool
	// Yield returns paths of fields to write only until another manager owns
	// them, in addition to those in the object's annotation thole.dev/yield. A
	// path reads like spec.template.spec.containers[name=app].resources.
	Yield func(*unstructured.Unstructured) []string
	// YieldTo returns field managers to which every field of the object is yielded.
	YieldTo func(*unstructured.Unstructured) []string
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
	// WaitIfNew does so only if the run begins a revision, or goes on with one that has not been deployed.
	WaitIfNew bool
	// Status is the caller's own rule of readiness, for the objects for which it returns true. Package status/cel has
	// one for the annotations thole.dev/ready-when and thole.dev/failed-when, and without one such an object fails the wait.
	Status func(*unstructured.Unstructured) (status.Status, bool)
	// Timeout bounds the whole run. Hooks for a failure get as long again. Negative means no bound but the context's.
	Timeout time.Duration
	// Concurrency is the most requests in flight. Fewer are sent while the
	// server answers 429.
	Concurrency int
	// Limiter also bounds them together with those of other runs.
	Limiter *Limiter
	// LeaseDuration is how long a run that died keeps others from writing the set.
	LeaseDuration time.Duration
	// Progress is called for each event, one call at a time. The run waits for it.
	Progress func(Event)
}

// Hooks says when the hooks of Helm, Argo CD and thole run.
type Hooks int

const (
	// HooksOnChange runs them when a set's input changes, and outside a set each time.
	HooksOnChange Hooks = iota
	// HooksAlways runs those of an upgrade for an unchanged input too.
	HooksAlways
	// HooksSkip runs none.
	HooksSkip
	// HooksPlain applies them all as ordinary objects.
	HooksPlain
)

// Limiter bounds the requests that several runs have in flight. They take turns, and each
// has at most its own Concurrency waiting. The bound shrinks while the server answers 429.
type Limiter struct {
	shared *api.Limiter
	names  *api.Names
	due    atomic.Pointer[time.Time]
}

// NewLimiter returns a limiter for that many requests, or for one if that is less.
func NewLimiter(most int) *Limiter {
	return &Limiter{shared: api.NewLimiter(max(most, 1)), names: &api.Names{}}
}

// DueSince returns the same limiter for the first run of a new set, which has been waiting since that time.
// That run may learn which of its objects do not exist from a list that another has made since then, and within the last second.
// So many new sets in one namespace take a few lists, and not a request for each object.
func (l *Limiter) DueSince(t time.Time) *Limiter {
	same := &Limiter{shared: l.shared, names: l.names}
	same.due.Store(&t)
	return same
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
	Limiter       *Limiter
	// SkipHooks deletes a set without running its delete hooks.
	SkipHooks bool
	HookLog   func(hook ID, container, line string)
	Status    func(*unstructured.Unstructured) (status.Status, bool)
}
