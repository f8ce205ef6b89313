package thole_test

import (
	"fmt"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	v1 "github.com/thole-dev/thole/testdata/v1"
)

func crdVersion(name string, spec map[string]any) map[string]any {
	return map[string]any{
		"name": name, "served": true, "storage": name == "v1",
		"schema": map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "properties": map[string]any{"spec": spec}}},
	}
}

// installCRD creates or changes a CRD, and waits until discovery shows the versions that are served.
func installCRD(t *testing.T, kind schema.GroupKind, versions ...map[string]any) {
	t.Helper()
	c, plural := sandboxtest.Client(t), strings.ToLower(kind.Kind)+"s"
	testkit.Must(thole.ForKind[unstructured.Unstructured](c, "crd").Apply(ctx, map[string]any{
		"metadata": map[string]any{"name": plural + "." + kind.Group},
		"spec":     map[string]any{"group": kind.Group, "scope": "Namespaced", "names": map[string]any{"kind": kind.Kind, "plural": plural}, "versions": versions},
	}))
	for _, version := range versions {
		testkit.Eventually(t, "discovery follows the CRD", func() bool {
			testkit.Check(t, c.ReloadKinds(ctx))
			_, err := c.ResolveGVK(ctx, kind.WithVersion(fmt.Sprint(version["name"])))
			return (err == nil) == version["served"]
		})
	}
}

type box struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Parts []struct {
			Size int `json:"size"`
		} `json:"parts"`
		Pod *corev1.PodSpec `json:"pod,omitempty"`
	} `json:"spec"`
}

func TestAStructIsNeverReadInAVersionWithOtherFieldNames(t *testing.T) {
	t.Parallel()
	kind := schema.GroupKind{Group: sandboxtest.Namespace(t) + ".example", Kind: "Crate"}
	name := "crates." + kind.Group
	version := func(name, field string) map[string]any {
		return crdVersion(name, *testkit.FromYAML[map[string]any](`{type: object, properties: {
			pod: {type: object, properties: {nodeName: {type: string}}},
			parts: {type: array, items: {type: object, properties: {` + field + `: {type: integer}}}}}}`))
	}
	old, renamed := version("v1", "size"), version("v2", "volume")
	installCRD(t, kind, old)
	first, _ := proxied(t, thole.Config{})
	testkit.Must(thole.ForKind[box](first, name).Create(ctx, testkit.FromYAML[box](`{metadata: {name: a}, spec: {parts: [{size: 3}]}}`)))

	installCRD(t, kind, old, renamed)
	c, p := proxied(t, thole.Config{})
	testkit.Equal(t, "the preferred version", testkit.Must(c.Resolve(ctx, name)).Version, "v2")
	testkit.Equal(t, "a named version", testkit.Must(thole.ForKind[box](c, "crates.V2."+kind.Group).Kind(ctx)).Version, "v2")
	testkit.Equal(t, "a package named after a version", testkit.Must(thole.ForKind[v1.Crate](c, name).Kind(ctx)).Version, "v1")
	testkit.Equal(t, "requests for schemas so far", p.Count(faultproxy.Path("/openapi/")), 0)
	testkit.Equal(t, "by name", testkit.Must(thole.ForKind[box](c, name).Get(ctx, "a")).Spec.Parts[0].Size, 3)
	asked := p.Count(faultproxy.Path("/openapi/"))
	testkit.Equal(t, "by kind", testkit.Must(thole.ForGVK[box](c, kind.WithVersion("")).List(ctx)).Items[0].Spec.Parts[0].Size, 3)
	ref := corev1.ObjectReference{APIVersion: kind.Group + "/v2", Kind: "Crate", Name: "a"}
	testkit.Equal(t, "by reference", testkit.Must(thole.GetReference[box](ctx, c, ref)).Spec.Parts[0].Size, 3)
	testkit.Equal(t, "further requests for schemas", p.Count(faultproxy.Path("/openapi/")), asked)

	old["served"] = false
	installCRD(t, kind, old, renamed)
	last, _ := proxied(t, thole.Config{})
	_, err := thole.ForKind[box](last, name).Get(ctx, "a")
	failsWith(t, err, is(thole.ErrNoVersion))
	testkit.Equal(t, fmt.Sprint("the field in: ", err), strings.Contains(fmt.Sprint(err), "v2 has no field spec.parts.size"), true)
	testkit.Must(thole.ForKind[box](last, name).Metadata().Get(ctx, "a"))
}

func TestAStructGetsItsVersionOfABuiltInKind(t *testing.T) {
	t.Parallel()
	type autoscaler struct {
		Spec autoscalingv1.HorizontalPodAutoscalerSpec `json:"spec"`
	}
	testkit.Equal(t, "version", testkit.Must(thole.ForKind[autoscaler](sandboxtest.Client(t), "hpa").Kind(ctx)).Version, "v1")
}
