// Package progress shows what a long command has done, is doing and waits for:
// redrawn in place on a terminal, and as plain lines anywhere else.
package progress

// Phase is where one object stands.
type Phase int

const (
	// Running means that a request for the object is under way.
	Running Phase = iota
	// Waiting means that the object waits for something, which Reason names.
	Waiting
	// Done means that nothing is left to do, unless a later event says otherwise.
	Done
	// Failed means that the object was given up.
	Failed
)

// Event replaces what the display knows of one object.
type Event struct {
	// Namespace and Object, such as "deployment.apps/web", identify the row.
	Namespace, Object string
	Phase             Phase
	// Action is a word such as "applying", "created" or "ready". Finished objects are counted by it.
	Action string
	// Reason says what the object waits for, or why it failed.
	Reason string
	// Log holds a crashed container's last lines.
	Log []string
}
