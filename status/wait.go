package status

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// ErrFailed is wrapped by the error of a wait in which a target can no longer meet the goal.
var ErrFailed = errors.New("failed")

// WaitOptions adjust [Wait]. The zero value waits for readiness.
type WaitOptions struct {
	// For is the goal of every target.
	For Goal
	// Rule, if set, judges the readiness of the objects for which it returns true, in place of [Of].
	// It is also asked about a target's Object, which may be a manifest.
	Rule func(*unstructured.Unstructured) (Status, bool)
	// KeepGoing waits for the other targets after one has failed for good.
	KeepGoing bool
	// Progress is called with a target's index whenever its result changes,
	// from the goroutine that called Wait.
	Progress func(index int, result Result)
}

const (
	// explainAfter spares a short wait the requests for pods and events.
	explainAfter = time.Second
	// explainEvery coalesces changes to pods and events.
	explainEvery = 200 * time.Millisecond
	// closingTime bounds the search for causes once a wait has gone wrong.
	closingTime = 3 * time.Second
)

// Wait watches the targets until each has met the goal once, one of them has
// failed for good, or ctx ends. It returns a result for every target, in their order.
//
// The error is nil only if all have met the goal. Otherwise it names those that
// have not and says why, and wraps [ErrFailed], ctx.Err(), or the error that
// kept a target from being read. Past a deadline Wait takes up to three seconds
// to find the causes; when ctx is cancelled it returns at once.
//
// A target that does not exist is waited for, unless it has a UID. A crash loop,
// a failing image pull and a pod without a node can all heal: they are reported
// as the cause, and do not end the wait.
func Wait(ctx context.Context, c *thole.Client, targets []Target, options WaitOptions) ([]Result, error) {
	ctx, span := (*conn.Conn)(c).Tracer().Start(ctx, "status.Wait", trace.WithAttributes(
		attribute.Int("thole.targets", len(targets)), attribute.Bool("thole.wait.deletion", options.For.mode == forDeletion)))
	defer span.End()

	work, stop := context.WithCancel(context.WithoutCancel(ctx))
	w := newWaiter(work, c, options)
	w.maxLogs = maxLogs
	for _, target := range targets {
		w.add(target)
	}
	w.spawn(func() { w.resolve(targets) })
	w.run(ctx)
	stop()
	results, err := w.results(), w.err(ctx)
	if err != nil {
		// The text quotes controllers and containers, and stays out of traces.
		span.SetStatus(codes.Error, "not every target met the goal")
	}
	return results, err
}

// waiter is one call of Wait, or one round of Check or Explain.
// Only the goroutine in run touches its state; others post functions to it.
type waiter struct {
	client  *thole.Client
	options WaitOptions
	// work outlives the caller's deadline by the closing time.
	work       context.Context
	goroutines sync.WaitGroup
	inbox      chan func()

	items  []*item
	open   int // items that have neither met the goal nor failed
	failed bool
	// loading counts the first lists and lookups under way.
	loading int
	// fault is the last error after which a watch went on, until that watch is heard from again.
	fault error

	beneath map[string]*beneath // by namespace
	changed bool                // since causes were last worked out
	maxLogs int                 // targets whose logs may be read

	expectations map[schema.GroupVersionKind]expectation

	classes     map[string]classLookup
	claimEvents map[string]bool // namespaces in which events stand in for classes
	unconsumed  map[types.UID]bool
}

func newWaiter(work context.Context, c *thole.Client, options WaitOptions) *waiter {
	return &waiter{
		client: c, options: options, work: work, inbox: make(chan func(), 256),
		beneath: map[string]*beneath{}, expectations: map[schema.GroupVersionKind]expectation{},
		classes: map[string]classLookup{}, claimEvents: map[string]bool{}, unconsumed: map[types.UID]bool{},
	}
}

func (w *waiter) add(target Target) *item {
	it := &item{index: len(w.items), result: Result{Target: target, Status: Status{Unknown, "not read yet"}}}
	w.items = append(w.items, it)
	w.open++
	return it
}

// results may be called once the context of the waiter's work has ended.
func (w *waiter) results() []Result {
	w.goroutines.Wait()
	results := make([]Result, len(w.items))
	for i, it := range w.items {
		results[i] = it.result
	}
	return results
}

