package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/execute"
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
	return r.apply(ctx, objects)
}

// run passes the values of one call from step to step.
type run struct {
	opts     Options
	settings input.Settings
	env      execute.Env
	// noSet is set once a set that is to be deleted is known not to exist.
	noSet bool
}

func (r *run) apply(ctx context.Context, objects []manifest.Object) (*Result, error) {
	if len(objects) == 0 && !r.opts.AllowEmpty && (len(r.opts.Delete) == 0 || r.opts.Prune) {
		return nil, ErrEmpty
	}
	if empty := manifest.EmptyInputs(objects); len(empty) > 0 && r.opts.Prune && !r.opts.AllowEmpty {
		return nil, fmt.Errorf("%s: %w", strings.Join(empty, ", "), ErrEmpty)
	}
	return r.bounded(ctx, "apply.Run", objects)
}

// bounded takes the steps under the run's timeout and span.
func (r *run) bounded(ctx context.Context, name string, objects []manifest.Object) (result *Result, err error) {
	ctx, span := r.env.API.Conn.Tracer().Start(ctx, name)
	defer func() { r.endSpan(span, result, err) }()
	if r.opts.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, r.opts.Timeout, timeoutError(r.opts.Timeout))
		defer cancel()
	}
	ctx, r.env.Abort = context.WithCancelCause(ctx)
	defer r.env.Abort(nil)
	p, err := r.prepare(ctx, objects)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, context.Cause(ctx)) {
			err = fmt.Errorf("%w, before anything was changed", context.Cause(ctx))
		}
		return nil, exported(err)
	}
	steps, err := r.carryOut(ctx, p)
	result, faults := report(steps)
	if ctx.Err() != nil && (err != nil || len(faults) > 0 || slices.ContainsFunc(steps, (*plan.Step).WentWrong)) {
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
	in, err := input.Read(ctx, r.env.API.Conn, objects, r.settings)
	if err != nil {
		stop()
	}
	var created *plan.Step
	for err = cmp.Or(err, <-read); err == nil; record, err = r.readRecord(ctx) {
		cluster, err := (&observe.Observer{Client: r.env.Client, API: r.env.API, Input: in}).Cluster(ctx, record)
		if err != nil {
			return nil, err
		}
		planning, span := r.env.API.Conn.Tracer().Start(ctx, "apply.plan")
		p := plan.Make(in, cluster)
		if r.env.Mode == execute.Real {
			execute.Resolve(planning, r.env, p)
		}
		span.End()
		if created, err = r.lease(ctx, p, created); !errors.Is(err, set.ErrRaced) {
			return p, err
		}
	}
	return nil, err
}

// carryOut executes the plan. If nothing is written after the barrier, the lease is given up before it, so that waiting holds up no other run.
func (r *run) carryOut(ctx context.Context, p *plan.Plan) ([]*plan.Step, error) {
	x := execute.New(r.env, p)
	objects, deletions := plan.Split(p.Steps)
	leased := len(objects)
	if slices.ContainsFunc(deletions, (*plan.Step).Writes) {
		leased = len(p.Steps)
	}
	faults := []error{x.Run(ctx, 0, leased), r.release(ctx, p, x.Steps), x.Run(ctx, leased, len(p.Steps)), r.noteJobEnds(ctx, x.Steps)}
	if r.opts.Prune && !slices.ContainsFunc(x.Steps[:len(objects)], (*plan.Step).WentWrong) {
		faults = append(faults, observe.Unseen(p.Cluster.Unlisted))
	}
	if r.opts.ReadBack && r.env.Mode == execute.Real {
		faults = append(faults, parallel.Map(r.opts.Concurrency, x.Steps[:len(objects)], func(s *plan.Step) error { return r.readBack(ctx, s) })...)
	}
	r.noSet = r.settings.Dissolve && !p.Cluster.Record.Exists() && len(deletions) == 0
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
