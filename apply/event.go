package apply

import "github.com/thole-dev/thole/apply/internal/execute"

// Phase is where an object stands in a run.
type Phase string

// The phases. An object is Done once, and a hook each time it runs. Waiting may come before that, and after
// it while the run waits for readiness, which ends in Ready or NotReady.
const (
	PhaseApplying = Phase(execute.Applying)
	PhaseDeleting = Phase(execute.Deleting)
	PhaseWaiting  = Phase(execute.Waiting)
	PhaseDone     = Phase(execute.Done)
	PhaseReady    = Phase(execute.Ready)
	PhaseNotReady = Phase(execute.NotReady)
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
