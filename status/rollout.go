package status

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/owners"
)

var rolloutKinds = []schema.GroupKind{builtin.Deployment, builtin.StatefulSet, builtin.DaemonSet, builtin.ReplicaSet, builtin.ReplicationController}

// ofRollout judges a built-in workload by its counts. A Deployment's conditions lag behind
// them, and stand still while it is paused.
func ofRollout(obj *unstructured.Unstructured, now time.Time) Status {
	kind := obj.GroupVersionKind().GroupKind()
	n, stated := owners.CountPods(obj)
	if !stated {
		n.Wanted = 1
	}
	if kind == builtin.ReplicaSet || kind == builtin.ReplicationController {
		n.Updated = n.Total
	}
	// A partition, or the strategy OnDelete, leaves pods as they are.
	partition, _ := nested.Integer(obj.Object, "spec", "updateStrategy", "rollingUpdate", "partition")
	toUpdate := n.Wanted - partition
	if nested.Text(obj.Object, "spec", "updateStrategy", "type") == "OnDelete" {
		toUpdate = 0
	}
	reason := fmt.Sprintf("%d of %d ready", n.Ready, n.Wanted)
	_, seen := nested.Integer(obj.Object, "status", "observedGeneration")
	switch {
	case n.Updated < toUpdate && n.Updated < n.Total:
		reason = fmt.Sprintf("%d of %d updated", n.Updated, n.Wanted)
	case n.Total > n.Updated && toUpdate == n.Wanted && n.Wanted > 0:
		reason = fmt.Sprintf("%d of %d updated, %d old still running", n.Updated, n.Wanted, n.Total-n.Updated)
	case n.Total > n.Wanted:
		reason = fmt.Sprintf("scaling down from %d to %d", n.Total, n.Wanted)
	case n.Ready < n.Wanted || n.Updated < toUpdate:
	case n.Available < n.Wanted:
		reason += ", not yet available"
	case !seen && kind == builtin.DaemonSet:
		return notSeen(obj) // Only its controller knows how many pods it wants.
	default:
		return Status{Ready, reason}
	}
	if due, exceeded := deadlineOf(obj); exceeded && !now.Before(due) {
		return Status{Failed, "Progress deadline exceeded"}
	}
	if paused, _, _ := unstructured.NestedBool(obj.Object, "spec", "paused"); paused {
		reason += ", rollout paused"
	}
	if c, _ := findCondition(obj, "ReplicaFailure"); c.status == "True" {
		reason = joined(reason, c.text())
	}
	return Status{Updating, reason}
}

// deadlineOf reports whether a Deployment says that its progress deadline is exceeded, and from when on that counts.
//
// The controller leaves the condition standing until a later rollout makes progress, and starts no new
// deadline for it. So a spec that was written after the condition gets its own full deadline here.
func deadlineOf(deployment *unstructured.Unstructured) (due time.Time, exceeded bool) {
	c, _ := findCondition(deployment, "Progressing")
	if c.reason != "ProgressDeadlineExceeded" {
		return time.Time{}, false
	}
	var written time.Time
	for _, entry := range nested.Maps(deployment.Object, "metadata", "managedFields") {
		_, ownsSpec, _ := unstructured.NestedFieldNoCopy(entry, "fieldsV1", "f:spec")
		if at := timeAt(entry, "time"); ownsSpec && at.After(written) {
			written = at
		}
	}
	// Both times are in whole seconds, and no deadline is shorter than one.
	if written.IsZero() || c.updated.After(written) {
		return time.Time{}, true
	}
	seconds, _ := nested.Integer(deployment.Object, "spec", "progressDeadlineSeconds")
	return written.Add(time.Duration(seconds+1) * time.Second), true
}
