package set

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

// Adopt makes the members of a kubectl ApplySet count as this set's, and reports
// whether the object is the parent of one. The catalog reads the oldest format.
func (r *Record) Adopt(parent *metav1.ObjectMeta, catalog *discovery.Catalog) bool {
	if !strings.HasPrefix(parent.Annotations[toolingAnnotation], "kubectl/") || parent.Labels[idLabel] == "" {
		return false
	}
	r.Adopted = parent.Labels[idLabel]
	r.Scope.read(parent.Annotations)
	for _, resource := range split(parent.Annotations["applyset.kubernetes.io/contains-group-resources"]) {
		if kind, err := catalog.ByName(resource); err == nil {
			r.Scope.Kinds.Insert(kind.GroupKind())
		}
	}
	return true
}

// appliedByKubectl reports whether the entry that owns the member label comes from
// kubectl apply, under any manager's name, and not from a controller that copied the label.
func appliedByKubectl(e metav1.ManagedFieldsEntry, live *metav1.ObjectMeta) bool {
	if e.Operation == metav1.ManagedFieldsOperationApply {
		return e.Manager == "kubectl" || metav1.GetControllerOfNoCopy(live) == nil
	}
	var last metav1.PartialObjectMetadata
	return json.Unmarshal([]byte(live.Annotations[serverset.LastApplied]), &last) == nil && last.Name == live.Name &&
		(e.Manager == "kubectl-client-side-apply" || metav1.GetControllerOfNoCopy(live) == nil)
}
