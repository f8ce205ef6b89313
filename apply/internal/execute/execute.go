// Package execute is the fourth step of an apply: it carries out a plan. A real run
// and the two dry runs go through the same steps, each against its own [target].
package execute

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/status"
)

// Phase is where an object stands in a run.
type Phase string

// The phases, which package apply documents.
const (
	Applying Phase = "applying"
	Deleting Phase = "deleting"
	Waiting  Phase = "waiting"
	Done     Phase = "done"
	Ready    Phase = "ready"
	NotReady Phase = "not ready"
)

// Mode picks the executor.
type Mode int

// The modes.
const (
	Real Mode = iota
	ServerDryRun
	ClientDryRun
)

// Env is what an executor works with.
type Env struct {
	Client *thole.Client
	API    *api.Client
	Mode   Mode
	// Lease is nil if the run has none.
	Lease *set.Lease
	// NoWait goes on while deleted objects are still being finalized.
	NoWait bool
	// Progress gets the step once that has its outcome, and nil before.
	Progress func(id object.ID, phase Phase, reason string, step *plan.Step)
	// HookLog, if set, gets each line that a hook's containers write.
	HookLog func(id object.ID, container, line string)
	// Status is the caller's rule of readiness, or nil.
	Status func(*unstructured.Unstructured) (status.Status, bool)
	// Reviewed is what the run of a saved plan may do.
	Reviewed []plan.Reviewed
	// MakeRoom deletes some of the set's history from a namespace, and reports false if it has none to spare.
	MakeRoom func(ctx context.Context, namespace string) bool
	// Abort ends the run for a reason that concerns every object.
	Abort func(error)
}

// Executor carries out one plan, which it does not change.
type Executor struct {
	Env
	// Steps are copies of the plan's. Each gets its real outcome as it runs.
	Steps []*plan.Step

	plan     *plan.Plan
	target   target
	observer *observe.Observer
	tasks    []*task
	// byID has no hooks. They are in byRun.
	byID  map[object.ID]*task
	byRun map[*plan.HookRun]*task
	// passed is the index of the first task that the next barrier is to judge.
	passed int
	// stopped says why the steps after a barrier are skipped, if they are.
	stopped *stop

	troubled    atomic.Bool
	unreachable atomic.Int32
	readiness   parallel.Memo[object.ID, error]
}

// stop is why a run does not go on, as told of an object to write and of one to delete.
type stop struct{ writing, deleting string }

// task is a step on its way.
type task struct {
	plan.Step
	// once guards a deletion that a Service may bring forward. Done is closed when the outcome is final.
	once sync.Once
	done chan struct{}
	// replaced is set before done, if what the object contained is gone and must be applied again.
	replaced atomic.Bool
	// roomMade is when history was last deleted for the sake of this Secret.
	roomMade time.Time
}

// New returns the executor for the mode.
func New(env Env, p *plan.Plan) *Executor {
	x := &Executor{Env: env, plan: p, byID: make(map[object.ID]*task, len(p.Steps)), byRun: map[*plan.HookRun]*task{}}
	x.observer = &observe.Observer{Client: env.Client, API: env.API, Input: p.Input}
	writer := api.Writer{Client: env.API, Manager: p.Input.Manager}
	x.target = [...]target{Real: cluster{x, writer}, ServerDryRun: serverDryRun{clientDryRun{x}, writer.Dry()}, ClientDryRun: clientDryRun{x}}[env.Mode]
	for _, step := range p.Steps {
		t := &task{Step: *step, done: make(chan struct{})}
		if x.tasks, x.Steps = append(x.tasks, t), append(x.Steps, &t.Step); t.Hook != nil {
			x.byRun[t.Hook] = t
		} else {
			x.byID[t.ID] = t
		}
	}
	if env.Mode == Real && p.Doomed() {
		x.stopped = &stop{"another object of the input has failed", failedBefore.deleting}
	}
	return x
}

