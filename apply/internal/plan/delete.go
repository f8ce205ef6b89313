package plan

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// deletions plans the end of what the caller named, and of what has left the set.
func (p *Plan) deletions() (steps []*Step) {
	in := p.Input
	for _, d := range in.Deletions {
		s := &Step{Do: DoDelete, Address: d.Address, Source: d.Source, Seen: p.Cluster.Objects[d.ID], Pruning: d.Member, Outcome: Outcome{Action: Deleted}}
		if steps = append(steps, s); d.Member {
			s.Action = Pruned
		}
	}
	for _, member := range p.Cluster.Leaving {
		s := &Step{Do: DoDelete, Address: member.Address, Seen: member, Pruning: true, Outcome: Outcome{Action: Pruned}}
		if steps = append(steps, s); in.Dissolve {
			s.Action = Deleted
		}
	}
	guard := p.Guard(steps)
	for _, s := range steps {
		switch {
		case s.Seen.Err != nil:
			s.Settle(Failure(s.Seen.Err))
		case s.Seen.Live == nil:
			s.Settle(Outcome{Action: Absent, Gone: true})
		default:
			// What could not be looked at now is tried again just before the deletion.
			if outcome, stays := guard.Keeps(s, s.Seen); stays && outcome.Err == nil {
				s.Settle(outcome)
			} else if outcome, stays := p.keepsHook(s); stays {
				s.Settle(outcome)
			} else if !in.Approves(s.Seen.Live.UID()) && !in.Saved { // A saved plan is refused as a whole.
				s.Settle(Skip("deleting it was not in the plan"))
			}
		}
	}
	p.keepOwners(steps)
	orderDeletions(in, steps)
	return steps
}

// keepsHook returns the outcome of a hook that has left the input, and is not to be pruned.
func (p *Plan) keepsHook(s *Step) (_ Outcome, stays bool) {
	in := p.Input
	switch {
	case !s.Pruning || in.Dissolve || !s.Seen.IsHook():
		return Outcome{}, false
	case slices.Contains(in.FailedHooks, s.ID):
		return Outcome{Action: Kept, Note: "this hook has failed, and stays for inspection"}, true
	case in.Source.Chart == "":
		return Outcome{}, false
	}
	// Helm never prunes a hook, so charts render some only once: for an install, or while lookup does not find them.
	for _, o := range in.Objects {
		if slices.Contains(o.PodReferences(), s.ID) {
			return Outcome{Action: Kept, Note: "a hook of the chart has made it, and " + o.ID.String() + " needs it"}, true
		}
	}
	kept := Outcome{Action: Kept, Note: "a hook of the chart has made it, and what it holds may be nowhere else", HoldsData: true}
	holdsNothing := s.Is(builtin.Job, builtin.Pod, builtin.ServiceAccount) || s.ID.Group == builtin.RBACGroup
	return kept, !holdsNothing && !in.AllowDataLoss
}

// keepOwners keeps the owners of what stays, which the garbage collector would take along with them.
func (p *Plan) keepOwners(steps []*Step) {
	byUID := map[types.UID]*Step{}
	for _, s := range steps {
		byUID[s.Seen.Live.UID()] = s
	}
	var keep func(dependant *observe.Object)
	keep = func(dependant *observe.Object) {
		if dependant.Live == nil {
			return
		}
		for _, ref := range dependant.Live.Meta.OwnerReferences {
			if owner := byUID[ref.UID]; owner != nil && owner.Do == DoDelete && owner.Pruning {
				owner.Settle(Outcome{Action: Kept, Note: "it owns " + dependant.ID.String() + ", which stays"})
				keep(owner.Seen)
			}
		}
	}
	for _, s := range slices.Concat(p.Steps, steps) {
		if s.Do != DoDelete {
			keep(s.Seen)
		}
	}
}

// deletionStage is the reverse of the order of applying. Custom resources go
// early, to be finalized while their operator lives, and Namespaces go last.
func deletionStage(at object.Address) int {
	switch stage := builtin.StageOf(at.ID.GroupKind()); {
	case stage == builtin.StageAdmission:
		return 0
	case at.Custom():
		return 1
	case at.Is(builtin.Namespace):
		return int(builtin.StageAdmission) + 2
	default:
		return int(builtin.StageAdmission-stage) + 1
	}
}

const stagesPerWave = int(builtin.StageAdmission) + 3

// orderDeletions sorts the steps so that later waves go first, and dependants go before what they depend on.
// The namespace of the set's record goes last, and alone.
func orderDeletions(in *input.Input, steps []*Step) {
	byID := map[object.ID]*Step{}
	waves, ranks := make([]int, len(steps)), sets.New[int]()
	for i, s := range steps {
		if s.Is(builtin.Namespace, builtin.CRD) {
			waves[i] = input.FirstWave
		} else if s.Seen.Live != nil {
			waves[i], _, _ = input.WaveOf(func(key string) string { return s.Seen.Live.Meta.Annotations[key] }, false) // One that cannot be read orders nothing.
		}
		ranks.Insert(waves[i])
	}
	sorted := sets.List(ranks)
	for i, s := range steps {
		rank, _ := slices.BinarySearch(sorted, waves[i])
		s.Stage, byID[s.ID] = (len(sorted)-1-rank)*stagesPerWave+deletionStage(s.Address), s
	}
	// The bound ends a cycle, which must not keep objects from being deleted.
	for pass, moved := 0, true; moved && pass < len(steps); pass++ {
		moved = false
		for _, s := range steps {
			for _, id := range dependenciesOf(s.Seen) {
				if later := byID[id]; later != nil && later != s && later.Stage <= s.Stage {
					later.Stage, moved = s.Stage+1, true
				}
			}
		}
	}
	for _, s := range steps {
		if in.HoldsRecord(s.ID) {
			s.Stage = math.MaxInt
		}
	}
	slices.SortStableFunc(steps, func(a, b *Step) int { return cmp.Compare(a.Stage, b.Stage) })
}

func dependenciesOf(o *observe.Object) []object.ID {
	if o.Live == nil {
		return nil
	}
	ids := o.Containers()
	declared, _ := input.Dependencies(o.Live.Meta.Annotations[input.DependsOnAnnotation]) // One that cannot be read orders nothing.
	for _, id := range declared {
		ids = append(ids, id, object.IDOf(id.GroupKind(), cmp.Or(id.Namespace, o.ID.Namespace), id.Name))
	}
	return ids
}
