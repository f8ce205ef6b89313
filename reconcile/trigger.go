package reconcile

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
)

// Trigger turns the changes of another query into calls. Make one with [Owned] or [Map].
type Trigger struct {
	status func(*live.Snapshot) live.Status
	fire   func(prev, next *live.Snapshot, reconciled thole.Kind, add func(Key), report func(Key, error))
}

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
	fire := func(prev, next *live.Snapshot, reconciled thole.Kind, add func(Key), report func(Key, error)) {
		for change := range query.Changes(prev, next) {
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
					if reconciled.Kind != "" && !reconciled.Namespaced {
						key.Namespace = ""
					}
					add(key)
				}
			}
		}
	}
	return Trigger{status: query.Status, fire: fire}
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
