// Package plan is the third step of an apply. It decides what to do from the
// input and from what was seen of the cluster, and sends no request. What only
// the server can tell, such as a conflict, comes back to it through [Write.Revise].
package plan

import (
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/manifest"
)

// Plan is a run as data.
type Plan struct {
	Input   *input.Input
	Cluster *observe.Cluster
	// Steps has the input's objects in order, a barrier, and then the deletions in order.
	Steps []*Step

	// installing is set if the run is an install with hooks that only an install runs.
	installing bool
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
)

// Modifies reports whether the action changes the cluster's content.
func (a Action) Modifies() bool {
	return a == Created || a == Updated || a == Recreated || a == Pruned || a == Deleted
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

	// A dry run sets these. Local means that After was computed here, not by the server.
	Before, After map[string]any
	Local         bool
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

// Writes reports whether the step may change the cluster.
func (s *Step) Writes() bool { return s.Do != DoNothing && s.Do != DoBarrier }
