package cel_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status/cel"
)

func widget(ready, failed, rest string) *unstructured.Unstructured {
	obj := testkit.Must(manifest.Load([]byte("apiVersion: test.invalid/v1\nkind: Widget\nmetadata: {name: w}\n" + rest)))[0].Unstructured
	annotations := map[string]string{}
	for key, text := range map[string]string{cel.ReadyWhen: ready, cel.FailedWhen: failed} {
		if text != "" {
			annotations[key] = text
		}
	}
	obj.SetAnnotations(annotations)
	obj.SetGeneration(2)
	return obj
}

func verdict(rule cel.Rule, obj *unstructured.Unstructured) string {
	if s, ruled := rule(obj); ruled {
		return s.String()
	}
	return "not ruled"
}

func TestAnnotationsJudgeAnObject(t *testing.T) {
	t.Parallel()
	const up, down = `status.phase == "Up"`, `status.error != ""`
	for _, c := range []struct{ ready, failed, rest, want string }{
		{"", "", "", "not ruled"},
		{up, "", "status: {phase: Up}", "ready"},
		{`self.status.phase == "Up" && object.kind == kind`, "", "status: {phase: Up}", "ready"},
		{up, down, "status: {phase: Up}", "ready"},
		{up, "", "status: {phase: Starting}", `updating: thole.dev/ready-when does not hold: status.phase == "Up"`},
		{up, down, "", "updating: thole.dev/ready-when cannot tell yet: no such key: phase"},
		{"has(status.phase)", "", "", "updating: thole.dev/ready-when does not hold: has(status.phase)"},
		{up, down, "status: {phase: Up, error: full}", `failed: thole.dev/failed-when holds: status.error != ""`},
		{"", down, "status: {phase: Up}", "not ruled"},
		{up, "status.errors > 0", "status: {phase: Up, errors: some}", "updating: thole.dev/failed-when cannot tell yet: no such overload"},
		{up, down, "status: {phase: Up, error: old, observedGeneration: 1}", "updating: its controller has not seen generation 2 yet"},
		{up, "", "status: {phase: Up, observedGeneration: 1a2b}", "ready"},
		{"status.ready >= spec.size && status.?note.orValue('').lowerAscii() == ''", "", "spec: {size: 2}\nstatus: {ready: 2.0}", "ready"},
		{"status.phase", "", "status: {phase: Up}", "failed: thole.dev/ready-when: the expression gives string, and must give true or false"},
		{"status.(", "", "", "failed: thole.dev/ready-when: invalid CEL at 1:8"},
		{"spec.all(a, spec.all(b, spec.all(c, spec.all(d, a == d))))", "", "spec: [" + strings.Repeat("1,", 200) + "]", "failed: thole.dev/ready-when: the expression costs more than"},
	} {
		if got := verdict(cel.Annotations, widget(c.ready, c.failed, c.rest)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q, %q, %.50q: got %q, want %q", c.ready, c.failed, c.rest, got, c.want)
		}
	}
}

func TestAnObjectThatIsBeingDeletedIsNotReady(t *testing.T) {
	t.Parallel()
	obj := widget("true", "", "")
	testkit.Check(t, unstructured.SetNestedField(obj.Object, "2026-01-01T00:00:00Z", "metadata", "deletionTimestamp"))
	testkit.Equal(t, "verdict", verdict(cel.Annotations, obj), "not ruled")
}

func TestAnErrorQuotesNoValueOfASecret(t *testing.T) {
	t.Parallel()
	obj := widget("data[data.key] == ''", "", "data: {key: hunter2}")
	obj.SetKind("Secret")
	testkit.Equal(t, "verdict", verdict(cel.Annotations, obj), "updating: thole.dev/ready-when cannot tell yet: the expression does not fit the object")
}

func TestCheckNamesThePlaceOfABadExpression(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		`status.phase == "Up"`:    "<nil>",
		`status.phase = "Up"`:     "invalid CEL at 1:14: Syntax error",
		`staus.phase == "Up"`:     "invalid CEL at 1:1: undeclared reference to 'staus'",
		`status.phase.is("Up")`:   "undeclared reference to 'is'",
		`size(status.conditions)`: "the expression gives int, and must give true or false",
		`kind.matches("(")`:       "invalid CEL: error parsing regexp",
		" ":                       "the expression is empty",
	} {
		text := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n  annotations:\n    thole.dev/failed-when: %q\n", expression)
		got := fmt.Sprint(cel.Check(testkit.Must(manifest.Load(manifest.Stream{Name: "c.yaml", Reader: strings.NewReader(text)}))))
		if !strings.Contains(got, want) || want != "<nil>" && !strings.HasPrefix(got, "c.yaml:6: ConfigMap c: thole.dev/failed-when: ") {
			t.Errorf("%s: got %q, want %q", expression, got, want)
		}
	}
}

func TestHealthChecksAreAskedInFluxsOrder(t *testing.T) {
	t.Parallel()
	rule := testkit.Must(cel.Health(
		cel.HealthCheck{APIVersion: "test.invalid/v2", Kind: "Widget", InProgress: "report.busy", Failed: "report.broken", Current: "report.done"},
		cel.HealthCheck{APIVersion: "test.invalid/v1", Current: "true"}))
	for report, want := range map[string]string{
		"{busy: true, broken: true, done: true}":    "updating: the health check inProgress holds: report.busy",
		"{busy: false, broken: true, done: true}":   "failed: the health check failed holds: report.broken",
		"{busy: false, broken: false, done: true}":  "ready",
		"{busy: false, broken: false, done: false}": "updating: the health check current does not hold: report.done",
		"{busy: false, done: true}":                 "updating: the health check failed cannot tell yet: no such key: broken",
	} {
		testkit.Equal(t, report, verdict(rule, widget("", "", "report: "+report)), want)
	}
	other := widget("", "true", "")
	other.SetKind("Gadget")
	testkit.Equal(t, "another kind of the group", verdict(rule, other), "ready")
	other.SetAPIVersion("other.invalid/v1")
	testkit.Equal(t, "another group", verdict(rule, other), "failed: thole.dev/failed-when holds: true")

	_, err := cel.Health(cel.HealthCheck{APIVersion: "test.invalid/v1", Kind: "Widget", Failed: "true"})
	testkit.Equal(t, "error", fmt.Sprint(err), "healthCheckExprs[0] (Widget.test.invalid): current: the expression is empty")
}
