package plan

import (
	"encoding/json"
	"slices"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// ReceiptAnnotation says which hooks of a saved plan have succeeded, where there is no set to remember that.
// It is on one of the plan's objects, so that it goes when they do.
const ReceiptAnnotation = "thole.dev/plan-hooks"

// doneByReceipt gives the [HookRun.Name] of the hooks that earlier runs of the saved plan have finished.
func (p *Plan) doneByReceipt() (done []string) {
	for _, s := range p.Steps {
		var receipt set.Progress
		if live := s.Seen.Live; p.Input.Saved && live != nil && json.Unmarshal([]byte(live.Meta.Annotations[ReceiptAnnotation]), &receipt) == nil && receipt.ID == p.Progress.ID {
			done = append(done, receipt.Done...)
		}
	}
	return done
}

// Receipt returns the step whose object is to get the annotation, and its value. It returns
// nil if the run needs none: the hooks that stay show by themselves that they have run.
func (p *Plan) Receipt(steps []*Step) (_ *Step, value string) {
	if !p.Input.Saved || p.Input.Set != nil {
		return nil, ""
	}
	receipt := set.Progress{ID: p.Progress.ID, Done: slices.Clone(p.Progress.Done)}
	for _, s := range steps {
		if s.Hook != nil && s.Action == Ran && s.Hook.Phase != input.OnFailure && !s.Hook.Done && (s.Hook.DeleteSucceeded || s.Hook.TTL != nil) {
			receipt.Done = append(receipt.Done, s.Hook.Name())
		}
	}
	// Others may share a Namespace or a CRD, and a Job or Pod may not last.
	i := slices.IndexFunc(steps, func(s *Step) bool {
		return s.IsObject() && s.Live() != nil && s.Action != Ignored && !s.Is(builtin.Namespace, builtin.CRD, builtin.Job, builtin.Pod)
	})
	if i < 0 || len(receipt.Done) == len(p.Progress.Done) {
		return nil, ""
	}
	text, _ := json.Marshal(receipt) // It has only text.
	return steps[i], string(text)
}
