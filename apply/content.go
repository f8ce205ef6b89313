package apply

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/apply/internal/secret"
)

const lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"

func valueAt(object map[string]any, keys ...string) any {
	var value any = object
	for _, key := range keys {
		m, _ := value.(map[string]any)
		value = m[key]
	}
	return value
}

func textAt(object map[string]any, keys ...string) string {
	text, _ := valueAt(object, keys...).(string)
	return text
}

func boolAt(object map[string]any, keys ...string) bool {
	b, _ := valueAt(object, keys...).(bool)
	return b
}

func mapAt(object map[string]any, keys ...string) map[string]any {
	m, _ := valueAt(object, keys...).(map[string]any)
	return m
}

// listAt returns the maps in a list.
func listAt(object map[string]any, keys ...string) []map[string]any {
	list, _ := valueAt(object, keys...).([]any)
	var items []map[string]any
	for _, item := range list {
		if m, ok := item.(map[string]any); ok {
			items = append(items, m)
		}
	}
	return items
}

func withoutAnnotations(object map[string]any, drop func(key string) bool) map[string]any {
	for key := range mapAt(object, "metadata", "annotations") {
		if drop(key) {
			object = fields.At("metadata", "annotations", key).Without(object)
		}
	}
	return object
}

// withoutBookkeeping drops what the server and thole write into metadata. The
// result has a metadata map of its own, and shares the rest.
func withoutBookkeeping(object map[string]any) map[string]any {
	object = withoutAnnotations(object, func(key string) bool {
		return isDigestKey(key) || key == record.MemberAnnotation || key == lastAppliedAnnotation
	})
	object = maps.Clone(fields.At("metadata", "labels", record.MemberLabel).Without(object))
	metadata := map[string]any{}
	for key, value := range mapAt(object, "metadata") {
		switch key {
		case "managedFields", "resourceVersion", "generation", "uid", "creationTimestamp", "selfLink", "deletionTimestamp", "deletionGracePeriodSeconds":
		default:
			metadata[key] = value
		}
	}
	object["metadata"] = metadata
	return object
}

// content returns what a reviewer means by the object.
func content(kind thole.Kind, object map[string]any) map[string]any {
	if object == nil {
		return nil
	}
	object = withoutBookkeeping(withoutAnnotations(object, func(key string) bool {
		return key == "deployment.kubernetes.io/revision" || key == "deprecated.daemonset.template.generation"
	}))
	if hasStatus(kind) {
		delete(object, "status")
	}
	return object
}

func sameContent(kind thole.Kind, a, b map[string]any) bool {
	return reflect.DeepEqual(content(kind, a), content(kind, b))
}

// show sets Before and After, either of which may be nil.
func (c *Change) show(kind thole.Kind, before, after map[string]any) {
	before, after = content(kind, before), content(kind, after)
	if kind.GroupKind() == secretKind {
		before, after = secret.Redact(before, after)
	}
	c.Before, c.After = detached(before), detached(after)
}

// detached copies an object that may share values with the caller's input.
func detached(object map[string]any) *unstructured.Unstructured {
	if object == nil {
		return nil
	}
	copied, _ := copyValue(object).(map[string]any)
	return &unstructured.Unstructured{Object: copied}
}

// copyValue does not panic on a Go type that JSON lacks, as runtime.DeepCopyJSON would.
func copyValue(value any) any {
	switch value := value.(type) {
	case map[string]any:
		out := make(map[string]any, len(value))
		for key, child := range value {
			out[key] = copyValue(child)
		}
		return out
	case []any:
		out := make([]any, len(value))
		for i, child := range value {
			out[i] = copyValue(child)
		}
		return out
	}
	return value
}

func withValue(object map[string]any, value any, keys ...string) map[string]any {
	return fields.At(keys...).With(object, value)
}
