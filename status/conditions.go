package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/nested"
)

// condition is an entry of status.conditions, read leniently: custom resources put anything there.
type condition struct {
	kind, status, reason, message, severity string
	generation                              int64 // 0 if it names none
	updated                                 time.Time
}

func conditionsOf(obj *unstructured.Unstructured) []condition {
	return conditionsIn(nested.Map(obj.Object, "status"))
}

// conditionsIn reads the conditions of a status or of a part of it: a list, or a map by type.
// Some controllers keep a history there, so only the latest of each type is returned.
func conditionsIn(status map[string]any) []condition {
	var conditions []condition
	add := func(kind string, fields map[string]any) {
		c := condition{
			kind: kind, status: nested.Text(fields, "status"), reason: nested.Text(fields, "reason"), message: nested.Text(fields, "message"), severity: nested.Text(fields, "severity"),
			updated: timeAt(fields, "lastUpdateTime"),
		}
		if c.updated.IsZero() {
			c.updated = timeAt(fields, "lastTransitionTime")
		}
		if fields["status"] == true || strings.EqualFold(c.status, "true") {
			c.status = "True"
		} else if fields["status"] == false || strings.EqualFold(c.status, "false") {
			c.status = "False"
		}
		c.generation, _ = nested.Integer(fields, "observedGeneration")
		if i := slices.IndexFunc(conditions, func(other condition) bool { return other.kind == kind }); i < 0 {
			conditions = append(conditions, c)
		} else if !c.updated.Before(conditions[i].updated) {
			conditions[i] = c
		}
	}
	for _, fields := range nested.Maps(status, "conditions") {
		add(nested.Text(fields, "type"), fields)
	}
	byType := nested.Map(status, "conditions")
	for _, kind := range slices.Sorted(maps.Keys(byType)) {
		add(kind, nested.Map(byType, kind))
	}
	return conditions
}

func (c condition) is(kind, status string) bool { return c.kind == kind && c.status == status }

func (c condition) String() string {
	return joined(strings.TrimSuffix(c.kind+" is "+c.status, " is "), c.reason, c.message)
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

func (c condition) text() string { return cmp.Or(c.message, c.reason) }

// timeAt returns the zero time for a field that is missing or is no time.
func timeAt(fields map[string]any, path ...string) time.Time {
	at, _ := time.Parse(time.RFC3339, nested.Text(fields, path...))
	return at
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
