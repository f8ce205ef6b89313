package reconcile

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

// Trigger is a further cause of calls. Make one with [Owned], [Map] or [Channel].
type Trigger struct {
	// A trigger on a query has these.
	object  any // a pointer to the query's type
	filters []Filter
	status  func(*live.Snapshot) live.Status
	fire    func(prev, next *live.Snapshot, filters []Filter, reconciled thole.Kind, add func(Key), report func(Key, error))

	channel <-chan Key
}

// Filtered returns the trigger for only those updates of its query that all the filters accept.
func (t Trigger) Filtered(filters ...Filter) Trigger {
	t.filters = slices.Concat(t.filters, filters)
	return t
}

func (t Trigger) check() error {
	switch {
	case t.object != nil:
		return checkFilters(t.filters, t.object)
	case t.channel == nil:
		return errors.New("a trigger has neither a query nor a channel")
	case len(t.filters) > 0:
		return errors.New("a channel has no objects to filter")
	}
	return nil
}

// Channel causes a call for each key that arrives, until the channel is closed. It is read for
// as long as [Run] runs, so senders are not blocked: a replica that is not leading queues the keys.
func Channel(keys <-chan Key) Trigger { return Trigger{channel: keys} }

// Map causes calls for the keys that the function gives for a changed object,
// both as it was and as it is.
func Map[C any](query *live.Query[C], keys func(*C) []Key) Trigger {
	return trigger(query, func(object *C, _ string, _ thole.Kind) []Key { return keys(object) })
}

// Owned causes calls for the owners of a changed child: those of its owner
// references, as they were and as they are, that have the reconciled kind.
func Owned[C any, P interface {
	*C
	GetOwnerReferences() []metav1.OwnerReference
}](children *live.Query[C]) Trigger {
	return trigger(children, func(child *C, namespace string, reconciled thole.Kind) (keys []Key) {
		if reconciled.Namespaced && namespace == "" {
			return nil // Kubernetes does not let a namespaced object own one that is not.
		}
		for _, owner := range P(child).GetOwnerReferences() {
			if schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == reconciled.GroupKind() {
				keys = append(keys, Key{namespace, owner.Name})
			}
		}
		return keys
	})
}

func trigger[C any](query *live.Query[C], keys func(object *C, namespace string, reconciled thole.Kind) []Key) Trigger {
	fire := func(prev, next *live.Snapshot, filters []Filter, reconciled thole.Kind, add func(Key), report func(Key, error)) {
		for change := range query.Changes(prev, next) {
			if !accepts(filters, change) {
				continue
			}
			// An undecodable old state was reported when it was new.
			before, _ := change.Old()
			after, err := change.New()
			if err != nil {
				report(Key{}, err)
			}
			for _, object := range []*C{before, after} {
				if object == nil {
					continue
				}
				for _, key := range keys(object, change.Namespace, reconciled) {
					add(key)
				}
			}
		}
	}
	return Trigger{object: new(C), status: query.Status, fire: fire}
}

// OwnerUIDs is an index function by which a [Func] finds an object's children.
// Unlike a name, a UID leaves out the children of an earlier owner.
func OwnerUIDs[C any, P interface {
	*C
	GetOwnerReferences() []metav1.OwnerReference
}](child *C) []string {
	var uids []string
	for _, owner := range P(child).GetOwnerReferences() {
		uids = append(uids, string(owner.UID))
	}
	return uids
}
