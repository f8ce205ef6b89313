package gitops

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/manifest"
)

var seed = maphash.MakeSeed()

// inputObject is an object that a reading has. It has a namespace even if its kind has none, which may not be known yet.
type inputObject struct {
	apply.ID
	content uint64
}

func inputObjectOf(o manifest.Object, namespace string, text []byte) inputObject {
	id := apply.ID{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Namespace: cmp.Or(o.GetNamespace(), namespace), Name: o.GetName()}
	return inputObject{id, maphash.Bytes(seed, text)}
}

// compare puts the namespace last, and takes none for any.
func (c inputObject) compare(other inputObject) int {
	order := cmp.Or(cmp.Compare(c.Name, other.Name), cmp.Compare(c.Kind, other.Kind), cmp.Compare(c.Group, other.Group))
	if other.Namespace == "" {
		return order
	}
	return cmp.Or(order, cmp.Compare(c.Namespace, other.Namespace))
}

// find returns what the reading has of an object of the cluster. The reading may be nil.
func (r *reading) find(id apply.ID) (_ inputObject, has bool) {
	if r == nil {
		return inputObject{}, false
	}
	i, has := slices.BinarySearchFunc(r.input, inputObject{ID: id}, inputObject.compare)
	if !has {
		return inputObject{}, false
	}
	return r.input[i], true
}

// owners says which applications have an object, by their last good readings.
type owners struct {
	byObject   map[apply.ID][]*application
	namespaces sets.Set[string]
}

func newOwners() owners { return owners{map[apply.ID][]*application{}, sets.New[string]()} }

// replace takes nil for no reading.
func (c owners) replace(a *application, before, after *reading) {
	for _, old := range cmp.Or(before, &reading{}).input {
		if c.byObject[old.ID] = slices.DeleteFunc(c.byObject[old.ID], func(other *application) bool { return other == a }); len(c.byObject[old.ID]) == 0 {
			delete(c.byObject, old.ID)
		}
	}
	for _, next := range cmp.Or(after, &reading{}).input {
		c.byObject[next.ID] = append(c.byObject[next.ID], a)
		c.namespaces.Insert(next.Namespace)
	}
}

// others returns the applications beside one, which may be nil, that have an object of the cluster.
func (c owners) others(id apply.ID, beside *application) (all []*application) {
	if id.Namespace != "" {
		all = slices.Clone(c.byObject[id])
	} else {
		for id.Namespace = range c.namespaces {
			all = append(all, c.byObject[id]...)
		}
	}
	return slices.DeleteFunc(all, func(a *application) bool { return a == beside || !a.attached })
}

// stranger is an object of the cluster that a round of an application comes upon, and that is not simply its own.
type stranger struct {
	apply.ID
	// set is the one that the object is a member of, and commit the one with which the application's objects last changed.
	set, commit string
}

func keyOf(set string) inventory.Key {
	namespace, name, _ := strings.Cut(set, "/")
	return inventory.Key{Namespace: namespace, Set: name}
}

// whyLeft says why a round on the reading must neither write nor prune the object. It is empty if the round may.
func (s *appSync) whyLeft(a *application, r *reading, o stranger) string {
	mine, inInput := r.find(o.ID)
	if !inInput {
		return s.whyNotPruned(a, o)
	}
	owner := s.bySet[keyOf(o.set)]
	if owner == nil || owner == a || !owner.attached {
		return ""
	}
	theirs, shared := owner.good.find(o.ID)
	if _, still := a.good.find(o.ID); shared && (!still || theirs.content == mine.content) {
		return "it is applied by " + owner.spec.String()
	}
	return ""
}

// whyNotPruned says why an object that has left an application must stay for now. The application is nil if it has left itself.
func (s *appSync) whyNotPruned(a *application, o stranger) string {
	if s.surveying {
		return "another application may have it, and not all are read yet"
	}
	for _, other := range s.owners.others(o.ID, a) {
		if s.couldTake(other, o.ID) {
			return "it is moving to " + other.spec.String()
		}
	}
	// No option lets a namespace go with another application's objects in it. Without this one, the data guard sees to that.
	if o.Kind == "Namespace" && s.opts.AllowDataLoss {
		for _, other := range s.order {
			inside := func(c inputObject) bool { return c.Namespace == o.Name }
			if other != a && (other.key.Namespace == o.Name || other.good != nil && slices.ContainsFunc(other.good.input, inside)) {
				return "it holds objects of " + other.spec.String()
			}
		}
	}
	if why := s.mayHaveMoved(o.Kind, o.Name, o); why != "" || a == nil {
		return why
	}
	// An application is removed with the rights, the operators and the namespaces that it was deployed with.
	grantsRights := o.Kind == "ServiceAccount" || o.Group == "rbac.authorization.k8s.io"
	container := o.Kind == "Namespace" || o.Kind == "CustomResourceDefinition"
	for _, d := range s.departures {
		// Neither a failure nor a long wait lets a tenant keep its rights.
		if !d.tried && (d.parent == a && d.awaitsParent() || !d.stuck && (d.parent == a || container || grantsRights)) {
			return d.ID().String() + " is to be removed first"
		}
	}
	return ""
}

// mayHaveMoved looks for an object or an application among those that cannot be read. For an application, the stranger is its record.
func (s *appSync) mayHaveMoved(kind, name string, o stranger) string {
	for _, a := range s.unreadable {
		if a.mayHave(kind, name, o.commit) && s.couldTake(a, o.ID) {
			return fmt.Sprintf("it may have moved to %s, which cannot be read", a.spec.ID)
		}
	}
	return ""
}

// mayHave reports whether an application that cannot be read may have been given something by a commit. It may if its
// files name that. If they are not at hand, it may if it came with that commit, or broke with it.
func (a *application) mayHave(kind, name, commit string) bool {
	r := a.read
	named := func(in words) bool { return in.has(kind) && in.has(name) }
	elsewhere := len(r.reads.Remotes) > 0 || r.spec.Kind == apps.KindHelmRelease
	switch {
	case r.err == nil:
		return false
	case named(r.mentions):
		return true
	case !elsewhere && len(r.mentions) > 0:
		return false
	}
	return a.good == nil && a.came == commit || a.broke == commit && (elsewhere || r.anywhere == nil || named(r.anywhere))
}

// mayTake reports whether an object may be moved out of a set: that must be of an application that has left, or that is known to have it no more.
func (s *appSync) mayTake(ctx context.Context, id apply.ID, set string) bool {
	surveyed := s.awaitSurvey(ctx)
	defer s.mu.Unlock()
	if owner := s.bySet[keyOf(set)]; surveyed && owner != nil {
		_, still := owner.good.find(id)
		return !still && !owner.frozen()
	}
	entry, listed := s.inventory.Get(keyOf(set))
	return surveyed && listed && !s.nearestOf(entry).frozen()
}

// frozen reports whether the application is to change nothing, since it or one above it cannot be read or is paused. It is false of nil.
func (a *application) frozen() bool {
	return a != nil && (a.read.err != nil || a.clash != nil || a.read.pause() != "" || a.parent.frozen())
}
