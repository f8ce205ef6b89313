package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest"
)

// Run applies the objects, which it neither changes nor keeps.
//
// A fault in the input or the options is found before the first write, and the
// result is then nil. After that the result lists every object, also when there
// is an error: one object's failure stops only those that need it, and all
// deleting. The error joins an [*ObjectError] for each failure.
func Run(ctx context.Context, c *thole.Client, objects []manifest.Object, opts Options) (*Result, error) {
	r, err := newRun(c, opts)
	if err != nil {
		return nil, err
	}
	return r.apply(ctx, objects)
}

// run is the state of one call.
type run struct {
	client    *thole.Client
	api       *api
	opts      Options
	namespace string
	digestKey string
	// abort ends the run for a reason that concerns every object.
	abort func(error)
	// approved limits deleting to what a plan showed. Nil sets no limit.
	approved map[types.UID]bool
	noWait   bool
	// dissolve deletes the set's record after its last member.
	dissolve bool

	items       []*item
	byID        map[ID]*item
	definitions map[schema.GroupVersionKind]*definition
	deletions   []*target
	// removed lists the targets of deleting and pruning, in order.
	removed []*target
	// pruned is set once every member that left the input is among them.
	pruned bool

	set    *record.Ref
	setID  string
	record *record.Record
	hold   *record.Hold
	roster roster
	// dependants names, for each owner of objects in the input, one of them.
	dependants map[types.UID]ID
	// home is the record's Namespace, if it had to be applied before the record.
	home *item
	// jobEnds says of each self-deleting Job that was seen to end whether it completed. Telling guards it.
	jobEnds map[*item]bool

	troubled      atomic.Bool
	unreachable   atomic.Int32
	telling       sync.Mutex
	readiness     memo[ID, error]
	schemas       memo[schema.GroupVersion, map[string]fields.Schema]
	autoscalers   memo[schema.GroupKind, autoscalers]
	scaledByInput func() map[ID]bool
}

// cleanupGrace is the time allowed, after a run was stopped, for what must not be left half done.
const cleanupGrace = 3 * time.Second

// afterGrace calls cancel when the grace that follows the end of ctx is over.
func afterGrace(ctx context.Context, cancel func()) (stop func() bool) {
	return context.AfterFunc(ctx, func() { time.AfterFunc(cleanupGrace, cancel) })
}

func newRun(c *thole.Client, opts Options) (*run, error) {
	switch {
	case opts.Prune && opts.Set == "":
		return nil, errors.New("pruning needs a set, which says what may be deleted")
	case opts.Concurrency < 0 || opts.LeaseDuration < 0:
		return nil, errors.New("neither the concurrency nor the lease's duration can be negative")
	case slices.Contains(opts.TakeOver, ""):
		return nil, errors.New("a manager to take over has no name")
	}
	link := (*conn.Conn)(c)
	opts.Concurrency = cmp.Or(opts.Concurrency, DefaultConcurrency)
	opts.LeaseDuration = cmp.Or(opts.LeaseDuration, DefaultLeaseDuration)
	opts.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	r := &run{
		client:      c,
		api:         &api{conn: link, limiter: newLimiter(opts.Concurrency), manager: cmp.Or(opts.FieldManager, link.FieldManager())},
		opts:        opts,
		namespace:   cmp.Or(opts.Namespace, c.Namespace()),
		byID:        map[ID]*item{},
		jobEnds:     map[*item]bool{},
		definitions: map[schema.GroupVersionKind]*definition{},
	}
	r.digestKey, r.scaledByInput = digestKey(r.api.manager), sync.OnceValue(r.targetsInInput)
	if opts.Set == "" {
		return r, nil
	}
	r.set = &record.Ref{Namespace: r.namespace, Name: opts.Set}
	r.setID = r.set.ID()
	if err := r.set.Validate(); err != nil {
		return nil, err
	}
	return r, r.store().Permit()
}

func (r *run) dry() bool { return r.opts.DryRun != DryRunNone }

func (r *run) approves(uid types.UID) bool { return r.approved == nil || r.approved[uid] }

func (r *run) tell(e Event) {
	if r.opts.Progress == nil {
		return
	}
	if e.Change != nil {
		e.Change = new(*e.Change)
	}
	r.telling.Lock()
	defer r.telling.Unlock()
	r.opts.Progress(e)
}

