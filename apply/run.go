package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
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
	r.settings.Partial = opts.Partial
	return r.apply(ctx, objects)
}

// run passes the values of one call from step to step.
type run struct {
	opts     Options
	settings input.Settings
	env      execute.Env

	// These are optional. Choose returns the input to apply in place of the given one, and check can refuse a plan before anything is written.
	choose func(ctx context.Context, record *set.Record, given *input.Input) (*input.Input, error)
	check  func(context.Context, *plan.Plan) error
	// undoes is the ID of the failed revision, if the run is the rollback of one.
	undoes string
	// onlyUndoes has it prune nothing but what that run has created.
	onlyUndoes bool

	// due is set until the first look at the cluster, if that may rest on the lists of other runs.
	due *time.Time

	// The rest is filled in on the way. Steps are the plan's with their outcomes.
	plan  *plan.Plan
	steps []*plan.Step
	hold  *Hold
	// left is the record at the end, if that is known.
	left *set.Record
	// unwritten is what is still to be stored of the revision.
	unwritten history.Packed
	// room lets one step at a time delete history for the sake of a quota.
	room sync.Mutex
}

func (r *run) apply(ctx context.Context, objects []manifest.Object) (*Result, error) {
	switch {
	case len(objects) > 0 || r.opts.AllowEmpty:
	case r.opts.Source.Chart != "": // Its values may have turned it off, which is safe as long as that deletes nothing.
		r.check = func(_ context.Context, p *plan.Plan) error {
			if len(p.Cluster.Leaving) > 0 {
				return ErrEmpty
			}
			return nil
		}
	case len(r.opts.Delete) == 0 || r.opts.Prune:
		return nil, ErrEmpty
	}
	if empty := manifest.EmptyInputs(objects); len(empty) > 0 && r.opts.Prune && !r.opts.AllowEmpty {
		return nil, emptyError(strings.Join(empty, ", "))
	}
	result, err := r.bounded(ctx, "apply.Run", objects)
	if err != nil && r.opts.RollbackOnFailure && result != nil && r.env.Mode == execute.Real && ctx.Err() == nil && !errors.Is(err, ErrLeaseLost) {
		err = r.goBack(ctx, result, err)
	}
	return result, err
}

// bounded takes the steps under the run's timeout and span.
func (r *run) bounded(ctx context.Context, name string, objects []manifest.Object) (result *Result, err error) {
	ctx, span := r.env.API.Conn.Tracer().Start(ctx, name)
	defer func() { r.endSpan(span, result, err) }()
	untimed, abort := context.WithCancelCause(ctx)
	r.env.Abort = abort
	defer abort(nil)
	ctx, cancel := r.withTimeout(untimed)
	defer cancel()
	if r.plan, err = r.prepare(ctx, objects); err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
			err = fmt.Errorf("%w, before anything was changed", context.Cause(ctx))
		}
		return nil, exported(err)
	}
	r.steps, err = r.carryOut(ctx, untimed, r.plan)
	result = report(r.steps)
	if record := r.plan.Cluster.Record; r.plan.Revision != nil && !r.plan.Idle() {
		result.Revision = r.plan.Revision.Number
	} else if record != nil && record.History.Newest() != nil && !r.settings.Dissolve {
		result.Revision = record.History.Newest().Number
	}
	if r.left != nil && r.left.Exists() && !r.settings.Dissolve {
		result.Set = setOf(r.left)
	}
	if result.Hold = r.hold; r.plan.Input.RollbackTo != 0 && r.env.Lease != nil {
		result.Hold = holdOf(r.env.Lease.Record().History)
	}
	return result, err
}

func (r *run) withTimeout(ctx context.Context) (context.Context, func()) {
	if r.opts.Timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, r.opts.Timeout, timeoutError(r.opts.Timeout))
}

// emptyError names the parts of the input that have nothing in them, which may be files of a chart's values.
type emptyError string

func (e emptyError) Error() string {
	return string(e) + ": there is nothing in it, so objects may be missing from the input"
}
func (e emptyError) Unwrap() error { return ErrEmpty }

type timeoutError time.Duration

func (e timeoutError) Error() string { return fmt.Sprintf("timed out after %v", time.Duration(e)) }
func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }

// prepare reads the input, observes the cluster and plans, and takes the set's lease if the plan needs it.
func (r *run) prepare(ctx context.Context, objects []manifest.Object) (*plan.Plan, error) {
	// The record is read while the input is, which also opens the connection.
	var record *set.Record
	reading, stop := context.WithCancel(ctx)
	defer stop()
	read := make(chan error, 1)
	go func() {
		var err error
		record, err = r.readRecord(reading)
		read <- err
	}()
	given, err := input.Read(ctx, r.env.API.Conn, objects, r.settings)
	if err != nil {
		stop()
	}
	var created *plan.Step
	for err = cmp.Or(err, <-read); err == nil; record, err = r.readRecord(ctx) {
		p, err := r.makePlan(ctx, record, given)
		if err != nil {
			return nil, err
		}
		if created, err = r.lease(ctx, p, created); !errors.Is(err, set.ErrRaced) {
			return p, err
		}
	}
	return nil, err
}

