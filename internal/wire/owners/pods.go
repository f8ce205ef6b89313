package owners

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// PodIsReady reports whether a pod's Ready condition is true.
func PodIsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodCounts are the numbers that a workload reports of its pods.
type PodCounts struct{ Wanted, Total, Updated, Ready, Available int64 }

// CountPods reads a workload's counts. It reports false for an object that does not say how many pods it wants.
func CountPods(obj *unstructured.Unstructured) (PodCounts, bool) {
	count := func(field string) int64 {
		n, _ := nested.Integer(obj.Object, "status", field)
		return n
	}
	if obj.GetKind() == builtin.DaemonSet.Kind {
		return PodCounts{count("desiredNumberScheduled"), count("currentNumberScheduled"), count("updatedNumberScheduled"), count("numberReady"), count("numberAvailable")}, true
	}
	wanted, ok := nested.Integer(obj.Object, "spec", "replicas")
	return PodCounts{wanted, count("replicas"), count("updatedReplicas"), count("readyReplicas"), count("availableReplicas")}, ok
}
