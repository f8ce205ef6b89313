package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Guard decides whether deleting an object would take with it what has to stay.
type Guard struct {
	plan *Plan
	// Leaving holds the objects that are being deleted or are gone.
	Leaving     map[object.ID]bool
	leavingUIDs map[types.UID]bool
	staying     []*Step
}

// Guard returns the guard for deletions with these outcomes, be they expected or real.
func (p *Plan) Guard(deletions []*Step) *Guard {
	g := &Guard{plan: p, Leaving: map[object.ID]bool{}, leavingUIDs: map[types.UID]bool{}}
	for _, s := range deletions {
		switch {
		case s.Seen.Live == nil:
		case s.Action.Modifies() || s.Gone:
			g.Leaving[s.ID], g.leavingUIDs[s.Seen.Live.UID()] = true, true
		default:
			g.staying = append(g.staying, s)
		}
	}
	return g
}

// Keeps returns the outcome of a member that is not to be pruned, as it was seen. Without its holdings, they are not judged.
func (g *Guard) Keeps(s *Step, seen *observe.Object) (_ Outcome, stays bool) {
	in, meta := g.plan.Input, seen.Live.Meta
	if !s.Pruning {
		return Outcome{}, false
	}
	if in.Ignore != nil && in.Ignore(s.ID, meta) {
		return Outcome{Action: Ignored}, true
	}
	why := cmp.Or(marked.Why(meta, marked.NeverPrune), marked.Why(meta, marked.HandsOff))
	if in.Dissolve {
		why = cmp.Or(why, marked.Why(meta, marked.OutliveSet))
	}
	if !seen.IsHook() && (in.SpareAll && !in.Undone[s.ID] || slices.Contains(in.Spared, s.ID)) {
		why = cmp.Or(why, "it may have been there before, and the revision that is gone back to does not have it")
	}
	if seen.Applier != in.Manager {
		why = cmp.Or(why, "it was applied by the field manager "+seen.Applier+", and only that one prunes it")
	}
	container := s.Is(builtin.Namespace, builtin.CRD)
	if container && why == "" {
		if meta.DeletionTimestamp != nil {
			return Outcome{}, false
		}
		why = g.holdsOfTheSet(s.ID)
	}
	if why != "" || in.AllowDataLoss || seen.Holdings == nil {
		return Outcome{Action: Kept, Note: why}, why != ""
	}
	err := g.data(seen)
	if errors.Is(err, ErrHoldsData) {
		return Outcome{Action: Kept, Note: err.Error(), HoldsData: true}, true
	}
	return Failure(err), err != nil
}

// holdsOfTheSet says what the set still has in a Namespace or CRD. No option lets a run delete that.
func (g *Guard) holdsOfTheSet(container object.ID) string {
	in := g.plan.Input
	if inside := in.FirstIn(container); inside != nil {
		return "it holds " + inside.ID.String() + ", which is in the input"
	}
	others := len(in.Objects) + len(g.plan.Cluster.Unlisted)
	for _, s := range g.staying {
		if slices.Contains(s.Containers(), container) {
			return "it holds " + s.ID.String() + ", which stays"
		}
		others++
	}
	if in.HoldsRecord(container) && others > 0 {
		return "it holds the record of the set, which has other members"
	}
	return ""
}

// MayRecreate returns an error if deleting the object of the write, which holds that, would destroy what has to stay.
func (p *Plan) MayRecreate(w *Write, holdings *observe.Holdings) error {
	refuse := func(err error) error { return fmt.Errorf("it would have to be recreated (%s), but %w", w.Why, err) }
	if p.Input.HoldsRecord(w.Object.ID) {
		return refuse(fmt.Errorf("%w: it holds the set's record", ErrDataLoss))
	}
	owned := func(ref metav1.OwnerReference) bool { return ref.UID == w.Seen.Live.UID() }
	for _, o := range p.Input.Objects {
		if live := p.Cluster.Objects[o.ID].Live; live != nil && slices.ContainsFunc(live.Meta.OwnerReferences, owned) {
			return refuse(fmt.Errorf("%w: it owns %s, which is in the input", ErrDataLoss, o.ID))
		}
	}
	if holdings == nil {
		return nil
	}
	seen := &observe.Object{Address: w.Object.Address, Live: w.Seen.Live, Holdings: holdings}
	switch err := p.Guard([]*Step{{Address: seen.Address, Seen: seen, Outcome: Outcome{Action: Recreated}}}).data(seen); {
	case errors.Is(err, ErrHoldsData):
		return refuse(fmt.Errorf("%w: %w", ErrDataLoss, err))
	case err != nil:
		return refuse(err)
	}
	return nil
}

