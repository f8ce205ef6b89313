package plan

import (
	"cmp"
	"slices"

	"github.com/thole-dev/thole/apply/internal/input"
)

// Order returns each object and hook of the input once, in the order of a run that has them all to write.
// A hook stands where it first runs in an install, an upgrade or a rollback. Those for other events come last.
func Order(in *input.Input) []*input.Object {
	hooks := make([]*Step, len(in.Hooks))
	for i, o := range in.Hooks {
		hooks[i] = &Step{Address: o.Address, Object: o, Hook: &HookRun{Hook: o.Hook}, Stage: int(o.Stage)}
	}
	slices.SortStableFunc(hooks, compareHooks)
	byPhase := map[input.Phase][]*input.Object{}
	for _, s := range hooks {
		phase := firstPhase(s.Object.Hook)
		byPhase[phase] = append(byPhase[phase], s.Object)
	}
	first := 0
	for first < len(in.Objects) && in.Objects[first].Wave == input.FirstWave {
		first++
	}
	waves := slices.Concat(in.Objects[first:], byPhase[input.Sync])
	slices.SortStableFunc(waves, func(a, b *input.Object) int {
		return cmp.Or(cmp.Compare(a.Wave, b.Wave), cmp.Compare(a.Stage, b.Stage))
	})
	return slices.Concat(in.Objects[:first], byPhase[input.Pre], waves, byPhase[input.Post], byPhase[""])
}

func firstPhase(hook *input.Hook) input.Phase {
	for _, phase := range []input.Phase{input.Pre, input.Sync, input.Post} {
		if hook.At(input.Install, phase)+hook.At(input.Upgrade, phase)+hook.At(input.Rollback, phase) != "" {
			return phase
		}
	}
	return ""
}