// Run carries out the steps from one index up to another. Each is the start or end of the plan, or that of a barrier.
// The error is of the run as a whole: that of an object is in its step.
func (x *Executor) Run(ctx context.Context, from, to int) (err error) {
	for tasks := x.tasks[from:to]; len(tasks) > 0; {
		n := slices.IndexFunc(tasks, func(t *task) bool { return t.Do == plan.DoBarrier })
		if n < 0 {
			n = len(tasks)
		}
		switch {
		case n == 0:
			err, n = errors.Join(err, x.barrier(ctx, tasks[0])), 1
		case tasks[0].Object != nil:
			x.applyAll(ctx, tasks[:n])
		default:
			err = errors.Join(err, x.deleteAll(ctx, tasks[:n]))
		}
		tasks = tasks[n:]
	}
	return err
}

var failedBefore = &stop{"an earlier step has failed", "nothing is deleted in a run with failures"}

func (x *Executor) barrier(ctx context.Context, t *task) (err error) {
	if x.stopped != nil {
		return nil
	}
	at := slices.Index(x.tasks, t)
	before := x.tasks[x.passed:at]
	if t.AwaitReady && !x.troubled.Load() {
		err = x.target.awaitAll(ctx, slices.DeleteFunc(slices.Clone(before), func(t *task) bool { return !t.IsObject() || t.Ready }))
	}
	switch {
	case x.troubled.Load() && ctx.Err() == nil:
		x.stopped = failedBefore
	case err != nil || slices.ContainsFunc(before, func(t *task) bool { return t.Action != plan.Failed && t.Err != nil }):
		x.stopped = &stop{"the objects before it are not ready", "nothing is deleted until the objects are ready"}
	case ctx.Err() != nil:
		x.Stop(runEnded)
	}
	if x.stopped != nil {
		return err
	}
	for _, hook := range t.Clears {
		err = errors.Join(err, x.target.clearHook(ctx, x.byRun[hook]))
	}
	if t.LookAgain && err == nil {
		err = x.lookAgain(ctx, x.tasks[at:])
	}
	if err != nil {
		x.stopped = failedBefore
	}
	return err
}

// Stop has all steps skipped that have not been taken.
func (x *Executor) Stop(why string) { x.stopped = &stop{why, why} }

// Stopped reports whether a step has gone wrong, so that no later one will be taken.
func (x *Executor) Stopped() bool { return x.stopped != nil || x.troubled.Load() }

const runEnded = "the run ended first"

// applyAll takes the tasks to their outcomes: stage by stage, and within a stage at once.
func (x *Executor) applyAll(ctx context.Context, tasks []*task) {
	ctx, span := x.span(ctx, "apply.act")
	defer span.End()
	// More workers than requests, so that encoding does not leave the wire idle.
	slots := make(chan struct{}, 2*x.API.Concurrency)
	var all, stage sync.WaitGroup
	for i, t := range tasks {
		if i > 0 && t.Stage != tasks[i-1].Stage {
			stage.Wait()
		}
		if t.Hook == nil && x.lostWithContainer(t) && (t.Writes() || t.Action == plan.Unchanged) {
			t.Do, t.Seen = plan.DoWrite, &observe.Object{Address: t.Address}
		}
		if !t.Writes() {
			x.finish(t, t.Outcome)
			continue
		}
		// A dry run goes on, to show all that the input would change.
		if x.stopped != nil && x.Mode == Real {
			x.finish(t, plan.Skip(x.stopped.writing))
			continue
		}
		slots <- struct{}{}
		stage.Add(1)
		// A task that has to wait may be waiting for a later one, such as a webhook's server.
		stepAside := sync.OnceFunc(func() {
			<-slots
			stage.Done()
		})
		all.Go(func() {
			defer stepAside()
			x.finish(t, x.apply(ctx, t, stepAside))
		})
	}
	all.Wait()
}

func (x *Executor) lostWithContainer(t *task) bool {
	return slices.ContainsFunc(t.Needs, func(need input.Need) bool {
		other := x.byID[need.ID]
		return other != nil && other.replaced.Load() && slices.Contains(t.Containers(), need.ID)
	})
}

