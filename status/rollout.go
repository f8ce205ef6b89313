package status

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/builtin"
)

var rolloutKinds = []schema.GroupKind{builtin.Deployment, builtin.StatefulSet, builtin.DaemonSet, builtin.ReplicaSet, builtin.ReplicationController}

// podCounts are the numbers that a built-in workload reports.
type podCounts struct {
	wanted, total, updated, ready, available int64
	// toUpdate is how many pods the controller itself brings to the current template.
	toUpdate int64
}

func countsOf(obj *unstructured.Unstructured) podCounts {
	count := func(path ...string) int64 {
		n, _ := integer(obj.Object, path...)
		return n
	}
	status := func(field string) int64 { return count("status", field) }
	n := podCounts{wanted: 1, total: status("replicas"), updated: status("updatedReplicas"), ready: status("readyReplicas"), available: status("availableReplicas")}
	if wanted, ok := integer(obj.Object, "spec", "replicas"); ok {
		n.wanted = wanted
	}
	switch obj.GroupVersionKind().GroupKind() {
	case builtin.ReplicaSet, builtin.ReplicationController:
		n.updated = n.total
	case builtin.DaemonSet:
		n = podCounts{
			wanted: status("desiredNumberScheduled"), total: status("currentNumberScheduled"), updated: status("updatedNumberScheduled"),
			ready: status("numberReady"), available: status("numberAvailable"),
		}
	}
	if text(obj.Object, "spec", "updateStrategy", "type") != "OnDelete" {
		n.toUpdate = n.wanted - count("spec", "updateStrategy", "rollingUpdate", "partition")
	}
	return n
}

// ofRollout judges a built-in workload by its counts. A Deployment's conditions lag behind
// them, and stand still while it is paused.
func ofRollout(obj *unstructured.Unstructured, now time.Time) Status {
	n := countsOf(obj)
	reason := fmt.Sprintf("%d of %d ready", n.ready, n.wanted)
	_, seen := integer(obj.Object, "status", "observedGeneration")
	switch {
	case n.updated < n.toUpdate && n.updated < n.total:
		reason = fmt.Sprintf("%d of %d updated", n.updated, n.wanted)
	case n.total > n.updated && n.toUpdate == n.wanted && n.wanted > 0:
		reason = fmt.Sprintf("%d of %d updated, %d old still running", n.updated, n.wanted, n.total-n.updated)
	case n.total > n.wanted:
		reason = fmt.Sprintf("scaling down from %d to %d", n.total, n.wanted)
	case n.ready < n.wanted || n.updated < n.toUpdate:
	case n.available < n.wanted:
		reason += ", not yet available"
	case !seen && obj.GroupVersionKind().GroupKind() == builtin.DaemonSet:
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
	for _, entry := range mapsAt(deployment.Object, "metadata", "managedFields") {
		_, ownsSpec, _ := unstructured.NestedFieldNoCopy(entry, "fieldsV1", "f:spec")
		if at := timeAt(entry, "time"); ownsSpec && at.After(written) {
			written = at
		}
	}
	// Both times are in whole seconds, and no deadline is shorter than one.
	if written.IsZero() || c.updated.After(written) {
		return time.Time{}, true
	}
	seconds, _ := integer(deployment.Object, "spec", "progressDeadlineSeconds")
	return written.Add(time.Duration(seconds+1) * time.Second), true
}
