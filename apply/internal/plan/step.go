// Package plan is the third step of an apply. It decides what to do from the
// input and from what was seen of the cluster, and sends no request. What only
// the server can tell, such as a conflict, comes back to it through [Write.Revise].
package plan

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"
)

// Plan is a run as data.
type Plan struct {
	Input   *input.Input
	Cluster *observe.Cluster
	// Steps is in the order of running. Without hooks and waves it has the input's objects, a barrier, and the deletions.
	Steps []*Step

	// Revision is the one that the run begins or goes on with. It is nil outside a set, and for a repair.
	Revision *set.Revision
	// Unstored is the revision whose objects the run is to store, if any.
	Unstored *set.Revision
	// GoesBack is set if the input is that of a rollback.
	GoesBack bool
	// Event is what the run has hooks run for, if anything, and Progress how far earlier tries have come with them.
	Event    input.Event
	Progress set.Progress

	// recovery is the index of the first step for a failure. NewLimit is set if only the length of the history changes.
	recovery int
	newLimit bool
}

// Operation is what a step asks of an executor.
type Operation string

// The operations.
const (
	// DoNothing has its outcome already.
	DoNothing Operation = "nothing"
	// DoVerify asks the server whether a write would change the object.
	DoVerify Operation = "verify"
	DoWrite  Operation = "write"
	DoDelete Operation = "delete"
	// DoHook creates a hook's object, and waits until it has done its work.
	DoHook Operation = "hook"
	// DoBarrier lets the later steps begin only if all earlier ones have succeeded.
	DoBarrier Operation = "barrier"
)

// Step is one object, or a barrier.
type Step struct {
	Do Operation
	object.Address
	Source manifest.Source
	// Object is nil unless the step is for an object of the input.
	Object *input.Object
	// Hook is set if that object is a hook.
	Hook *HookRun
	// Seen is the precondition: only the object with this UID is deleted.
	Seen *observe.Object
	// Stage orders the steps between two barriers. Those of one stage run side by side.
	Stage int
	Needs []input.Need
	// Displaces names the deletions that cannot wait for the barrier, since the object needs their addresses.
	Displaces []object.ID
	// Pruning puts a deletion under the rules that keep data. What the caller names is not under them.
	Pruning bool
	// AwaitReady makes a barrier also wait until the objects before it are ready.
	// It does not wait for those that are Unawaited.
	AwaitReady, Unawaited bool
	// Clears lists the hooks whose objects a barrier deletes. LookAgain has it plan anew for the objects after it.
	Clears    []*HookRun
	LookAgain bool
	// Outcome is what is expected, and in an executor's copy of the step, what happened.
	Outcome
}

// Action is what happens to an object. Its text is what the command prints.
type Action string

// The actions, which package apply documents.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Recreated Action = "recreated"
	Pruned    Action = "pruned"
	Deleted   Action = "deleted"
	Absent    Action = "absent"
	Kept      Action = "kept"
	Ignored   Action = "ignored"
	Skipped   Action = "skipped"
	Failed    Action = "failed"
	Ran       Action = "ran"
)

// Modifies reports whether the action changes the cluster's content.
func (a Action) Modifies() bool {
	return a == Created || a == Updated || a == Recreated || a == Pruned || a == Deleted || a == Ran
}

// Outcome is how a step ends.
type Outcome struct {
	Action Action
	Note   string
	Err    error
	// HoldsData is set for an object that is kept only for its data.
	HoldsData bool
	// Stored is the server's reply, if the object was sent.
	Stored *object.Stored
	// Verified is set if the object was found to have all of its manifest.
	Verified bool
	// Gone is set once a deleted object no longer exists, or has left the set.
	Gone bool

	// Waiting sets these.
	Ready  bool
	Log    []string
	JobEnd observe.JobEnd
	// Unfinished is set for a hook that may still be running.
	Unfinished bool

	// A dry run sets these. Local means that After was computed here, not by the server.
	Before, After map[string]any
	Local         bool
	// Replaces is what has a hook's name, and was not created as a hook.
	Replaces types.UID
}

// Failure is the outcome of a step that met the error.
func Failure(err error) Outcome { return Outcome{Action: Failed, Err: refusal.Bare(err)} }

// Skip is the outcome of a step that is not tried.
func Skip(why string) Outcome { return Outcome{Action: Skipped, Note: why} }

// Settle gives the step an outcome that needs no request.
func (s *Step) Settle(outcome Outcome) { s.Do, s.Outcome = DoNothing, outcome }

// WentWrong reports whether the step failed, or was meant to run and did not.
func (s *Step) WentWrong() bool {
	return s.Action == Failed || s.Action == Skipped && s.Do != DoNothing
}

// Live returns the object as it was last seen, or nil if it is absent. A Job that has run and is going counts as absent.
func (s *Step) Live() *object.Stored {
	if s.Stored != nil || s.Seen == nil || s.Seen.JobEnd != 0 && s.Do == DoNothing {
		return s.Stored
	}
	return s.Seen.Live
}

// IsObject reports whether the step is for an ordinary object of the input.
func (s *Step) IsObject() bool { return s.Object != nil && s.Hook == nil }

// IsDeletion reports whether the step is for an object that is to go, even if it stays.
func (s *Step) IsDeletion() bool { return s.Object == nil && s.Do != DoBarrier }

// Writes reports whether the step may change the cluster.
func (s *Step) Writes() bool { return s.Do != DoNothing && s.Do != DoBarrier }
