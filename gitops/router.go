package gitops

import (
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// anyMember selects the members of every set.
func anyMember() labels.Selector {
	exists, _ := labels.NewRequirement(marked.MemberLabel, selection.Exists, nil) // The key is valid.
	return labels.NewSelector().Add(*exists)
}

func setID(namespace, name string) string {
	id, _ := (&apply.Set{Namespace: namespace, Name: name}).Selector().RequiresExactMatch(marked.MemberLabel)
	return id
}

// router lets many sets share one watch per kind. It hands each event to the ledger of the object's set.
type router struct {
	mu      sync.Mutex
	ledgers map[string]*ledger
	// wanted holds what each ledger would watch by itself, and kinds how many of them want each namespace of each kind.
	wanted map[*ledger][]watchKey
	kinds  map[schema.GroupVersionKind]map[string]int
	// narrowed holds the kinds that may not be watched in all namespaces.
	narrowed map[schema.GroupKind]bool
}

func newRouter() *router {
	return &router{
		ledgers: map[string]*ledger{}, wanted: map[*ledger][]watchKey{},
		kinds: map[schema.GroupVersionKind]map[string]int{}, narrowed: map[schema.GroupKind]bool{},
	}
}

// add must come before the set's first round, so that no change after that round's reads is missed.
func (r *router) add(id string, l *ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.ledgers[id]; old != l {
		r.want(old, nil)
	}
	r.ledgers[id] = l
}

func (r *router) remove(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want(r.ledgers[id], nil)
	delete(r.ledgers, id)
}

// update takes in the members that a round has left.
func (r *router) update(l *ledger) {
	keys := slices.Collect(maps.Keys(l.watchKeys()))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want(l, keys)
}

func (r *router) want(l *ledger, keys []watchKey) {
	for change, keys := range map[int][]watchKey{-1: r.wanted[l], +1: keys} {
		for _, key := range keys {
			if r.kinds[key.kind] == nil {
				r.kinds[key.kind] = map[string]int{}
			}
			for namespace := range strings.SplitSeq(key.namespaces, ",") {
				if r.kinds[key.kind][namespace] += change; r.kinds[key.kind][namespace] == 0 {
					delete(r.kinds[key.kind], namespace)
				}
			}
		}
	}
	if r.wanted[l] = keys; keys == nil {
		delete(r.wanted, l)
	}
}

// watchKeys asks for all namespaces where that is allowed, so that a new namespace needs no new watch.
func (r *router) watchKeys() map[watchKey]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	versions, namespaces := map[schema.GroupKind]string{}, map[schema.GroupKind][]string{}
	for gvk, in := range r.kinds {
		if kind := gvk.GroupKind(); len(in) > 0 {
			if versions[kind] = max(versions[kind], gvk.Version); r.narrowed[kind] {
				namespaces[kind] = slices.AppendSeq(namespaces[kind], maps.Keys(in))
			}
		}
	}
	keys := map[watchKey]bool{}
	for kind, version := range versions {
		slices.Sort(namespaces[kind])
		keys[watchKey{kind.WithVersion(version), strings.Join(slices.Compact(namespaces[kind]), ",")}] = true
	}
	return keys
}

// narrow reports whether a watch that has failed is worth trying namespace by namespace, and has that done from now on.
func (r *router) narrow(key watchKey, fault error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind := key.kind.GroupKind()
	if !apierrors.IsForbidden(fault) || r.narrowed[kind] || r.kinds[key.kind][""] > 0 {
		return false
	}
	r.narrowed[kind] = true
	return true
}

// needs reports whether the ledger has members of one of the kinds.
func (r *router) needs(l *ledger, kinds []schema.GroupKind) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.wanted[l], func(key watchKey) bool { return slices.Contains(kinds, key.kind.GroupKind()) })
}

func (r *router) ledgerOf(o *metav1.ObjectMeta) *ledger {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ledgers[o.Labels[marked.MemberLabel]]
}

func (r *router) all() []*ledger {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.ledgers))
}

func (r *router) saw(id apply.ID, o *metav1.ObjectMeta) {
	if l := r.ledgerOf(o); l != nil {
		l.saw(id, o)
	}
}

func (r *router) sawRemoved(id apply.ID, o *metav1.ObjectMeta) {
	if l := r.ledgerOf(o); l != nil {
		l.sawRemoved(id, o)
	}
}

func (r *router) sawAll(inScope func(apply.ID) bool) {
	for _, l := range r.all() {
		l.sawAll(inScope)
	}
}

func (r *router) forget(inScope func(apply.ID) bool) {
	for _, l := range r.all() {
		l.forget(inScope)
	}
}
