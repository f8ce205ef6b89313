package thole

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole/internal/wire/recorder"
)

// Event is something that happened to an object, as kubectl describe shows it.
type Event struct {
	// Object is what it happened to; see [ReferenceTo].
	Object corev1.ObjectReference
	// Warning marks trouble.
	Warning bool
	// Reason is one word for programs, such as "Synced".
	Reason string
	// Message is for people. It is cut at 1,024 bytes.
	Message string
}

// RecordEvent queues an event for its object's namespace ("default" if it has none), from the
// client's field manager, and does not wait for the server. Repeats of an event raise its count,
// also across processes. It needs the rights to create and patch events in the core API group.
//
// Events are folded and limited as by client-go's recorder. From the tenth message for one
// object and reason, until ten minutes pass without one, they share one Event. An object gets 25
// writes of normal events and 25 of warnings, and then one of each every five minutes.
//
// The error says that the allow-list forbids the namespace, or that the queue is full.
// A write that fails is logged; see [Config.Logger].
func (c *Client) RecordEvent(ctx context.Context, event Event) error {
	return recorder.Queue(ctx, c.connection(), recorder.Event(event))
}

// FlushEvents waits until the events recorded so far have been sent, and returns the last failure
// to store one since it was last called. Call it before the program exits, or they may be lost.
// The functions of package reconcile do so before they return.
func (c *Client) FlushEvents(ctx context.Context) error { return recorder.Flush(ctx, c.connection()) }
