package plan

import (
	"cmp"
	"slices"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// sequence is the steps of a plan while they are put in order.
type sequence struct{ steps []*Step }

// barrier returns the barrier at the end, which it adds if there is none.
func (q *sequence) barrier() *Step {
	if n := len(q.steps); n == 0 || q.steps[n-1].Do != DoBarrier {
		q.steps = append(q.steps, &Step{Do: DoBarrier})
	}
	return q.steps[len(q.steps)-1]
}

// then adds steps that begin when all before them have succeeded, and if asked, when the objects among those are ready.
func (q *sequence) then(ready bool, steps []*Step) {
	if len(q.steps) > 0 && len(steps) > 0 {
		b := q.barrier()
		b.AwaitReady = b.AwaitReady || ready
	}
	q.steps = append(q.steps, steps...)
}

// runs cuts a list where together says that two neighbours do not belong together.
func runs(steps []*Step, together func(a, b *Step) bool) (groups [][]*Step) {
	for i, s := range steps {
		if i == 0 || !together(steps[i-1], s) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], s)
	}
	return groups
}

// hooks adds the steps of a phase: Helm's one at a time, and the others by wave. After a phase that
// succeeds, Helm deletes hooks in reverse. Argo CD does so only at the end of the run.
func (q *sequence) hooks(steps []*Step, awaitsReady func(*Step) bool) {
	for _, group := range runs(steps, func(a, b *Step) bool {
		return a.Hook.Tool != input.Helm && b.Hook.Tool != input.Helm && a.Object.Wave == b.Object.Wave && a.ID != b.ID
	}) {
		q.then(slices.ContainsFunc(group, awaitsReady), group)
	}
	q.clear(steps, func(s *Step) bool {
		return s.Hook.DeleteSucceeded && (s.Hook.Tool != input.Argo || s.Hook.Phase == input.OnFailure)
	})
}

// clear adds a barrier that deletes the objects of the hooks that it picks, in reverse.
func (q *sequence) clear(hooks []*Step, picks func(*Step) bool) {
	for _, s := range slices.Backward(hooks) {
		if s.Action != Ignored && picks(s) {
			b := q.barrier()
			b.Clears = append(b.Clears, s.Hook)
		}
	}
}

// waves adds the input's objects, and the hooks that go with them.
func (q *sequence) waves(steps []*Step, allWait bool) {
	slices.SortStableFunc(steps, func(a, b *Step) int {
		return cmp.Or(cmp.Compare(a.Object.Wave, b.Object.Wave), cmp.Compare(a.Stage, b.Stage))
	})
	gated := func(wave []*Step) bool {
		return slices.ContainsFunc(wave, func(s *Step) bool { return s.Object.AwaitsWave })
	}
	waves := runs(steps, func(a, b *Step) bool { return a.Object.Wave == b.Object.Wave || a.Object.Wave == input.FirstWave })
	for i, wave := range waves {
		q.then(i > 0 && (allWait || gated(wave) || gated(waves[i-1])), wave)
	}
}

