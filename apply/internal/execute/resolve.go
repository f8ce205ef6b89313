package execute

import (
	"context"
	"errors"
	"slices"

	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// Resolve has the server answer what a plan leaves open, so that a run with nothing to do needs no
// lease: whether the objects in doubt would change, and whether a leaving Namespace or CRD is empty.
func Resolve(ctx context.Context, env Env, p *plan.Plan) {
	env.Mode = ServerDryRun
	objects, deletions := plan.Split(p.Steps)
	if doubted := slices.DeleteFunc(slices.Clone(objects), func(s *plan.Step) bool { return s.Do != plan.DoVerify }); len(doubted) > 0 {
		x := New(env, p)
		parallel.Each(env.API.Concurrency, doubted, func(s *plan.Step) {
			s.Do, s.Outcome = plan.DoWrite, plan.Outcome{Action: plan.Updated}
			w, after, err := x.attempt(ctx, x.byID[s.ID], true)
			for tries := 1; errors.Is(err, plan.ErrStale) && tries < staleTries; tries++ {
				w, after, err = x.attempt(ctx, x.byID[s.ID], true)
			}
			if err == nil && w.Settles(after) {
				s.Settle(w.Outcome(after))
				s.Stored = w.Before.Compact()
			}
		})
	}
	if len(deletions) == 0 || slices.ContainsFunc(p.Steps, func(s *plan.Step) bool { return s.Writes() && (!s.Pruning || !s.Is(builtin.Namespace, builtin.CRD)) }) {
		return
	}
	x := New(env, p)
	for _, s := range deletions {
		if s.Writes() {
			if outcome, stays := x.keeps(ctx, p.Guard(deletions), s); stays && outcome.Err == nil {
				s.Settle(outcome)
			}
		}
	}
}

// Early carries out one write ahead of all others, and enters its outcome into the step.
func Early(ctx context.Context, env Env, p *plan.Plan, s *plan.Step) {
	x := New(env, p)
	s.Settle(x.persist(ctx, x.tasks[slices.Index(p.Steps, s)], func() {}))
}
