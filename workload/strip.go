package workload

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

// stripped returns a copy of obj without what belongs to the cluster that it came from.
func stripped(original *unstructured.Unstructured) *unstructured.Unstructured {
	obj := original.DeepCopy()
	chosen := choicesOf(original)
	delete(obj.Object, "status")
	obj.Object["metadata"] = map[string]any{"name": original.GetName()}
	obj.SetNamespace(original.GetNamespace())
	labels, annotations := original.GetLabels(), original.GetAnnotations()
	maps.DeleteFunc(labels, isMark)
	maps.DeleteFunc(annotations, isMark)

	spec, _ := obj.Object["spec"].(map[string]any)
	switch obj.GroupVersionKind().GroupKind() {
	case builtin.Namespace:
		delete(obj.Object, "spec")
		delete(labels, "kubernetes.io/metadata.name")
	case builtin.Service:
		stripService(spec, chosen)
	case builtin.Job:
		if manual, _ := spec["manualSelector"].(bool); !manual {
			delete(spec, "selector")
			for _, key := range []string{"controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"} {
				delete(labels, key)
				unstructured.RemoveNestedField(spec, "template", "metadata", "labels", key)
			}
			if left, _, _ := unstructured.NestedMap(spec, "template", "metadata", "labels"); len(left) == 0 {
				unstructured.RemoveNestedField(spec, "template", "metadata", "labels")
			}
		}
	case builtin.Pod:
		stripPod(spec, chosen)
	case builtin.PersistentVolumeClaim:
		// Unless it was chosen, the class is this cluster's default.
		chosen.keepOnly(spec, "volumeName", "storageClassName")
	case builtin.PersistentVolume:
		chosen.keepOnly(spec, "claimRef")
		unstructured.RemoveNestedField(spec, "claimRef", "uid")
		unstructured.RemoveNestedField(spec, "claimRef", "resourceVersion")
	case builtin.ClusterRole:
		if obj.Object["aggregationRule"] != nil {
			delete(obj.Object, "rules")
		}
	case builtin.Secret:
		if obj.Object["type"] == "kubernetes.io/service-account-token" {
			delete(obj.Object, "data")
		}
	case builtin.StatefulSet:
		for _, claim := range nested.Maps(spec, "volumeClaimTemplates") {
			delete(claim, "status")
			dropEmptyMetadata(claim)
		}
	}
	for _, path := range [][]string{{"template"}, {"jobTemplate"}, {"jobTemplate", "spec", "template"}} {
		dropEmptyMetadata(nested.Map(spec, path...))
	}

	if len(labels) > 0 {
		obj.SetLabels(labels)
	}
	if len(annotations) > 0 {
		obj.SetAnnotations(annotations)
	}
	if finalizers := slices.DeleteFunc(original.GetFinalizers(), func(f string) bool { return !chosen.finalizer(f) }); len(finalizers) > 0 {
		obj.SetFinalizers(finalizers)
	}
	return obj
}

// dropEmptyMetadata removes what a template's metadata has only because of how servers encode it.
func dropEmptyMetadata(template map[string]any) {
	metadata, ok := template["metadata"].(map[string]any)
	if ok && metadata["creationTimestamp"] == nil {
		delete(metadata, "creationTimestamp")
	}
	if ok && len(metadata) == 0 {
		delete(template, "metadata")
	}
}

// isMark reports whether a label or annotation is bookkeeping, as opposed to something that a user wrote.
func isMark(key, _ string) bool {
	if serverset.Annotation(key, nil) {
		return true
	}
	prefix, name, _ := strings.Cut(key, "/")
	switch prefix {
	case "thole.dev":
		return !slices.Contains([]string{"yield", "recreate", "prune", "ignore", "status"}, name)
	case "applyset.kubernetes.io", "deployment.kubernetes.io", "pv.kubernetes.io":
		return true
	}
	switch key {
	case serverset.LastApplied, "batch.kubernetes.io/job-tracking",
		"volume.kubernetes.io/selected-node", "volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
		"kubernetes.io/service-account.uid", "kubernetes.io/legacy-token-last-used":
		return true
	}
	return false
}

func stripService(spec map[string]any, chosen choices) {
	if spec["clusterIP"] != "None" && !chosen.has("f:spec", "f:clusterIP") && !chosen.has("f:spec", "f:clusterIPs") {
		delete(spec, "clusterIP")
	}
	chosen.keepOnly(spec, "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort")
	for _, port := range nested.Maps(spec, "ports") {
		key := fmt.Sprintf(`k:{"port":%v,"protocol":%q}`, port["port"], port["protocol"])
		if !chosen.has("f:spec", "f:ports", key, "f:nodePort") {
			delete(port, "nodePort")
		}
	}
}

// stripPod removes what the scheduler and admission added.
func stripPod(spec map[string]any, chosen choices) {
	chosen.keepOnly(spec, "nodeName", "priority", "preemptionPolicy", "overhead", "tolerations")
	delete(spec, "ephemeralContainers")
	dropToken := func(fields map[string]any, key string) {
		list, _ := fields[key].([]any)
		list = slices.DeleteFunc(list, func(item any) bool {
			entry, _ := item.(map[string]any)
			name, _ := entry["name"].(string)
			return strings.HasPrefix(name, "kube-api-access-")
		})
		if fields[key] = list; len(list) == 0 {
			delete(fields, key)
		}
	}
	dropToken(spec, "volumes")
	for _, container := range slices.Concat(nested.Maps(spec, "initContainers"), nested.Maps(spec, "containers")) {
		dropToken(container, "volumeMounts")
	}
}

// choices are the fields that someone other than the control plane has set. What the server
// assigns, such as a cluster IP, it assigns after recording the writer's fields, and so has no manager.
type choices []choice

type choice struct {
	fields map[string]any
	// declared means applied or written with kubectl, as opposed to patched in by an operator.
	declared bool
}

func choicesOf(obj *unstructured.Unstructured) choices {
	var all choices
	for _, entry := range obj.GetManagedFields() {
		c := choice{declared: entry.Operation == metav1.ManagedFieldsOperationApply || strings.HasPrefix(entry.Manager, "kubectl")}
		if entry.FieldsV1 == nil || entry.Subresource != "" || isControlPlane(entry) {
			continue
		}
		if raw, err := entry.FieldsV1.MarshalJSON(); err == nil && json.Unmarshal(raw, &c.fields) == nil {
			all = append(all, c)
		}
	}
	return all
}

func (c choice) has(path ...string) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(c.fields, path...)
	return found
}

func (all choices) has(path ...string) bool {
	return slices.ContainsFunc(all, func(c choice) bool { return c.has(path...) })
}

func (all choices) finalizer(name string) bool {
	return slices.ContainsFunc(all, func(c choice) bool {
		return c.declared && c.has("f:metadata", "f:finalizers", fmt.Sprintf("v:%q", name))
	})
}

// keepOnly removes those of the named fields of a spec that nobody chose.
func (all choices) keepOnly(spec map[string]any, names ...string) {
	for _, name := range names {
		if !all.has("f:spec", "f:"+name) {
			delete(spec, name)
		}
	}
}
