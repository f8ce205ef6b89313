package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
)

// guard decides whether deleting an object would take data with it.
type guard struct {
	run *run
	// leaving and staying change only between waves.
	leaving map[types.UID]bool
	names   map[ID]bool
	staying []*target
	claims  memo[string, claimOwners]
}

func (r *run) newGuard(leaving ...found) *guard {
	g := &guard{run: r, leaving: map[types.UID]bool{}, names: map[ID]bool{}}
	for _, f := range leaving {
		if f.live != nil {
			g.leaving[f.live.UID], g.names[f.id] = true, true
		}
	}
	return g
}

// guardTargets gives their outcome to the members that stay whatever else leaves.
// Namespaces and definitions are judged later, by [guard.keeps].
func (r *run) guardTargets(ctx context.Context, targets []*target) *guard {
	all := make([]found, len(targets))
	for i, t := range targets {
		all[i] = t.found
	}
	g := r.newGuard(all...)
	each(r.opts.Concurrency, targets, func(t *target) {
		if !t.pruning {
			return
		}
		if t.outcome = r.spare(t); t.outcome != nil || r.opts.AllowDataLoss || container(t.id) {
			return
		}
		if loss, err := g.dataIn(ctx, t.found); err != nil {
			t.outcome = t.failure(err)
		} else if loss != "" {
			t.outcome = t.change(Kept, loss+allowHint)
		}
	})
	// The garbage collector would take what stays along with its owner.
	dependants := maps.Clone(r.dependants)
	for moved := true; moved; {
		moved = false
		for _, t := range targets {
			if t.live == nil || !g.leaving[t.live.UID] {
				continue
			}
			if dependant, owns := dependants[t.live.UID]; owns && t.pruning && t.outcome == nil {
				t.outcome = t.change(Kept, "it owns "+dependant.String()+", which stays")
			}
			if t.outcome != nil {
				g.stays(t)
				moved = noteOwners(dependants, t.id, t.live) || moved
			}
		}
	}
	return g
}

// noteOwners enters the object under each of its owners, and reports if it has any.
func noteOwners(dependants map[types.UID]ID, id ID, live *metav1.ObjectMeta) bool {
	for _, ref := range live.OwnerReferences {
		dependants[ref.UID] = id
	}
	return len(live.OwnerReferences) > 0
}

const allowHint = "; --allow-data-loss deletes it"

func container(id ID) bool {
	return id.GroupKind() == namespaceKind || id.GroupKind() == definitionKind
}

func (g *guard) stays(t *target) {
	if t.live != nil && g.leaving[t.live.UID] {
		delete(g.leaving, t.live.UID)
		delete(g.names, t.id)
		g.staying = append(g.staying, t)
	}
}

// keeps says why a namespace or definition is not pruned, if it is not.
func (g *guard) keeps(ctx context.Context, t *target) string {
	if !t.pruning || !container(t.id) || t.live.DeletionTimestamp != nil {
		return ""
	}
	// No flag lets a run delete what the set itself still holds.
	holds := func(at address) bool {
		if t.id.GroupKind() == namespaceKind {
			return at.id.Namespace == t.id.Name
		}
		return at.kind.GroupResource().String() == t.id.Name
	}
	for _, it := range g.run.items {
		if holds(it.address) {
			return "it holds " + it.id.String() + ", which is in the input"
		}
	}
	for _, other := range g.staying {
		if holds(other.address) {
			return "it holds " + other.id.String() + ", which stays"
		}
	}
	if t.id == idOf(namespaceKind, "", g.run.namespace) && len(g.run.items)+len(g.staying)+len(g.run.roster.unlisted) > 0 {
		return "it holds the record of the set, which has other members"
	}
	if g.run.opts.AllowDataLoss {
		return ""
	}
	if loss := g.heldBy(ctx, t.id); loss != "" {
		return loss + allowHint
	}
	return ""
}

// dataIn says what would be lost with the object.
func (g *guard) dataIn(ctx context.Context, f found) (loss string, err error) {
	switch f.id.GroupKind() {
	case claimKind, volumeKind:
		return "it holds a volume's data", nil
	case definitionKind, namespaceKind:
		return g.heldBy(ctx, f.id), nil
	}
	return g.claimsOf(ctx, f)
}

// heldBy says what stays in a namespace or definition, or why it cannot be shown that nothing does.
func (g *guard) heldBy(ctx context.Context, id ID) string {
	list := g.contentsOf
	if id.GroupKind() == definitionKind {
		list = g.instancesOf
	}
	held, err := list(ctx, id.Name)
	if len(held) == 0 && err != nil {
		return "it cannot be shown to be empty: " + err.Error()
	}
	if len(held) == 0 {
		return ""
	}
	slices.SortFunc(held, compareIDs)
	if len(held) == 1 {
		return "it holds " + held[0].String()
	}
	return fmt.Sprintf("it holds %s and %d more", held[0], len(held)-1)
}

