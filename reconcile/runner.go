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

	"github.com/thole-dev/thole/live"
)

// updateInterval is short enough not to be noticed, and still gathers a burst of changes into few steps.
const updateInterval = 2 * time.Millisecond

var errTimeout = errors.New("the call timed out")

// runner is one call of Run.
type runner[T any] struct {
	Options
	view    *live.View
	query   *live.Query[T]
	fn      Func[T]
	queue   workqueue.TypedRateLimitingInterface[Key]
	metrics callMetrics

	mu            sync.Mutex
	started       map[Key]time.Time // the calls in progress
	leaseLost     bool
	reportedState live.State
	reportedAt    time.Time
}

// find returns the status of the first query whose state matches.
func (r *runner[T]) find(s *live.Snapshot, match func(live.State) bool) (live.Status, bool) {
	status := r.query.Status(s)
	for _, trigger := range r.Triggers {
		if trigger.status != nil && !match(status.State) {
			status = trigger.status(s)
		}
	}
	return status, match(status.State)
}

func notCurrent(s live.State) bool { return s != live.Current }

// run does what every replica does, and then the leader's part.
func (r *runner[T]) run(ctx context.Context) error {
	r.metrics = r.Monitor.metrics.of(r.Name, r.Workers)
	defer r.Monitor.metrics.queueStopped(r.Name)
	r.queue = workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](r.MinBackoff, r.MaxBackoff),
		workqueue.TypedRateLimitingQueueConfig[Key]{Name: r.Name, MetricsProvider: r.Monitor.metrics})
	defer r.queue.ShutDown()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { r.watchForTrouble(ctx) })
	for _, trigger := range r.Triggers {
		if trigger.channel != nil {
			background.Go(func() { r.receive(ctx, trigger.channel) })
		}
	}
	if r.Election == nil {
		return r.lead(ctx)
	}
	return r.Election.lead(ctx, cmp.Or(r.Election.Monitor, r.Monitor), r.OnError, func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.leaseLost = errors.Is(context.Cause(ctx), ErrLeadershipLost)
		})()
		if err := r.view.Refresh(ctx); err != nil && ctx.Err() == nil {
			return err
		}
		return r.lead(ctx)
	})
}

func (r *runner[T]) receive(ctx context.Context, keys <-chan Key) {
	for {
		select {
		case <-ctx.Done():
			return
		case key, open := <-keys:
			if !open {
				return
			}
			r.queue.Add(key)
		}
	}
}

func (r *runner[T]) lead(ctx context.Context) error {
	// A channel's keys may be waiting already, and a call may read any query of the view.
	_ = r.view.Wait(ctx) // Where this fails, so does enqueue.
	var workers sync.WaitGroup
	defer workers.Wait()
	defer r.queue.ShutDown()
	working, stop := context.WithCancel(ctx)
	defer stop()
	for range r.Workers {
		workers.Go(func() { r.work(working) })
	}
	if err := r.enqueue(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (r *runner[T]) enqueue(ctx context.Context) error {
	for prev, next := range r.view.UpdatesEvery(ctx, updateInterval) {
		if status, ok := r.find(next, func(s live.State) bool { return s == live.Failed || s == live.Untracked }); ok {
			return fmt.Errorf("reconcile: %w", status.Err)
		}
		r.reportTrouble(next)
		for change := range r.query.Changes(prev, next) {
			if accepts(r.Filters, change) {
				r.queue.Add(Key{change.Namespace, change.Name})
			}
		}
		for _, trigger := range r.Triggers {
			if trigger.fire != nil {
				trigger.fire(prev, next, trigger.filters, r.query.Status(next).Kind, r.queue.Add, r.OnError)
			}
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
		switch {
		case snapshot == nil:
			r.queue.Done(key)
			return
		case key.Namespace != "" && !r.query.Status(snapshot).Kind.Namespaced:
			r.queue.Add(Key{Name: key.Name}) // One object must have one key, or two workers could get it.
		default:
			r.process(ctx, key, snapshot)
		}
		r.queue.Done(key)
	}
}

// current waits for a snapshot in which every query can be trusted. It returns nil at the end.
func (r *runner[T]) current(ctx context.Context) *live.Snapshot {
	now := r.view.Snapshot()
	if _, wait := r.find(now, notCurrent); !wait && ctx.Err() == nil {
		return now
	}
	for _, next := range r.view.UpdatesEvery(ctx, updateInterval) {
		if _, wait := r.find(next, notCurrent); !wait {
			return next
		}
	}
	return nil
}

// process makes one call, and decides when the next one for its key is due.
func (r *runner[T]) process(ctx context.Context, key Key, snapshot *live.Snapshot) {
	object, err := r.query.Get(snapshot, key.Namespace, key.Name)
	var result Result
	switch {
	case errors.Is(err, live.ErrOutOfScope):
		return // A trigger has named somebody else's object.
	case err == nil || apierrors.IsNotFound(err):
		result, err = r.call(ctx, Request[T]{Key: key, Object: object, Snapshot: snapshot})
	}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return // The call was told to stop.
	}
	r.metrics.count(result, err)
	if err != nil {
		r.OnError(key, err)
	}
	if err != nil && !errors.Is(err, ErrTerminal) {
		r.queue.AddRateLimited(key)
		return
	}
	r.queue.Forget(key)
	if err == nil && result.RequeueAfter > 0 {
		r.queue.AddAfter(key, result.RequeueAfter)
	}
}

func (r *runner[T]) call(ctx context.Context, request Request[T]) (result Result, err error) {
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Timeout, errTimeout)
		defer cancel()
	}
	defer r.begin(request.Key)()
	defer func() {
		if cause := recover(); cause != nil {
			r.metrics.panics.Inc()
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	result, err = r.fn(ctx, request)
	if errors.Is(context.Cause(ctx), errTimeout) {
		if r.metrics.timeouts.Inc(); err != nil {
			err = fmt.Errorf("%w after %s: %w", errTimeout, r.Timeout, err)
		}
	}
	return result, err
}

// begin notes a call as in progress, for the metrics and the health check.
func (r *runner[T]) begin(key Key) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started[key] = time.Now()
	r.metrics.active.Inc()
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.metrics.duration.Observe(time.Since(r.started[key]).Seconds())
		r.metrics.active.Dec()
		delete(r.started, key)
	}
}
