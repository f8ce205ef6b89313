package cluster

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

// An Event is what a component reported about an object. Kubernetes has two
// ways to record times and counts; both come out the same here.
type Event struct {
	// Time is when it last happened, and FirstTime when it first did.
	Time      time.Time `json:"time"`
	FirstTime time.Time `json:"firstTime"`
	Count     int       `json:"count"`
	// Type is "Normal" or "Warning".
	Type    string                 `json:"type"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
	Object  corev1.ObjectReference `json:"object"`
	// Reporter is the component that said so.
	Reporter string `json:"reporter,omitempty"`
}

// EventOptions says which events to read. The zero value reads those that the
// client's namespace holds now.
type EventOptions struct {
	// Namespace defaults to the client's.
	Namespace string
	// AllNamespaces excludes Namespace, and a Kind that is namespaced.
	AllNamespaces bool
	// Kind, spelt as for kubectl, and Name keep only the events of that object
	// and of all that it owns. That includes deleted pods and Jobs, as long as
	// their owner's events still name them.
	Kind, Name string
	// Follow goes on with each new or repeated event.
	Follow bool
}

// Events yields events, oldest first. An error is the last item; if ctx ends,
// it is the context's cause. An object that does not exist is an error only if
// it has left no events and is not followed.
func Events(ctx context.Context, c *thole.Client, opts EventOptions) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		if err := readEvents(ctx, c, opts, func(e Event) bool { return yield(e, nil) }); err != nil {
			yield(Event{}, err)
		}
	}
}

func readEvents(ctx context.Context, c *thole.Client, opts EventOptions, yield func(Event) bool) error {
	if (opts.Kind == "") != (opts.Name == "") {
		return errors.New("the events of one object need both its kind and its name")
	}
	if opts.AllNamespaces && opts.Namespace != "" {
		return errors.New("events are read in one namespace or in all, not both")
	}
	f, err := newFamily(ctx, c, opts)
	if err != nil {
		return err
	}
	source := thole.For[corev1.Event](c).In(cmp.Or(opts.Namespace, c.Namespace()))
	if opts.AllNamespaces || f != nil && !f.kind.Namespaced {
		source = source.AllNamespaces()
	}
	if opts.Follow {
		return followEvents(ctx, source, f, yield)
	}
	var events []Event
	for event, err := range source.All(ctx) {
		if err != nil {
			return err
		}
		events = append(events, eventOf(event))
	}
	if events, err = f.sift(ctx, events); err != nil {
		return err
	}
	if len(events) == 0 && f != nil {
		return f.absent
	}
	slices.Values(events)(yield)
	return nil
}

func followEvents(ctx context.Context, source thole.Resource[corev1.Event], f *family, yield func(Event) bool) error {
	var backlog []Event
	synced := false
	told := map[types.UID]Event{}
	for change, err := range live.Watch(ctx, source) {
		switch {
		case live.IsPassing(err):
		case err != nil:
			return err
		case change.Type == live.Synced:
			if backlog, err = f.sift(ctx, backlog); err != nil {
				return err
			}
			for _, event := range backlog {
				if !yield(event) {
					return nil
				}
			}
			backlog, synced = nil, true
		case change.Type == live.Removed:
			delete(told, change.Object.UID)
		default:
			event := eventOf(change.Object)
			if told[change.Object.UID] == event {
				continue
			}
			told[change.Object.UID] = event
			if !synced {
				backlog = append(backlog, event)
			} else if f.admits(ctx, event) && !yield(event) {
				return nil
			}
		}
	}
	return context.Cause(ctx)
}

func eventOf(e *corev1.Event) Event {
	first := cmp.Or(e.FirstTimestamp.UTC(), e.EventTime.UTC(), e.LastTimestamp.UTC(), e.CreationTimestamp.UTC())
	event := Event{
		Time: cmp.Or(e.LastTimestamp.UTC(), first), FirstTime: first, Count: max(1, int(e.Count)),
		Type: e.Type, Reason: e.Reason, Message: e.Message, Object: e.InvolvedObject,
		Reporter: cmp.Or(e.ReportingController, e.Source.Component),
	}
	if e.Series != nil {
		event.Time, event.Count = e.Series.LastObservedTime.UTC(), int(e.Series.Count)
	}
	event.Object.ResourceVersion = ""
	return event
}
