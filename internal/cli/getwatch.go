package cli

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

// watchObjects is `get -w`. It runs until it is interrupted, or no target can be watched any more.
func watchObjects(ctx context.Context, a *app, c *thole.Client, q getQuery) error {
	if q.wide || a.output == "" && isTerminal(a.out) {
		return watchTables(ctx, a, c, q)
	}
	var printing sync.Mutex
	return q.watchEach(ctx, a, func(target kindArg) error {
		faults := faultNotes{a: a}
		for event, err := range live.Watch(ctx, q.resource(c, target.kind), q.optionsFor(target)...) {
			switch {
			case live.IsPassing(err):
				faults.note(err)
			case err != nil:
				return err
			case event.Type != live.Synced:
				faults.last = ""
				printing.Lock()
				err := q.printEvent(a, target.kind, event)
				printing.Unlock()
				if err != nil && ctx.Err() == nil {
					return err
				}
			}
		}
		return nil
	})
}

func (q getQuery) optionsFor(target kindArg) []thole.Option {
	if target.name == "" {
		return q.options()
	}
	return []thole.Option{thole.FieldSelector(fields.OneTermEqualSelector("metadata.name", target.name))}
}

// watchEach follows all targets at once. One that fails is reported, and the others go on.
func (q getQuery) watchEach(ctx context.Context, a *app, follow func(kindArg) error) error {
	results := make(chan error)
	for _, target := range q.targets {
		go func() { results <- follow(target) }()
	}
	for running := len(q.targets) - 1; running > 0; running-- {
		if err := <-results; err != nil && ctx.Err() == nil {
			a.notef("warning: %v", err)
		}
	}
	return <-results
}

// faultNotes reports a lasting fault once.
type faultNotes struct {
	a    *app
	last string
}

func (n *faultNotes) note(err error) {
	text := err.Error()
	if errors.Is(err, thole.ErrUnreachable) {
		text += "; trying again"
	}
	if text != n.last {
		n.last = text
		n.a.notef("warning: %s", text)
	}
}

// printEvent names events as kubectl's --output-watch-events does.
func (q getQuery) printEvent(a *app, kind thole.Kind, event live.Event[unstructured.Unstructured]) error {
	what := watch.Modified
	switch event.Type {
	case live.Added:
		what = watch.Added
	case live.Removed:
		what = watch.Deleted
	}
	if !q.showManagedFields {
		event.Object.SetManagedFields(nil)
	}
	line := struct {
		Type   watch.EventType `json:"type"`
		Object map[string]any  `json:"object"`
	}{what, event.Object.Object}
	if a.output == "name" {
		a.println(kindSlash(kind, event.Name))
		return nil
	}
	return printRecord(a.out, a.output, line)
}
