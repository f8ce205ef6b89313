// Package nested reads the fields of unstructured objects, without copying them.
// A field that is missing, or of another type, reads as empty.
package nested

import (
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// At returns the value at a path.
func At[T any](fields map[string]any, path ...string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	typed, _ := value.(T)
	return typed
}

// Text returns the string at a path.
func Text(fields map[string]any, path ...string) string { return At[string](fields, path...) }

// Map returns the map at a path.
func Map(fields map[string]any, path ...string) map[string]any {
	return At[map[string]any](fields, path...)
}

// Maps returns the maps in the list at a path.
func Maps(fields map[string]any, path ...string) []map[string]any {
	var items []map[string]any
	for _, item := range At[[]any](fields, path...) {
		if item, ok := item.(map[string]any); ok {
			items = append(items, item)
		}
	}
	return items
}

// Integer reads a whole number however it was decoded or stored, and reports whether there is one.
func Integer(fields map[string]any, path ...string) (int64, bool) {
	switch value := At[any](fields, path...).(type) {
	case int64:
		return value, true
	case int:
		return int64(value), true
	case float64:
		return int64(value), true
	case string:
		n, err := strconv.ParseInt(value, 10, 64)
		return n, err == nil
	}
	return 0, false
}
