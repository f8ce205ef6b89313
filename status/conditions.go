package status

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// condition is an entry of status.conditions, read leniently: custom resources put anything there.
type condition struct {
	kind, status, reason, message string
	generation                    int64 // 0 if it names none
}

func conditionsOf(obj *unstructured.Unstructured) []condition {
	field, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "status", "conditions")
	entries, _ := field.([]any)
	conditions := make([]condition, 0, len(entries))
	for _, entry := range entries {
		fields, ok := entry.(map[string]any)
		if !ok {
			continue
		}
		c := condition{kind: text(fields, "type"), status: text(fields, "status"), reason: text(fields, "reason"), message: text(fields, "message")}
		if truth, ok := fields["status"].(bool); ok {
			c.status = "False"
			if truth {
				c.status = "True"
			}
		}
		c.generation, _ = integer(fields, "observedGeneration")
		conditions = append(conditions, c)
	}
	return conditions
}

// findCondition ignores case, as kubectl wait does.
func findCondition(obj *unstructured.Unstructured, kind string) (condition, bool) {
	for _, c := range conditionsOf(obj) {
		if strings.EqualFold(c.kind, kind) {
			return c, true
		}
	}
	return condition{}, false
}

func (c condition) olderThan(obj *unstructured.Unstructured) bool {
	return c.generation != 0 && c.generation < obj.GetGeneration()
}

func (c condition) text() string {
	if c.message != "" {
		return c.message
	}
	return c.reason
}

func text(fields map[string]any, path ...string) string {
	value, _, _ := unstructured.NestedString(fields, path...)
	return value
}

// integer reads a whole number however it was decoded or stored.
func integer(fields map[string]any, path ...string) (int64, bool) {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...)
	switch value := value.(type) {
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

// joined puts a colon between the parts that are not empty.
func joined(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part = strings.TrimSpace(part); part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, ": ")
}
