// Package reconcile runs a function for each object of a live query that changes.
//
// It adds to package live what a controller needs: a queue that holds each
// object once, retries with backoff, several workers, children mapped to their
// owner, and election. Since the view includes the client's own writes, a call
// always sees what the previous one did.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/election"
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
// once for the same key. After an error or a panic it is called again, with backoff.
type Func[T any] func(context.Context, Request[T]) (Result, error)

// Options tunes [Run]. The zero value works.
type Options struct {
	// Workers is how many calls may run at once. The default is 1.
	Workers int
	// Triggers are further queries of the same view whose changes cause calls.
	Triggers []Trigger
	// MinBackoff is the pause after a key's first failure, 10 ms by default. It
	// doubles with each further one up to MaxBackoff, 5 minutes by default.
	MinBackoff, MaxBackoff time.Duration
	// OnError hears of each failure, possibly from several goroutines at once.
	// The key is zero for an error that concerns a whole query, such as a forbidden one.
	OnError func(Key, error)
	// Election, if set, keeps the function from running in more than one process.
	Election *Election
}

// Election names a Lease that processes compete for.
type Election struct {
	Client *thole.Client
	// Namespace defaults to the client's.
	Namespace, Name string
	// Identity defaults to the host's name and a random suffix.
	Identity string
	// Duration is how long the others wait for a leader that has died: 15 s by default, at least 1 s.
	Duration time.Duration
}

// ErrLeadershipLost is returned by [Run] when its Lease could not be renewed.
var ErrLeadershipLost = election.ErrLost

// Run calls fn for every object of the query, and again whenever one changes,
// until ctx ends; it then waits for the calls in progress and returns nil. The
// caller runs the view, and Run returns [live.ErrStopped] if that ends first.
//
// While the query or that of a trigger is stale or cannot be read, calls are put
// off: acting on what may be missing is how duplicates come about.
//
// With an election, Run waits to be the leader, and refreshes the view before
// its first call so as to see all that the last leader wrote.
func Run[T any](ctx context.Context, view *live.View, query *live.Query[T], fn Func[T], options Options) error {
	options.Workers = cmp.Or(options.Workers, 1)
	options.MinBackoff = cmp.Or(options.MinBackoff, 10*time.Millisecond)
	options.MaxBackoff = cmp.Or(options.MaxBackoff, max(5*time.Minute, options.MinBackoff))
	e := options.Election
	switch {
	case options.Workers < 0:
		return fmt.Errorf("reconcile: Workers is %d", options.Workers)
	case options.MinBackoff < 0 || options.MaxBackoff < options.MinBackoff:
		return fmt.Errorf("reconcile: cannot back off from %s to %s", options.MinBackoff, options.MaxBackoff)
	case e != nil && e.Client == nil:
		return errors.New("reconcile: the election has no client")
	}
	if options.OnError == nil {
		options.OnError = func(Key, error) {}
	}
	r := &runner[T]{Options: options, view: view, query: query, fn: fn}
	if status, ok := r.find(view.Snapshot(), func(s live.State) bool { return s == live.Untracked }); ok {
		return fmt.Errorf("reconcile: a query is dropped or belongs to another view: %w", status.Err)
	}
	if e == nil {
		return r.run(ctx)
	}
	lease := election.Options{Namespace: e.Namespace, Name: e.Name, Identity: e.Identity, Duration: e.Duration}
	return election.Run(ctx, e.Client, lease, func(ctx context.Context) error {
		if err := view.Refresh(ctx); err != nil && ctx.Err() == nil {
			return err
		}
		return r.run(ctx)
	})
}

type runner[T any] struct {
	Options
	view  *live.View
	query *live.Query[T]
	fn    Func[T]
	queue workqueue.TypedRateLimitingInterface[Key]
}

// find returns the status of the first query whose state matches.
func (r *runner[T]) find(s *live.Snapshot, match func(live.State) bool) (live.Status, bool) {
	status := r.query.Status(s)
	for _, trigger := range r.Triggers {
		if !match(status.State) {
			status = trigger.status(s)
		}
	}
	return status, match(status.State)
}

func notCurrent(s live.State) bool { return s != live.Current }

func (r *runner[T]) run(ctx context.Context) error {
	r.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](r.MinBackoff, r.MaxBackoff))
	working, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for range r.Workers {
		workers.Go(func() { r.work(working) })
	}
	err := r.enqueue(ctx)
	stop()
	r.queue.ShutDown()
	workers.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (r *runner[T]) enqueue(ctx context.Context) error {
	last := live.Current
	for prev, next := range r.view.Updates(ctx) {
		if status, ok := r.find(next, func(s live.State) bool { return s == live.Failed || s == live.Untracked }); ok {
			return fmt.Errorf("reconcile: %w", status.Err)
		}
		status, held := r.find(next, notCurrent)
		if held && status.State != last && status.Err != nil {
			r.OnError(Key{}, fmt.Errorf("waiting for a query that is %s: %w", status.State, status.Err))
		}
		last = status.State
		for change := range r.query.Changes(prev, next) {
			r.queue.Add(Key{change.Namespace, change.Name})
		}
		for _, trigger := range r.Triggers {
			trigger.fire(prev, next, r.query.Status(next).Kind, r.queue.Add, r.OnError)
		}
	}
	return live.ErrStopped
}

func (r *runner[T]) work(ctx context.Context) {
	for {
		key, shutDown := r.queue.Get()
		if shutDown {
			return
		}
		snapshot := r.current(ctx)
		if snapshot == nil {
			return
		}
		result, err := r.call(ctx, key, snapshot)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			r.OnError(key, err)
			r.queue.AddRateLimited(key)
		default:
			r.queue.Forget(key)
			if result.RequeueAfter > 0 {
				r.queue.AddAfter(key, result.RequeueAfter)
			}
		}
		r.queue.Done(key)
	}
}

// current waits for a snapshot in which every query can be trusted. It returns nil at the end.
func (r *runner[T]) current(ctx context.Context) *live.Snapshot {
	now := r.view.Snapshot()
	if _, held := r.find(now, notCurrent); !held && ctx.Err() == nil {
		return now
	}
	for _, next := range r.view.Updates(ctx) {
		if _, held := r.find(next, notCurrent); !held {
			return next
		}
	}
	return nil
}

func (r *runner[T]) call(ctx context.Context, key Key, snapshot *live.Snapshot) (result Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	object, err := r.query.Get(snapshot, key.Namespace, key.Name)
	switch {
	case errors.Is(err, live.ErrOutOfScope):
		return Result{}, nil // A trigger has named somebody else's object.
	case err != nil && !apierrors.IsNotFound(err):
		return Result{}, err
	}
	return r.fn(ctx, Request[T]{Key: key, Object: object, Snapshot: snapshot})
}
