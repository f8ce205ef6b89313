package apply

import "github.com/thole-dev/thole/apply/internal/execute"

// Phase is where an object stands in a run.
type Phase = execute.Phase

// The phases. An object is Done once. Waiting may come before that, and after
// it while the run waits for readiness, which ends in Ready or NotReady.
const (
	PhaseApplying = execute.Applying
	PhaseDeleting = execute.Deleting
	PhaseWaiting  = execute.Waiting
	PhaseDone     = execute.Done
	PhaseReady    = execute.Ready
	PhaseNotReady = execute.NotReady
)

// Event reports progress on one object. While a run waits for a set's lease,
// the object is the set's record, which is Ready when the lease is free.
type Event struct {
	ID    ID
	Phase Phase
	// Reason says what is being waited for, or why the object is not ready.
	Reason string
	// Change is the object's outcome so far, once it is Done. The record has none.
	Change *Change
}
