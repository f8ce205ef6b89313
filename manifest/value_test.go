package manifest_test

import (
	"encoding/json"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/thole-dev/thole/manifest"
)

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              int `json:"size"`
}

func TestGoValues(t *testing.T) {
	a := metav1.ObjectMeta{Name: "a"}
	fields := map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]string{"name": "a"}}
	const configMap = `[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}]`
	for name, c := range map[string]struct {
		input any
		want  string
	}{
		"pointer":             {&corev1.ConfigMap{ObjectMeta: a}, configMap},
		"struct":              {corev1.ConfigMap{ObjectMeta: a}, configMap},
		"slice":               {[]*corev1.ConfigMap{{ObjectMeta: a}}, configMap},
		"typed list":          {&corev1.ConfigMapList{Items: []corev1.ConfigMap{{ObjectMeta: a}}}, configMap},
		"map":                 {fields, configMap},
		"unstructured":        {&unstructured.Unstructured{Object: fields}, configMap},
		"unstructured list":   {&unstructured.UnstructuredList{Items: []unstructured.Unstructured{{Object: fields}}}, configMap},
		"objects":             {[]manifest.Object{{Unstructured: &unstructured.Unstructured{Object: fields}}}, configMap},
		"read from a server":  {&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "u", ResourceVersion: "1"}}, configMap},
		"apply configuration": {corev1apply.Namespace("a"), `[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}]`},
		"pointer to zero": {
			&appsv1.Deployment{ObjectMeta: a, Spec: appsv1.DeploymentSpec{Replicas: new(int32(0))}},
			`[{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"a"},"spec":{"replicas":0}}]`,
		},
		"own struct": {
			widget{TypeMeta: metav1.TypeMeta{APIVersion: "a.invalid/v1", Kind: "Widget"}, ObjectMeta: a},
			`[{"apiVersion":"a.invalid/v1","kind":"Widget","metadata":{"name":"a"}}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := json.Marshal(contents(mustLoad(t, c.input))); err != nil || string(got) != c.want {
				t.Errorf("got %s (%v), want %s", got, err, c.want)
			}
		})
	}
}

func TestGoValuesAreCopiedAndKeepTheirSource(t *testing.T) {
	first := mustLoad(t, named("a.yaml", configMap("a")))
	again := mustLoad(t, first)
	again[0].SetName("b")
	if first[0].GetName() != "a" || again[0].Locate("metadata", "name").String() != "a.yaml:4" {
		t.Errorf("first is %s, again %s", places(first), places(again))
	}
}

func TestBadGoValues(t *testing.T) {
	for cause, input := range map[string]any{
		"<value 2>: the input is nil": (*corev1.Pod)(nil),
		"type int is not an input":    7,
		"no metadata.name":            &corev1.Pod{},
		"kind":                        widget{ObjectMeta: metav1.ObjectMeta{Name: "a"}},
		"pass text as []byte":         configMap("a"),
	} {
		if _, err := manifest.Load(corev1apply.Namespace("fine"), input); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
