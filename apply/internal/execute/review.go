package execute

import (
	"context"
	"errors"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
)

// CheckReviewed returns an error unless a dry run of the plan succeeds, and would do no more than the environment's Reviewed.
func CheckReviewed(ctx context.Context, env Env, p *plan.Plan) error {
	env.Mode, env.Progress = ServerDryRun, func(object.ID, Phase, string, *plan.Step) {}
	x := New(env, p)
	faults := append([]error{x.Run(ctx, 0, p.Recovery()), ctx.Err()}, p.Unreviewed(x.Steps, env.Reviewed)...)
	for _, s := range x.Steps {
		faults = append(faults, object.Fail(s.ID, s.Source, s.Err))
	}
	if errors.Join(faults...) == nil {
		return nil
	}
	return input.Faults(faults)
}

// checkAgain is CheckReviewed for the objects that have changed while the hooks ran. One that a hook has deleted may be created again.
func (x *Executor) checkAgain(ctx context.Context, changed map[*task]bool) error {
	rest := *x.plan
	rest.Steps = nil
	for _, t := range x.tasks {
		s := t.Step
		if s.Clears, s.LookAgain = nil, false; s.Do != plan.DoBarrier && (!changed[t] || s.Seen.Live == nil) {
			s.Settle(plan.Outcome{Action: plan.Unchanged})
		}
		rest.Steps = append(rest.Steps, &s)
	}
	return CheckReviewed(ctx, x.Env, &rest)
}