// data returns an [ErrHoldsData] that says what would be lost with the object, or another error if that cannot be told.
func (g *Guard) data(o *observe.Object) error {
	h := o.Holdings
	switch staying := g.remainder(h); {
	case builtin.Is(o.ID.GroupKind(), builtin.HoldsData):
		return dataError("it holds a volume's data")
	case h.Claim != "":
		return dataError("its volume claim " + h.Claim + " would be deleted with it")
	case h.MayOwnClaims:
		return dataError("its volume claims may be deleted with it")
	case len(staying) == 1:
		return dataError("it holds " + staying[0].String())
	case len(staying) > 1:
		return dataError(fmt.Sprintf("it holds %s and %d more", staying[0], len(staying)-1))
	case h.Err != nil && o.Is(builtin.Namespace, builtin.CRD):
		return dataError("it cannot be shown to be empty: " + h.Err.Error())
	case h.Err != nil:
		return fmt.Errorf("it cannot be shown to own no volume claim: %w", h.Err)
	}
	return nil
}

// remainder returns the contents that are not leaving. If a kind was listed in
// full, an owner of that kind that is not among the contents is gone.
func (g *Guard) remainder(h *observe.Holdings) (rest []object.ID) {
	byUID := map[types.UID]*observe.Object{}
	for _, o := range h.Contents {
		byUID[o.Live.UID()] = o
	}
	verdicts := map[types.UID]bool{}
	var leaves func(*observe.Object) bool
	leaves = func(o *observe.Object) bool {
		meta := o.Live.Meta
		if verdict, known := verdicts[meta.UID]; known {
			return verdict
		}
		verdicts[meta.UID] = false // Objects that own each other stay.
		verdict := g.leavingUIDs[meta.UID] || meta.DeletionTimestamp != nil || g.comesWithNamespace(o)
		if !verdict && len(meta.OwnerReferences) > 0 && (!o.Is(builtin.PersistentVolumeClaim) || o.Ephemeral()) {
			verdict = !slices.ContainsFunc(meta.OwnerReferences, func(ref metav1.OwnerReference) bool {
				if owner, here := byUID[ref.UID]; here {
					return !leaves(owner)
				}
				return !g.leavingUIDs[ref.UID] && !h.Listed[schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()]
			})
		}
		verdicts[meta.UID] = verdict
		return verdict
	}
	for _, o := range h.Contents {
		if !leaves(o) {
			rest = append(rest, o.ID)
		}
	}
	slices.SortFunc(rest, object.Compare)
	return rest
}

// comesWithNamespace reports whether Kubernetes or the set itself has made the object, for the namespace or for something that leaves.
func (g *Guard) comesWithNamespace(o *observe.Object) bool {
	leaves := func(kind schema.GroupKind, name string) bool {
		return g.Leaving[object.IDOf(kind, o.ID.Namespace, name)]
	}
	account, ref := o.Live.Meta.Annotations[corev1.ServiceAccountNameKey], g.plan.Input.Set
	return builtin.InEveryNamespace(o.ID.GroupKind(), o.ID.Name) ||
		ref != nil && (o.ID == ref.Record() || o.Is(builtin.Secret) && o.Live.Meta.Labels[object.HistoryLabel] == ref.ID()) ||
		o.Is(builtin.Secret) && (account == "default" || leaves(builtin.ServiceAccount, account)) ||
		o.Is(builtin.Endpoints) && leaves(builtin.Service, o.ID.Name)
}
