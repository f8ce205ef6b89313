package builtin_test

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestTheTableAgreesWithTheServer(t *testing.T) {
	c := sandboxtest.Client(t, sandboxtest.APIServerOnly(), sandboxtest.SkipIfShort())
	served := 0
	for kind := range builtin.Table {
		if builtin.Custom(kind.WithVersion("v1")) {
			t.Errorf("%s is not a kind of Kubernetes", kind)
		}
		want, err := c.ResolveGVK(t.Context(), kind.WithVersion("v1"))
		if err != nil {
			continue // It is newer than the server.
		}
		served++
		if got := builtin.V1(kind); got.GroupVersionResource() != want.GroupVersionResource() || got.Namespaced != want.Namespaced {
			t.Errorf("got %#v, the server has %#v", got, want)
		}
	}
	if served < len(builtin.Table)-3 {
		t.Errorf("the server has only %d kinds of %d", served, len(builtin.Table))
	}
}

func TestPodSpecLeadsToThePodSpec(t *testing.T) {
	for _, kind := range []schema.GroupKind{
		builtin.Pod, builtin.PodTemplate, builtin.Deployment, builtin.ReplicaSet, builtin.StatefulSet, builtin.DaemonSet, builtin.Job, builtin.CronJob,
	} {
		at := scheme.Scheme.AllKnownTypes()[kind.WithVersion("v1")]
		for _, name := range builtin.PodSpec(kind, "containers") {
			field, ok := at.FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, name) })
			if !ok {
				t.Fatalf("%s: %s has no field %s", kind, at, name)
			}
			at = field.Type
		}
		if at != reflect.TypeFor[[]corev1.Container]() {
			t.Errorf("%s: the path leads to a %s", kind, at)
		}
	}
}

func TestKindsOutsideTheTableHaveAStage(t *testing.T) {
	for kind, want := range map[schema.GroupKind]builtin.Stage{
		{Group: "example.com", Kind: "Namespace"}:                                  builtin.StageRest,
		{Group: "admissionregistration.k8s.io", Kind: "ValidatingAdmissionPolicy"}: builtin.StageAdmission,
	} {
		if got := builtin.StageOf(kind); got != want {
			t.Errorf("%s: got stage %d, want %d", kind, got, want)
		}
	}
}
