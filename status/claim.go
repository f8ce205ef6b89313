package status

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/live"
)

var firstConsumer = Status{Ready, "binds when a pod uses it"}

// awaitingConsumer selects the events by which the volume controller says so.
// They serve a user who may not read storage classes.
const awaitingConsumer = "involvedObject.kind=PersistentVolumeClaim,reason=WaitForFirstConsumer"

// Check is [Of] with what only the cluster can tell: an unbound claim whose
// StorageClass binds at first use is Ready. Only such claims cost a request.
func Check(ctx context.Context, c *thole.Client, obj *unstructured.Unstructured) Status {
	class := unboundClass(obj)
	if class == "" {
		return Of(obj)
	}
	late, err := bindsAtFirstUse(ctx, c, class)
	if err != nil {
		events, err := thole.For[corev1.Event](c).In(obj.GetNamespace()).List(ctx, thole.Fields(awaitingConsumer+",involvedObject.uid="+string(obj.GetUID())))
		late = err == nil && len(events.Items) > 0
	}
	if late {
		return firstConsumer
	}
	return Of(obj)
}

// unboundClass returns the class of a claim that no pod has caused to be bound yet, and else "".
func unboundClass(obj *unstructured.Unstructured) string {
	if obj == nil || obj.GroupVersionKind().GroupKind() != builtin.PersistentVolumeClaim || Of(obj).State != Updating {
		return ""
	}
	annotations := obj.GetAnnotations()
	if text(obj.Object, "spec", "volumeName") != "" || annotations["volume.kubernetes.io/selected-node"] != "" {
		return ""
	}
	return cmp.Or(annotations[corev1.BetaStorageClassAnnotation], text(obj.Object, "spec", "storageClassName"))
}

func bindsAtFirstUse(ctx context.Context, c *thole.Client, name string) (bool, error) {
	class, err := thole.For[storagev1.StorageClass](c).Get(ctx, name)
	if err != nil {
		return false, err
	}
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer, nil
}

// awaitsConsumer reports whether obj is known to be a claim that waits for its
// first consumer. If that is not known, it finds out and has the claims judged again.
func (w *waiter) awaitsConsumer(obj *unstructured.Unstructured) bool {
	name := unboundClass(obj)
	if name == "" {
		return false
	}
	class, asked := w.classes[name]
	switch {
	case !asked:
		w.classes[name] = classLookup{}
		w.spawn(func() {
			late, err := bindsAtFirstUse(w.work, w.client, name)
			w.post(func() {
				w.classes[name] = classLookup{late: late, unreadable: err != nil}
				w.judgeClaims()
			})
		})
	case class.unreadable && !w.claimEvents[obj.GetNamespace()]:
		w.claimEvents[obj.GetNamespace()] = true
		events := thole.For[corev1.Event](w.client).In(obj.GetNamespace())
		follow(w.work, w, live.Watch(w.work, events, thole.Fields(awaitingConsumer)), func(event live.Event[corev1.Event], _ error) {
			if event.Object != nil {
				w.unconsumed[event.Object.InvolvedObject.UID] = true
				w.judgeClaims()
			}
		})
	}
	return class.late || w.unconsumed[obj.GetUID()]
}

type classLookup struct{ late, unreadable bool }

func (w *waiter) judgeClaims() {
	for _, it := range w.items {
		if it.object != nil && it.kind.GroupKind() == builtin.PersistentVolumeClaim {
			w.saw(it, it.object)
		}
	}
}
