package status

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/thole-dev/thole/internal/wire/builtin"
)

func ofJob(job *unstructured.Unstructured) Status {
	for _, c := range conditionsOf(job) {
		switch {
		case c.status != "True":
		case c.kind == "Complete":
			return Status{Ready, "completed"}
		case c.kind == "Failed":
			return Status{Failed, joined(c.reason, c.message)}
		}
	}
	if suspended, _, _ := unstructured.NestedBool(job.Object, "spec", "suspend"); suspended {
		return Status{Updating, "suspended"}
	}
	wanted, ok := integer(job.Object, "spec", "completions")
	if !ok {
		wanted = 1
	}
	succeeded, _ := integer(job.Object, "status", "succeeded")
	reason := fmt.Sprintf("%d of %d completed", succeeded, wanted)
	if failed, _ := integer(job.Object, "status", "failed"); failed > 0 {
		reason += fmt.Sprintf(", %d failed", failed)
	}
	return Status{Updating, reason}
}

func deletesItself(obj *unstructured.Unstructured) bool {
	_, hasTTL := integer(obj.Object, "spec", "ttlSecondsAfterFinished")
	return hasTTL && obj.GroupVersionKind().GroupKind() == builtin.Job
}

func ofClaim(claim *unstructured.Unstructured) Status {
	switch text(claim.Object, "status", "phase") {
	case "Bound":
		return Status{Ready, "bound"}
	case "Lost":
		return Status{Failed, "its volume is lost"}
	}
	return Status{Updating, "not bound to a volume"}
}

func ofAPIService(service *unstructured.Unstructured) Status {
	c, _ := findCondition(service, "Available")
	if c.status == "True" {
		return Status{State: Ready}
	}
	return Status{Updating, joined("not available", c.text())}
}

// ofQuota looks at the status, since admission enforces the limits that stand there.
func ofQuota(quota *unstructured.Unstructured) Status {
	wanted, _, _ := unstructured.NestedStringMap(quota.Object, "spec", "hard")
	enforced, _, _ := unstructured.NestedStringMap(quota.Object, "status", "hard")
	if maps.Equal(wanted, enforced) {
		return Status{State: Ready}
	}
	return Status{Updating, "its limits are not in force yet"}
}

func ofPod(obj *unstructured.Unstructured) Status {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
		return Status{Unknown, "its status cannot be read: " + err.Error()}
	}
	trouble := troubleOf(&pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return Status{Ready, "completed"}
	case pod.Status.Phase == corev1.PodFailed, trouble.badImage != "":
		return Status{Failed, trouble.text}
	case podIsReady(&pod):
		if seen := pod.Status.ObservedGeneration; seen != 0 && seen < pod.Generation {
			return Status{Updating, fmt.Sprintf("its node has not seen generation %d yet", pod.Generation)}
		}
		return Status{Ready, "running"}
	case trouble.text != "":
		return Status{Updating, trouble.text}
	case pod.Status.Phase == corev1.PodRunning:
		return Status{Updating, "running, but not ready"}
	}
	return Status{Updating, "starting"}
}

// ofUpdatedOnDelete judges a workload whose pods are updated only when someone deletes them: they need only be ready.
func ofUpdatedOnDelete(obj *unstructured.Unstructured) (Status, bool) {
	kind := obj.GroupVersionKind().GroupKind()
	if (kind != builtin.StatefulSet && kind != builtin.DaemonSet) || text(obj.Object, "spec", "updateStrategy", "type") != "OnDelete" {
		return Status{}, false
	}
	wanted, _ := integer(obj.Object, "spec", "replicas")
	ready, _ := integer(obj.Object, "status", "readyReplicas")
	if kind == builtin.DaemonSet {
		wanted, _ = integer(obj.Object, "status", "desiredNumberScheduled")
		ready, _ = integer(obj.Object, "status", "numberReady")
	}
	s := Status{Ready, rolloutReason(obj, "")}
	if _, seen := integer(obj.Object, "status", "observedGeneration"); !seen || ready < wanted {
		s.State = Updating
	}
	return s, true
}

// rolloutReason words the counts of a built-in workload. Other kinds keep the reason given.
func rolloutReason(obj *unstructured.Unstructured, otherwise string) string {
	count := func(field string) int64 {
		n, _ := integer(obj.Object, "status", field)
		return n
	}
	wanted, ok := integer(obj.Object, "spec", "replicas")
	if !ok {
		wanted = 1
	}
	total, updated, ready := count("replicas"), count("updatedReplicas"), count("readyReplicas")
	switch obj.GroupVersionKind().GroupKind() {
	case builtin.Deployment, builtin.StatefulSet:
	case builtin.ReplicaSet:
		updated = total
	case builtin.DaemonSet:
		wanted, total = count("desiredNumberScheduled"), count("currentNumberScheduled")
		updated, ready = count("updatedNumberScheduled"), count("numberReady")
	default:
		return otherwise
	}
	reason := fmt.Sprintf("%d of %d ready", ready, wanted)
	if otherwise == "" {
		return reason
	}
	switch {
	case updated < wanted && updated < total:
		reason = fmt.Sprintf("%d of %d updated", updated, wanted)
	case total > updated:
		reason = fmt.Sprintf("%d of %d updated, %d old still running", updated, wanted, total-updated)
	case total > wanted:
		reason = fmt.Sprintf("scaling down from %d to %d", total, wanted)
	case ready >= wanted:
		reason += ", not yet available"
	}
	if paused, _, _ := unstructured.NestedBool(obj.Object, "spec", "paused"); paused {
		reason += ", rollout paused"
	}
	if c, _ := findCondition(obj, "ReplicaFailure"); c.status == "True" {
		reason = joined(reason, c.text())
	}
	return reason
}
