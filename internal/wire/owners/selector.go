// Package owners finds what an object owns, and the pods that it selects and counts.
package owners

import (
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/thole-dev/thole/internal/wire/nested"
)

// ErrNoSelector is wrapped by the error for an object that selects no pods.
var ErrNoSelector = errors.New("has no pod selector")

// PodSelector returns the selector for the pods of a workload or Service: its
// spec.selector, as a label selector or a plain map, or else the text in
// status.selector, where scalable custom resources keep it. An empty selector
// is ErrNoSelector, never every pod.
func PodSelector(obj *unstructured.Unstructured) (labels.Selector, error) {
	selector, err := readSelector(obj)
	if err != nil {
		return nil, fmt.Errorf("the pod selector of %s %q: %w", obj.GetKind(), obj.GetName(), err)
	}
	if selector == nil || selector.Empty() {
		return nil, fmt.Errorf("%s %q %w", obj.GetKind(), obj.GetName(), ErrNoSelector)
	}
	return selector, nil
}

func readSelector(obj *unstructured.Unstructured) (labels.Selector, error) {
	fields := nested.Map(obj.Object, "spec", "selector")
	if len(fields) == 0 {
		return labels.Parse(nested.Text(obj.Object, "status", "selector"))
	}
	if set, _, err := unstructured.NestedStringMap(obj.Object, "spec", "selector"); err == nil {
		return labels.ValidatedSelectorFromSet(set)
	}
	var selector metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector); err != nil {
		return nil, err
	}
	return metav1.LabelSelectorAsSelector(&selector)
}
