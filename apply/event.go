package apply

// Phase is where an object stands in a run.
type Phase string

// The phases. An object is Done once. Waiting may come before that, and after
// it while the run waits for readiness, which ends in Ready or NotReady.
const (
	PhaseApplying Phase = "applying"
	PhaseDeleting Phase = "deleting"
	PhaseWaiting  Phase = "waiting"
	PhaseDone     Phase = "done"
	PhaseReady    Phase = "ready"
	PhaseNotReady Phase = "not ready"
)

// Event reports progress on one object. While a run waits for its turn at a
// set, the object is the set's record, which is Ready when the turn has come.
type Event struct {
	ID    ID
	Phase Phase
	// Reason says what is being waited for, or why the object is not ready.
	Reason string
	// Change is the object's outcome so far, once it is Done. The record has none.
	Change *Change
}
