// Package reconcile runs a function for each object of a live query that changes.
//
// It adds to package live what a controller needs: a queue that holds each
// object once, retries with backoff, several workers, children mapped to their
// owner, finalizers, election, and metrics. Since the view includes the client's own writes, a call
// always sees what the previous one did.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/live"
)

// Key names an object. The namespace is empty for kinds that have none.
type Key struct{ Namespace, Name string }

func (k Key) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// Request is one call of a [Func].
type Request[T any] struct {
	Key
	// Object is the function's own copy. It is nil if the object has been deleted or has left the query.
	Object *T
	// Snapshot was taken just before the call, and is where Object comes from.
	Snapshot *live.Snapshot
}

// Result is what a successful call asks for. The zero value waits for the next change.
type Result struct {
	// RequeueAfter, if positive, calls again after this long even if nothing changes.
	RequeueAfter time.Duration
}

// Func brings the world into line with one object. It is never called twice at
// once for the same key. After an error or a panic it is called again, with backoff,
// unless the error is [Terminal].
type Func[T any] func(context.Context, Request[T]) (Result, error)

// ErrTerminal is in every error that [Terminal] returns.
var ErrTerminal = errors.New("not retried")

// Terminal marks an error that another call would not cure, such as a mistake in the object's
// spec. It is reported as any other, and the next call waits for a change. Terminal(nil) is nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w (%w)", err, ErrTerminal)
}

// Options tunes [Run]. The zero value works.
type Options struct {
	// Name names the controller in logs and metrics. The default is the name of the object's Go type, in lower case.
	Name string
	// Workers is how many calls may run at once. The default is 1.
	Workers int
	// Filters must all accept an update of an object for it to cause a call. They do not apply to triggers.
	Filters []Filter
	// Triggers are further causes of calls: other queries of the same view, or channels.
	Triggers []Trigger
	// Timeout, if set, ends the context of each call after this long.
	Timeout time.Duration
	// MinBackoff is the pause after a key's first failure, 10 ms by default. It
	// doubles with each further one up to MaxBackoff, 5 minutes by default.
	MinBackoff, MaxBackoff time.Duration
	// OnError hears of each failure, possibly from several goroutines at once. The key is zero
	// for an error that concerns no one object, such as a forbidden query. Without OnError,
	// failures go to the logger of the view's client, or if it has none to slog's default.
	OnError func(Key, error)
	// Election, if set, keeps the function from running in more than one process.
	Election *Election
	// Monitor, if set, serves the controller's health, readiness and metrics.
	Monitor *Monitor
}

// Run calls fn for every object of the query, and again whenever one changes,
// until ctx ends; it then waits for the calls in progress and returns nil. The
// caller runs the view, and Run returns [live.ErrStopped] if that ends first.
//
// While the query or that of a trigger is stale or cannot be read, calls are put
// off: acting on what may be missing is how duplicates come about.
//
// Changes reach the function within milliseconds, whatever the view's interval.
// Before it returns, Run gives the client's queued Events ten seconds to be sent.
//
// With an election, Run waits to be the leader, and refreshes the view before
// its first call so as to see all that the last leader wrote.
func Run[T any](ctx context.Context, view *live.View, query *live.Query[T], fn Func[T], options Options) (err error) {
	typeName, _, _ := strings.Cut(reflect.TypeFor[T]().Name(), "[")
	options.Name = cmp.Or(options.Name, strings.ToLower(typeName), "controller")
	options.Workers = cmp.Or(options.Workers, 1)
	options.MinBackoff = cmp.Or(options.MinBackoff, 10*time.Millisecond)
	options.MaxBackoff = cmp.Or(options.MaxBackoff, max(5*time.Minute, options.MinBackoff))
	options.Monitor = cmp.Or(options.Monitor, new(Monitor))
	if options.OnError == nil {
		options.OnError = logFailures((*conn.Conn)(view.Client()), options.Name)
	}
	r := &runner[T]{Options: options, view: view, query: query, fn: fn, started: map[Key]time.Time{}}
	if err := r.check(); err != nil {
		return fmt.Errorf("reconcile: %w", err)
	}
	ended, err := r.Monitor.add(&member{name: r.Name, unique: true, ready: r.ready, healthy: r.healthy})
	if err != nil {
		return fmt.Errorf("reconcile: %w", err)
	}
	defer flushEvents(ctx, view.Client(), r.OnError)
	defer func() { ended(err) }()
	// When one context ends both, the view can stop before that has reached the contexts derived here.
	if err = r.run(ctx); errors.Is(err, live.ErrStopped) && ctx.Err() != nil {
		return nil
	}
	return err
}

func (r *runner[T]) check() error {
	switch {
	case r.Workers < 0:
		return fmt.Errorf("Workers is %d", r.Workers) //nolint:staticcheck // It is the field's name.
	case r.Timeout < 0:
		return fmt.Errorf("the timeout %s is negative", r.Timeout)
	case r.MinBackoff < 0 || r.MaxBackoff < r.MinBackoff:
		return fmt.Errorf("cannot back off from %s to %s", r.MinBackoff, r.MaxBackoff)
	case r.Election != nil && r.Election.Client == nil:
		return errNoClient
	}
	err := checkFilters(r.Filters, new(T))
	for _, trigger := range r.Triggers {
		err = errors.Join(err, trigger.check())
	}
	if err != nil {
		return err
	}
	if status, ok := r.find(r.view.Snapshot(), func(s live.State) bool { return s == live.Untracked }); ok {
		return fmt.Errorf("a query is dropped or belongs to another view: %w", status.Err)
	}
	return nil
}
