package workload

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
)

// generated reports whether a controller, the cluster or thole made the object, so that another cluster will get its own.
func generated(obj *unstructured.Unstructured) bool {
	labels, name := obj.GetLabels(), obj.GetName()
	if len(obj.GetOwnerReferences()) > 0 || labels["kubernetes.io/bootstrapping"] != "" || labels["kube-aggregator.kubernetes.io/automanaged"] != "" {
		return true
	}
	kind := obj.GroupVersionKind().GroupKind()
	if builtin.Is(kind, builtin.Events) {
		return true
	}
	switch kind {
	case builtin.ConfigMap, builtin.Secret:
		// The record of a set, which applying the export as a set makes anew.
		if labels["applyset.kubernetes.io/id"] != "" || builtin.InEveryNamespace(kind, name) {
			return true
		}
	case builtin.ServiceAccount:
		if len(obj.GetManagedFields()) == 0 && (builtin.InEveryNamespace(kind, name) || obj.GetNamespace() == "kube-system") {
			return true // nobody has set anything on it
		}
	case builtin.PersistentVolume:
		if obj.GetAnnotations()["pv.kubernetes.io/provisioned-by"] != "" {
			return true
		}
	}
	entries := obj.GetManagedFields()
	return slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "" && isControlPlane(e) }) &&
		!slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "" && !isControlPlane(e) })
}

func isControlPlane(entry metav1.ManagedFieldsEntry) bool {
	switch entry.Manager {
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "clusterrole-aggregation-controller", "api-priority-and-fairness-config-producer-v1":
		return true
	}
	return false
}
