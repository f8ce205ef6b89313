package status

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/live"
)

var firstConsumer = Status{Ready, "binds when a pod uses it"}

// awaitingConsumer selects the events by which the volume controller says so.
// They serve a user who may not read storage classes.
const awaitingConsumer = "involvedObject.kind=PersistentVolumeClaim,reason=WaitForFirstConsumer"

func ofClaim(claim *unstructured.Unstructured) Status {
	switch nested.Text(claim.Object, "status", "phase") {
	case "Bound":
		return Status{Ready, "bound"}
	case "Lost":
		return Status{Failed, "its volume is lost"}
	}
	var why string
	if volume := nested.Text(claim.Object, "spec", "volumeName"); volume != "" {
		why = "it waits for the volume " + volume
	} else if provisioner := provisionerOf(claim); provisioner != "" {
		why = "it waits for the provisioner " + provisioner
	} else if classOf(claim) == "" {
		why = "it names no StorageClass, and no volume fits"
	}
	return Status{Updating, joined(unbound, why)}
}

const unbound = "not bound to a volume"

func classOf(claim *unstructured.Unstructured) string {
	return cmp.Or(claim.GetAnnotations()[corev1.BetaStorageClassAnnotation], nested.Text(claim.Object, "spec", "storageClassName"))
}

// provisionerOf returns the provisioner that has been asked for a claim's volume, if one has.
func provisionerOf(claim *unstructured.Unstructured) string {
	return claim.GetAnnotations()["volume.kubernetes.io/storage-provisioner"]
}

// unboundClass returns the class of a claim that no pod has caused to be bound yet, and else "".
func unboundClass(obj *unstructured.Unstructured) string {
	if obj.GroupVersionKind().GroupKind() != builtin.PersistentVolumeClaim || Of(obj).State != Updating {
		return ""
	}
	if nested.Text(obj.Object, "spec", "volumeName") != "" || obj.GetAnnotations()["volume.kubernetes.io/selected-node"] != "" {
		return ""
	}
	return classOf(obj)
}

func bindsAtFirstUse(ctx context.Context, c *thole.Client, name string) (bool, error) {
	class, err := thole.For[storagev1.StorageClass](c).Get(ctx, name)
	if err != nil {
		return false, err
	}
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer, nil
}

// ofUnbound judges a claim by its StorageClass. If that is not known yet, it finds out and has the claims judged again.
func (w *waiter) ofUnbound(obj *unstructured.Unstructured, name string) Status {
	class, asked := w.classes[name]
	switch {
	case !asked:
		w.classes[name] = classLookup{}
		w.spawn(func() {
			late, err := bindsAtFirstUse(w.work, w.client, name)
			w.post(func() {
				w.classes[name] = classLookup{late: late, err: err}
				w.judgeAgain(builtin.PersistentVolumeClaim)
			})
		})
	case class.err != nil && !w.claimEvents[obj.GetNamespace()]:
		w.claimEvents[obj.GetNamespace()] = true
		events := thole.For[corev1.Event](w.client).In(obj.GetNamespace())
		follow(w.work, w, live.Watch(w.work, events, thole.Fields(awaitingConsumer)), func(event live.Event[corev1.Event], _ error) {
			if event.Object != nil {
				w.unconsumed[event.Object.InvolvedObject.UID] = true
				w.judgeAgain(builtin.PersistentVolumeClaim)
			}
		})
	}
	switch {
	case class.late || w.unconsumed[obj.GetUID()]:
		return firstConsumer
	case apierrors.IsNotFound(class.err) && provisionerOf(obj) == "":
		return Status{Updating, fmt.Sprintf("%s: the StorageClass %q does not exist", unbound, name)}
	}
	return ofClaim(obj)
}

type classLookup struct {
	late bool // it binds at first use
	err  error
}