func (x *Executor) finish(t *task, outcome plan.Outcome) {
	if t.Outcome = outcome; t.WentWrong() {
		x.troubled.Store(true)
	}
	x.Progress(t.ID, Done, "", &t.Step)
	close(t.done)
}

// finished returns the task for an object of the input if it has its outcome, and otherwise nil.
func (x *Executor) finished(id object.ID) *task {
	if t := x.byID[id]; t != nil && t.Object != nil && t.isDone() {
		return t
	}
	return nil
}

func (t *task) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// did returns what this run has done to an object of the input so far, or in a dry run would have.
func (x *Executor) did(id object.ID) plan.Action {
	if t := x.finished(id); t != nil {
		return t.Action
	}
	for _, t := range x.byRun {
		if t.ID == id && t.isDone() && t.Action == plan.Ran {
			return plan.Created
		}
	}
	return ""
}

func (x *Executor) waiting(id object.ID, reason string) { x.Progress(id, Waiting, reason, nil) }

func (x *Executor) apply(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	if blocked, outcome := x.awaitNeeds(ctx, t, stepAside); blocked {
		return outcome
	}
	if ctx.Err() != nil {
		return plan.Skip(runEnded)
	}
	x.Progress(t.ID, Applying, "", nil)
	return x.traced(ctx, "apply.object", t, func(ctx context.Context) plan.Outcome {
		if t.Hook != nil {
			return x.target.runHook(ctx, t, stepAside)
		}
		return x.write(ctx, t, stepAside)
	})
}

// write writes the object, and waits until a CRD is served.
func (x *Executor) write(ctx context.Context, t *task, stepAside func()) plan.Outcome {
	outcome := x.persist(ctx, t, stepAside)
	switch {
	case !t.Is(builtin.CRD):
	case outcome.Action.Modifies():
		stepAside()
		if outcome.Err = x.target.awaitServed(ctx, t); outcome.Err != nil {
			outcome.Action = plan.Failed
		}
	case x.plan.GoesBack && t.Seen.Live != nil && (apierrors.IsInvalid(outcome.Err) || errors.Is(outcome.Err, plan.ErrDataLoss)):
		return plan.Outcome{Action: plan.Kept, Note: "it cannot go back: " + outcome.Err.Error()}
	}
	return outcome
}

func (x *Executor) awaitNeeds(ctx context.Context, t *task, stepAside func()) (blocked bool, _ plan.Outcome) {
	for _, need := range t.Needs {
		other := x.byID[need.ID]
		// A hook may come before what it needs. Then it waits as for an object outside the input.
		if other != nil && other.Object != nil && (t.Hook == nil || other.isDone()) {
			if x.finished(need.ID) == nil {
				stepAside()
				x.waiting(t.ID, "needs "+need.ID.KindName())
				<-other.done
			}
			// What merely has to exist does its job even if its update failed.
			if other.WentWrong() && (need.Ready || other.Seen.Live == nil || errors.Is(other.Err, ErrGone)) {
				return true, plan.Skip("needs " + need.ID.String())
			}
		}
		if !need.Ready {
			continue
		}
		if err := x.target.awaitReady(ctx, t, need, stepAside); err != nil {
			return true, plan.Failure(fmt.Errorf("not applied, as its dependency is not ready: %w", err))
		}
	}
	if x.troubled.Load() {
		for _, id := range t.Object.PodReferences() {
			if other := x.finished(id); other != nil && other.WentWrong() {
				return true, plan.Skip("needs " + id.String())
			}
		}
	}
	return false, plan.Outcome{}
}

// failure ends the whole run if every further object would fail in the same way.
func (x *Executor) failure(err error) plan.Outcome {
	if errors.Is(err, thole.ErrUnauthorized) || errors.Is(err, thole.ErrUnreachable) && x.unreachable.Add(1) >= 3 {
		x.Abort(err)
	}
	return plan.Failure(err)
}
