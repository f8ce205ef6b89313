package apply

import (
	"context"
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/decrypted"
)

// report is the last step of an apply: it turns the steps' outcomes into the result.
func report(steps []*plan.Step) *Result {
	result := &Result{Changes: make([]Change, 0, len(steps))}
	for _, s := range steps {
		if s.Do != plan.DoBarrier {
			result.Changes = append(result.Changes, changeOf(s))
		}
	}
	return result
}

// faultsOf returns the errors of a run: those of its steps, why it has ended early if it has, and its own.
func faultsOf(ctx context.Context, steps []*plan.Step, err error) (faults []error) {
	for _, s := range steps {
		if s.Err != nil {
			faults = append(faults, errorOf(s))
		}
	}
	if ctx.Err() != nil && (err != nil || len(faults) > 0 || slices.ContainsFunc(steps, (*plan.Step).WentWrong)) {
		if errors.Is(err, ctx.Err()) {
			err = nil
		}
		faults = append(faults, context.Cause(ctx))
	}
	return append(faults, err)
}

func changeOf(s *plan.Step) Change {
	c := Change{
		ID: ID(s.ID), Source: s.Source, UID: s.Live().UID(), Action: Action(s.Action), Note: s.Note, HoldsData: s.HoldsData,
		Err: errorOf(s), Ready: s.Ready, Log: s.Log, Local: s.Local,
	}
	if s.Object != nil || c.UID != "" {
		c.APIVersion = s.Kind.APIVersion()
	}
	if s.Hook != nil {
		c.Hook, c.OnFailure = s.Hook.Word, s.Hook.Phase == input.OnFailure
	}
	if s.IsObject() && s.Action != plan.Failed && s.After == nil {
		c.stored = seal(s.Live(), s.Stored != nil)
	}
	before, after := object.Content(s.Kind, s.Before), object.Content(s.Kind, s.After)
	if s.Is(builtin.Secret) {
		before, after = secret.Redact(before, after)
	}
	before, after = decrypted.Redact(before, after)
	c.Before, c.After = detached(before), detached(after)
	return c
}

// detached copies an object that may share values with the caller's input.
func detached(object map[string]any) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	return &unstructured.Unstructured{Object: fields.Copy(object, func(value any) any { return value })}
}

// reporters returns the functions that tell the caller of events and of hooks' logs, one at a time.
func (r *run) reporters() (progress func(object.ID, execute.Phase, string, *plan.Step), hookLog func(object.ID, string, string)) {
	var mu sync.Mutex
	if r.opts.HookLog != nil {
		hookLog = func(id object.ID, container, line string) {
			mu.Lock()
			defer mu.Unlock()
			r.opts.HookLog(ID(id), container, line)
		}
	}
	return func(id object.ID, phase execute.Phase, reason string, s *plan.Step) {
		if r.opts.Progress == nil {
			return
		}
		e := Event{ID: ID(id), Phase: Phase(phase), Reason: reason}
		if s != nil {
			e.Change = new(changeOf(s))
		}
		mu.Lock()
		defer mu.Unlock()
		r.opts.Progress(e)
	}, hookLog
}