func (r *run) waiting(id ID, reason string) {
	r.tell(Event{ID: id, Phase: PhaseWaiting, Reason: reason})
}

// bounded runs the steps under the run's timeout and span, and gathers the
// result. The steps report whether they got as far as any object.
func (r *run) bounded(ctx context.Context, name string, steps func(context.Context) (bool, error)) (result *Result, err error) {
	ctx, span := r.span(ctx, name)
	defer func() { r.endRunSpan(span, result, err) }()
	if r.opts.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, r.opts.Timeout, timeoutError(r.opts.Timeout))
		defer cancel()
	}
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	begun, err := steps(ctx)
	if !begun {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
			err = fmt.Errorf("%w, before anything was changed", context.Cause(ctx))
		}
		return nil, err
	}
	result, faults := r.gather()
	if ctx.Err() != nil && (err != nil || len(faults) > 0 || result.Count(Skipped) > 0) {
		if errors.Is(err, ctx.Err()) {
			err = nil
		}
		faults = append(faults, context.Cause(ctx))
	}
	return result, errors.Join(append(faults, err)...)
}

type timeoutError time.Duration

func (e timeoutError) Error() string { return fmt.Sprintf("timed out after %v", time.Duration(e)) }
func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }

func (r *run) gather() (*Result, []error) {
	result := &Result{Changes: make([]Change, 0, len(r.items)+len(r.removed))}
	for _, it := range r.items {
		result.Changes = append(result.Changes, *it.outcome)
	}
	for _, t := range r.removed {
		result.Changes = append(result.Changes, *t.outcome)
	}
	var faults []error
	for i := range result.Changes {
		if err := result.Changes[i].Err; err != nil {
			faults = append(faults, err)
		}
	}
	return result, faults
}

func (r *run) apply(ctx context.Context, objects []manifest.Object) (*Result, error) {
	if len(objects) == 0 && !r.opts.AllowEmpty && (len(r.opts.Delete) == 0 || r.opts.Prune) {
		return nil, fmt.Errorf("%w; if that is meant, pass --allow-empty", ErrEmpty)
	}
	if empty := manifest.EmptyInputs(objects); len(empty) > 0 && r.opts.Prune && !r.opts.AllowEmpty {
		return nil, fmt.Errorf("%s: %w; if that is meant, pass --allow-empty", strings.Join(empty, ", "), ErrEmpty)
	}
	return r.bounded(ctx, "apply.Run", func(ctx context.Context) (bool, error) {
		if err := r.begin(ctx, objects); err != nil {
			return false, err
		}
		r.act(ctx)
		err := r.release(ctx, r.prune(ctx))
		if r.opts.ReadBack && !r.dry() {
			err = errors.Join(err, r.readBack(ctx))
		}
		if err == nil && r.opts.Wait && !r.dry() && !r.troubled.Load() {
			err = r.wait(ctx)
		}
		return true, errors.Join(err, r.noteJobEnds(ctx))
	})
}

// begin does all that comes before the first write to a member.
func (r *run) begin(ctx context.Context, objects []manifest.Object) error {
	// The record is read while the input is prepared, which also opens the connection.
	reading, stop := context.WithCancel(ctx)
	defer stop()
	read := make(chan error, 1)
	go func() { read <- r.readRecord(reading) }()
	if err := r.prepare(ctx, objects); err != nil {
		stop()
		<-read
		return err
	}
	for err := <-read; ; err = r.readRecord(ctx) {
		if err != nil {
			return err
		}
		if err := r.observe(ctx); err != nil {
			return err
		}
		r.settle(ctx)
		if err := r.lease(ctx); !errors.Is(err, record.ErrRaced) {
			return err
		}
	}
}

func (r *run) readBack(ctx context.Context) error {
	var mu sync.Mutex
	var faults []error
	each(r.opts.Concurrency, r.items, func(it *item) {
		if it.outcome.stored != nil || it.outcome.metadata == nil {
			return
		}
		live, err := r.api.get(ctx, it.address)
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			faults = append(faults, it.blame(err))
		} else if live != nil {
			it.outcome.stored = seal(live.raw)
		}
	})
	return errors.Join(faults...)
}
