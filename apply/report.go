package apply

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// report is the last step of an apply: it turns the steps' outcomes into the result, and returns their errors.
func report(steps []*plan.Step) (result *Result, faults []error) {
	result = &Result{Changes: make([]Change, 0, len(steps))}
	for _, s := range steps {
		if s.Do == plan.DoBarrier {
			continue
		}
		c := changeOf(s)
		if result.Changes = append(result.Changes, c); c.Err != nil {
			faults = append(faults, c.Err)
		}
	}
	return result, faults
}

func changeOf(s *plan.Step) Change {
	c := Change{
		ID: ID(s.ID), Source: s.Source, UID: s.Live().UID(), Action: Action(s.Action), Note: s.Note, HoldsData: s.HoldsData,
		Err: exported(object.Fail(s.ID, s.Source, s.Err)), Ready: s.Ready, Log: s.Log, Local: s.Local,
	}
	if s.Object != nil || c.UID != "" {
		c.APIVersion = s.Kind.APIVersion()
	}
	if s.Object != nil && s.Action != plan.Failed && s.After == nil {
		c.stored = seal(s.Live(), s.Stored != nil)
	}
	before, after := object.Content(s.Kind, s.Before), object.Content(s.Kind, s.After)
	if s.Is(builtin.Secret) {
		before, after = secret.Redact(before, after)
	}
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

// progress returns the function that tells the caller of events, one at a time.
func (r *run) progress() func(object.ID, execute.Phase, string, *plan.Step) {
	var mu sync.Mutex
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
	}
}