func (w *waiter) run(ctx context.Context) {
	ticker := time.NewTicker(explainEvery)
	defer ticker.Stop()
	started, done := time.Now(), ctx.Done()
	var closing <-chan time.Time
	for w.open > 0 || w.failed {
		if closing == nil && (done == nil && ctx.Err() != nil || w.failed && (w.open == 0 || !w.options.KeepGoing)) {
			closing = time.After(closingTime)
		}
		if closing != nil && w.loading == 0 {
			if w.explain(); w.loading == 0 {
				return
			}
		}
		select {
		case act := <-w.inbox:
			act()
		case <-ticker.C:
			if closing != nil || time.Since(started) >= explainAfter {
				w.explain()
			}
		case <-done:
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return
			}
			done = nil
		case <-closing:
			return
		}
	}
}

// post hands act to the goroutine that owns the state.
func (w *waiter) post(act func()) {
	select {
	case w.inbox <- act:
	case <-w.work.Done():
	}
}

// spawn runs a lookup, which counts as loading until what it posted has been acted on.
func (w *waiter) spawn(lookup func()) {
	w.loading++
	w.goroutines.Go(func() {
		lookup()
		w.post(func() { w.loading-- })
	})
}

// after posts act once the pause is over.
func (w *waiter) after(pause time.Duration, act func()) {
	w.goroutines.Go(func() {
		if conn.Sleep(w.work, pause) == nil {
			w.post(act)
		}
	})
}

// resolve finds the targets' kinds and starts watching those that need it.
func (w *waiter) resolve(targets []Target) {
	type resolved struct {
		kind thole.Kind
		err  error
	}
	kinds := map[schema.GroupVersionKind]resolved{}
	for _, target := range targets {
		if _, ok := kinds[target.Kind]; ok {
			continue
		}
		kind, err := w.client.ResolveGVK(w.work, target.Kind)
		if errors.Is(err, thole.ErrUnknownKind) && w.options.For.mode == forDeletion && target.Kind.Version != "" {
			// The object may live on under another version.
			kind, err = w.client.ResolveGVK(w.work, target.Kind.GroupKind().WithVersion(""))
		}
		kinds[target.Kind] = resolved{kind, err}
	}
	w.post(func() {
		watched := map[schema.GroupVersionKind][]*item{}
		for _, it := range w.items {
			r := kinds[it.result.Target.Kind]
			if w.begin(it, r.kind, r.err); !it.settled {
				gvk := it.kind.GroupVersionKind()
				watched[gvk] = append(watched[gvk], it)
			}
		}
		for _, items := range watched {
			w.watchKind(items)
		}
	})
}

// err sums up a wait that has ended.
func (w *waiter) err(ctx context.Context) error {
	const named = 5
	var failed, pending []*item
	for _, it := range w.items {
		if it.err != nil {
			failed = append(failed, it)
		} else if !it.settled {
			pending = append(pending, it)
		}
	}
	e := &waitError{}
	listed := failed
	if len(pending) > 0 && ctx.Err() != nil {
		e.causes, listed = append(e.causes, ctx.Err()), append(listed, pending...)
		e.text = "interrupted while waiting for "
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			e.text = "timed out waiting for "
		}
	}
	if len(listed) == 0 {
		return nil
	}
	for _, it := range failed {
		e.causes = append(e.causes, it.err)
	}
	var lines []string
	for _, it := range listed[:min(len(listed), named)] {
		name := it.result.Target.String()
		if it.result.State == Failed {
			name += " failed"
		}
		lines = append(lines, joined(name, it.result.Why()))
	}
	if len(listed) > named {
		lines = append(lines, fmt.Sprintf("and %d more", len(listed)-named))
	}
	if w.fault != nil && len(pending) > 0 && pending[0].result.State != Unknown {
		lines = append(lines, "the watch was last interrupted by: "+w.fault.Error())
	}
	e.text += strings.Join(lines, "; ")
	return e
}

type waitError struct {
	text   string
	causes []error
}

func (e *waitError) Error() string   { return e.text }
func (e *waitError) Unwrap() []error { return e.causes }