func (g *guard) instancesOf(ctx context.Context, name string) ([]ID, error) {
	crd, err := g.run.api.get(ctx, address{idOf(definitionKind, "", name), wellKnown(definitionKind, "customresourcedefinitions", false)})
	if err != nil || crd == nil {
		return nil, err
	}
	versions := definitionsIn(crd.object())
	if len(versions) == 0 {
		return nil, fmt.Errorf("no version of %s is served", name)
	}
	kind := versions[0].kind
	// A list of a kind that is not served comes back empty.
	if _, err := g.run.client.ResolveGVK(ctx, kind.GroupVersionKind()); err != nil {
		return nil, err
	}
	objects, _, err := g.run.api.listMetadata(ctx, listing{kind: kind})
	var all []found
	for _, object := range objects {
		all = append(all, found{address: address{idOf(kind.GroupKind(), object.Namespace, object.Name), kind}, live: &object.ObjectMeta})
	}
	return g.remainder(all, nil), err
}

func (g *guard) contentsOf(ctx context.Context, namespace string) ([]ID, error) {
	catalog, err := g.run.api.conn.Kinds().Reload(ctx)
	if err != nil {
		return nil, err
	}
	var fault error
	for _, gv := range catalog.Broken {
		if !g.names[idOf(apiServiceKind, "", gv.Version+"."+gv.Group)] {
			fault = fmt.Errorf("the API %s is not answering", gv)
		}
	}
	// What cannot be deleted is not stored, like the figures of the metrics API.
	kinds := slices.DeleteFunc(slices.Clone(catalog.Preferred()), func(k thole.Kind) bool {
		return !k.Namespaced || !k.Supports("list") || !k.Supports("delete") || k.Kind == "Event" && !custom(k) ||
			g.names[idOf(apiServiceKind, "", k.Version+"."+k.Group)] && !g.run.dry()
	})
	var mu sync.Mutex
	var all []found
	listed := map[schema.GroupKind]bool{}
	each(g.run.opts.Concurrency, kinds, func(kind thole.Kind) {
		objects, _, err := g.run.api.listMetadata(ctx, listing{kind: kind, namespace: namespace})
		mu.Lock()
		defer mu.Unlock()
		if listed[kind.GroupKind()] = err == nil; err != nil {
			fault = err
		}
		for _, object := range objects {
			all = append(all, found{address: address{idOf(kind.GroupKind(), namespace, object.Name), kind}, live: &object.ObjectMeta})
		}
	})
	return g.remainder(all, listed), fault
}

// remainder returns the objects that are not leaving. The kinds in listed were
// listed in full, so an owner of such a kind that is not there is gone.
func (g *guard) remainder(objects []found, listed map[schema.GroupKind]bool) []ID {
	byUID := map[types.UID]found{}
	for _, f := range objects {
		byUID[f.live.UID] = f
	}
	verdicts := map[types.UID]bool{}
	var leaves func(found) bool
	leaves = func(f found) bool {
		if verdict, known := verdicts[f.live.UID]; known {
			return verdict
		}
		verdicts[f.live.UID] = false // objects that own each other stay
		verdict := g.leaving[f.live.UID] || f.live.DeletionTimestamp != nil || g.furniture(f)
		if !verdict && len(f.live.OwnerReferences) > 0 && (f.id.GroupKind() != claimKind || ownedByPod(f.live)) {
			verdict = !slices.ContainsFunc(f.live.OwnerReferences, func(ref metav1.OwnerReference) bool {
				if owner, here := byUID[ref.UID]; here {
					return !leaves(owner)
				}
				return !g.leaving[ref.UID] && !listed[schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()]
			})
		}
		verdicts[f.live.UID] = verdict
		return verdict
	}
	var rest []ID
	for _, f := range objects {
		if !leaves(f) {
			rest = append(rest, f.id)
		}
	}
	return rest
}

// ownedByPod tells the claim of an ephemeral volume, which is meant to go.
func ownedByPod(claim *metav1.ObjectMeta) bool {
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == podKind.Kind
}

// furniture is what Kubernetes or the set itself puts in a namespace.
func (g *guard) furniture(f found) bool {
	switch f.id.GroupKind().String() {
	case "ServiceAccount":
		return f.id.Name == "default"
	case "ConfigMap":
		return f.id.Name == "kube-root-ca.crt" || f.id.Name == "openshift-service-ca.crt" || g.run.set != nil && f.id == g.run.recordID()
	case "Secret":
		return f.live.Annotations[corev1.ServiceAccountNameKey] == "default" ||
			g.names[ID{Kind: "ServiceAccount", Namespace: f.id.Namespace, Name: f.live.Annotations[corev1.ServiceAccountNameKey]}]
	case "Endpoints":
		return g.names[idOf(serviceKind, f.id.Namespace, f.id.Name)]
	}
	return false
}