func (r *run) makePlan(ctx context.Context, record *set.Record, in *input.Input) (_ *plan.Plan, err error) {
	if err := r.noteUnseen(ctx, record); err != nil {
		return nil, err
	}
	if r.choose != nil {
		if in, err = r.choose(ctx, record, in); err != nil {
			return nil, err
		}
	}
	cluster, err := (&observe.Observer{Client: r.env.Client, API: r.env.API, Input: in, Due: r.due}).Cluster(ctx, record)
	if r.due = nil; err != nil {
		return nil, err
	}
	ctx, span := r.env.API.Conn.Tracer().Start(ctx, "apply.plan")
	defer span.End()
	p := plan.Make(in, cluster)
	if r.env.Mode == execute.Real {
		execute.Resolve(ctx, r.env, p)
	}
	if r.check != nil {
		err = r.check(ctx, p)
	}
	return p, err
}

// carryOut executes the plan, and returns its steps and the run's error. Once there is only
// waiting left to do, the lease is given up, so that waiting holds up no other run.
func (r *run) carryOut(ctx, untimed context.Context, p *plan.Plan) ([]*plan.Step, error) {
	r.env.MakeRoom = func(ctx context.Context, namespace string) bool { return r.makeRoom(ctx, p, namespace) }
	x := execute.New(r.env, p)
	err := r.storeRevision(ctx, p, x.Steps, false)
	if err != nil {
		x.Stop("the revision could not be stored")
	}
	leased := p.Leased()
	err = errors.Join(err, x.Run(ctx, 0, leased))
	waits := r.env.Lease == nil || leased < p.Recovery() && !x.Stopped()
	stop := func() {}
	if waits {
		err, stop = errors.Join(err, r.release(ctx, p, x.Steps, r.waiting(p), false)), r.showAlive(ctx, p)
	}
	err = errors.Join(err, x.Run(ctx, leased, p.Recovery()))
	stop()
	objects, _ := plan.Split(x.Steps)
	if r.opts.Prune && !slices.ContainsFunc(objects, (*plan.Step).WentWrong) {
		err = errors.Join(err, observe.Unseen(p.Cluster.Unlisted))
	}
	faults := faultsOf(ctx, x.Steps, err)
	if errors.Join(faults...) != nil && untimed.Err() == nil {
		again, cancel := r.withTimeout(untimed)
		faults = append(faults, faultsOf(again, x.Steps[p.Recovery():], x.Recover(again))...)
		cancel()
	}
	r.leaveReceipt(ctx, p, x.Steps)
	if r.env.Lease == nil && !r.opts.Wait {
		r.left = p.Cluster.Record
	}
	if waits {
		faults = append(faults, r.noteEnd(ctx, p, x.Steps, errors.Join(faults...)))
	} else {
		failure := errors.Join(faults...)
		faults = append(faults, r.release(ctx, p, x.Steps, ending(p, failure), failure == nil))
		r.left = r.env.Lease.Record()
	}
	if r.opts.ReadBack && r.env.Mode == execute.Real {
		faults = append(faults, parallel.Map(r.opts.Concurrency, objects, func(s *plan.Step) error { return r.readBack(ctx, s) })...)
	}
	return x.Steps, errors.Join(faults...)
}

func (r *run) readBack(ctx context.Context, s *plan.Step) (err error) {
	if s.Stored == nil && s.Live() != nil && s.Action != plan.Failed {
		s.Stored, err = r.env.API.Get(ctx, s.Address)
	}
	return exported(s.Object.Fail(err))
}

// endSpan puts no error's text into the span, since that may quote an object.
func (r *run) endSpan(span trace.Span, result *Result, err error) {
	defer span.End()
	span.SetAttributes(attribute.Bool("thole.dry_run", r.env.Mode != execute.Real))
	if r.settings.Set != nil {
		span.SetAttributes(attribute.String("thole.set", r.settings.Set.String()))
	}
	if result != nil && span.IsRecording() {
		counts := map[Action]int{}
		for i := range result.Changes {
			counts[result.Changes[i].Action]++
		}
		for action, n := range counts {
			span.SetAttributes(attribute.Int("thole.objects."+string(action), n))
		}
	}
	if err != nil {
		span.SetStatus(codes.Error, "")
	}
}
