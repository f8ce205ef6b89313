package fields

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// Value returns what is under the map keys, or nil.
func Value(object map[string]any, keys ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, keys...)
	return value
}

// Text returns the string under the map keys, or "".
func Text(object map[string]any, keys ...string) string {
	text, _ := Value(object, keys...).(string)
	return text
}

// Map returns the map under the map keys, or nil.
func Map(object map[string]any, keys ...string) map[string]any {
	m, _ := Value(object, keys...).(map[string]any)
	return m
}

// Items returns the maps in the list under the map keys.
func Items(object map[string]any, keys ...string) []map[string]any {
	list, _ := Value(object, keys...).([]any)
	var items []map[string]any
	for _, item := range list {
		if m, ok := item.(map[string]any); ok {
			items = append(items, m)
		}
	}
	return items
}

// Copy returns a deep copy in which change has been applied to every value that is neither a map nor a list.
func Copy(object map[string]any, change func(any) any) map[string]any {
	var copyOf func(any) any
	copyOf = func(value any) any {
		switch value := value.(type) {
		case map[string]any:
			return Copy(value, change)
		case []any:
			out := make([]any, len(value))
			for i, item := range value {
				out[i] = copyOf(item)
			}
			return out
		}
		return change(value)
	}
	out := make(map[string]any, len(object))
	for key, value := range object {
		out[key] = copyOf(value)
	}
	return out
}