// arrange puts all steps in order: Namespaces and CRDs, pre-hooks, waves, post-hooks, deletions.
func (p *Plan) arrange(objects, deletions []*Step) {
	in, q, never := p.Input, &sequence{}, func(*Step) bool { return false }
	pre, sync, post, onFailure := p.hookSteps(input.Pre), p.hookSteps(input.Sync), p.hookSteps(input.Post), p.hookSteps(input.OnFailure)
	if in.Partial {
		post = nil
	}
	hooks := slices.Concat(pre, sync, post)
	skipDone(hooks)
	idle := p.idleHooks(slices.Concat(hooks, onFailure))
	rewriteShared(objects, pre)
	p.callOffDeletion(q, idle)
	// A hook whose name changes with the input must not run beside the one that an earlier run has left unfinished.
	if slices.ContainsFunc(hooks, func(s *Step) bool { return s.Do == DoHook && s.Hook.RunsOnce }) {
		q.then(false, slices.DeleteFunc(slices.Clone(deletions), func(s *Step) bool { return !s.stopsHook() }))
		deletions = slices.DeleteFunc(deletions, (*Step).stopsHook)
	}
	first := 0
	for len(pre) > 0 && first < len(objects) && objects[first].Object.Wave == input.FirstWave {
		first++
	}
	q.then(false, objects[:first])
	q.hooks(pre, never)
	if slices.ContainsFunc(pre, func(s *Step) bool { return s.Do == DoHook && s.Hook.RunsOnce }) && first < len(objects) {
		q.barrier().LookAgain = true
	}
	if in.Dissolve {
		// The hooks run in the set's namespaces, may be of its kinds, and may need what other hooks have left.
		last := func(s *Step) bool {
			return slices.ContainsFunc(post, func(hook *Step) bool {
				return s.Is(builtin.Namespace) || s.Seen.IsHook() || slices.Contains(hook.Containers(), s.ID)
			})
		}
		q.barrier()
		q.steps = append(q.steps, slices.DeleteFunc(slices.Clone(deletions), last)...)
		q.hooks(post, never)
		q.clear(hooks, func(*Step) bool { return true })
		q.then(false, slices.DeleteFunc(deletions, func(s *Step) bool { return !last(s) }))
	} else {
		wait := in.Wait || in.WaitIfNew && p.Revision != nil
		start := len(q.steps)
		q.waves(slices.Concat(objects[first:], sync), wait || in.WaitForWaves)
		waves := q.steps[start:]
		q.hooks(post, func(s *Step) bool { return wait || s.Hook.Tool != input.Helm })
		if !slices.ContainsFunc(deletions, (*Step).Writes) {
			q.waitOnlyForWrites()
		}
		if in.Saved {
			lookAgainAfterWaits(waves)
		}
		q.steps = append(q.steps, idle...)
		q.barrier().AwaitReady = wait
		q.steps = append(q.steps, deletions...)
		q.clear(hooks, func(s *Step) bool { return s.Hook.Tool == input.Argo && s.Hook.DeleteSucceeded })
	}
	p.Steps, p.recovery = q.steps, len(q.steps)
	q = &sequence{}
	q.hooks(onFailure, never)
	p.Steps = append(p.Steps, q.steps...)
}

// callOffDeletion first deletes the hooks that an unfinished deletion of the set has started, lest they act on what the run brings back.
func (p *Plan) callOffDeletion(q *sequence, idle []*Step) {
	if record := p.Cluster.Record; record != nil && record.History.Deleting.ID != "" && !p.Input.Dissolve && !p.Input.Test {
		for _, s := range idle {
			s.Hook.Mark = record.History.Deleting.ID + "/"
		}
		q.clear(idle, func(s *Step) bool { return s.Hook.RunsOnce && s.Hook.Unknown == nil && s.Hook.For(input.Delete) })
	}
}

// waitOnlyForWrites lets the barriers pass at once that have nothing to hold back.
func (q *sequence) waitOnlyForWrites() {
	for _, s := range slices.Backward(q.steps) {
		if s.Writes() {
			return
		}
		s.AwaitReady = false
	}
}

// lookAgainAfterWaits keeps a saved plan from overwriting what has changed while it waited for a wave or a hook in one.
func lookAgainAfterWaits(waves []*Step) {
	hooked := false
	for _, s := range waves {
		if hooked = hooked || s.Do == DoHook; s.Do == DoBarrier {
			s.LookAgain, hooked = s.AwaitReady || hooked, false
		}
	}
}

// rewriteShared plans to write the objects that a hook of the same name will have overwritten.
func rewriteShared(objects, hooks []*Step) {
	for _, hook := range hooks {
		for _, s := range objects {
			if s.ID == hook.ID && hook.Do == DoHook && s.Action == Unchanged {
				s.Do = DoWrite
			}
		}
	}
}

// Recovery returns the index of the first step that is taken only after a failure.
func (p *Plan) Recovery() int { return p.recovery }

// Leased returns how many steps need the lease. The others only wait for readiness, which must hold up no other run.
func (p *Plan) Leased() int {
	last := p.recovery
	for i, s := range slices.Backward(p.Steps[:last]) {
		if s.Writes() || len(s.Clears) > 0 {
			break
		} else if s.AwaitReady {
			last = i
		}
	}
	failureMatters := p.recovery < len(p.Steps) || slices.ContainsFunc(p.Steps, func(s *Step) bool {
		return s.Hook != nil && s.Hook.Phase != "" && s.Hook.Tool == input.Argo && s.Hook.DeleteFailed
	})
	if failureMatters {
		return p.recovery
	}
	return last
}
