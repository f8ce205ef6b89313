package thole_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

const twoContainers = `
metadata: {name: web, annotations: {kept: "yes"}}
spec:
  replicas: 0
  revisionHistoryLimit: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
      - {name: app, image: "app:1", args: [serve]}
      - {name: side, image: "side:1", args: [watch]}`

func TestAPartialStructErasesNothing(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	whole := thole.For[appsv1.Deployment](c)
	testkit.Must(whole.Create(ctx, testkit.FromYAML[appsv1.Deployment](twoContainers)))

	part := thole.ForKind[ownWorkload](c, "deploy")
	object := testkit.Must(part.Get(ctx, "web"))
	list := object.Spec.Template.Spec.Containers
	list[0], list[1] = list[1], list[0]
	list[1].Image = "app:2"
	testkit.Must(part.Update(ctx, object))
	testkit.Must(whole.Metadata().Modify(ctx, "web", func(meta *metav1.PartialObjectMetadata) error {
		meta.Labels = map[string]string{"new": "label"}
		return nil
	}))
	type nameless struct {
		Spec struct {
			Paused bool `json:"paused"`
		} `json:"spec"`
	}
	testkit.Must(thole.ForKind[nameless](c, "deploy").Modify(ctx, "web", func(d *nameless) error {
		d.Spec.Paused = true
		return nil
	}))

	got := testkit.Must(whole.Get(ctx, "web"))
	pod := got.Spec.Template.Spec
	testkit.Equal(t, "the object",
		fmt.Sprintln(got.Annotations, got.Labels, got.Spec.Paused, *got.Spec.RevisionHistoryLimit, len(pod.Volumes),
			pod.Containers[0].Image, pod.Containers[0].Args, pod.Containers[1].Image, pod.Containers[1].Args),
		"map[kept:yes] map[new:label] true 3 1 side:1 [watch] app:2 [serve]\n")
}

func TestApplyOfAStructSendsPointersAndNoZeros(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	stored := testkit.Must(thole.For[appsv1.Deployment](c).Apply(ctx, testkit.FromYAML[appsv1.Deployment](twoContainers)))
	testkit.Equal(t, "replicas", *stored.Spec.Replicas, 0)
	body := string(p.Requests(faultproxy.Verb("apply"))[0].Body)
	for text, wanted := range map[string]bool{`"replicas":0`: true, `"emptyDir":{}`: true, "strategy": false, "status": false, "resources": false, "null": false} {
		testkit.Equal(t, text+" in "+body, strings.Contains(body, text), wanted)
	}
}

func TestApplyNamesAMisspeltField(t *testing.T) {
	t.Parallel()
	_, err := thole.For[corev1.ConfigMap](sandboxtest.Client(t)).Apply(ctx, map[string]any{"metadata": map[string]any{"name": "a"}, "dtaa": map[string]any{}})
	failsWith(t, err, func(err error) bool { return err != nil && strings.Contains(err.Error(), "dtaa") })
}

func TestBuiltInTypesTravelAsProtobuf(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	maps := thole.For[corev1.ConfigMap](c)
	testkit.Equal(t, "kind", testkit.Must(maps.Create(ctx, configMap("a", "k", "v"))).Kind, "ConfigMap")
	testkit.Equal(t, "data", testkit.Must(maps.List(ctx)).Items[0].Data["k"], "v")
	const proto = "application/vnd.kubernetes.protobuf"
	testkit.Equal(t, "sent", p.Requests(faultproxy.Verb("create"))[0].Header.Get("Content-Type"), proto)
	testkit.Equal(t, "asked for", p.Requests(faultproxy.Verb("list"))[0].Header.Get("Accept"), proto+",application/json")
}

func TestAHandleRefusesWhatItCannotHold(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	elsewhere := configMap("a")
	elsewhere.Namespace = "elsewhere"
	errOf := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"ForKind":                     errOf(thole.For[ownPod](c).Get(ctx, "a")),
		"cannot hold a Secret":        errOf(thole.ForKind[corev1.Pod](c, "secrets").Get(ctx, "a")),
		`names namespace "elsewhere"`: errOf(thole.For[corev1.ConfigMap](c).Create(ctx, elsewhere)),
		"the object is a ConfigMap":   errOf(thole.For[corev1.Secret](c).Apply(ctx, configMap("a"))),
		"the object is nil":           errOf(thole.For[corev1.Secret](c).Create(ctx, nil)),
		"no namespace given":          errOf(thole.For[corev1.Secret](c).AllNamespaces().Get(ctx, "a")),
		"namespace given is empty":    errOf(thole.For[corev1.Secret](c).In("").List(ctx)),
		"Force does not apply":        errOf(thole.For[corev1.ConfigMap](c).Create(ctx, configMap("a"), thole.Force())),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	testkit.Equal(t, "requests for objects", p.Count(faultproxy.Path("/namespaces/")), 0)
	testkit.Equal(t, "a built-in type's version", testkit.Must(thole.ForKind[autoscalingv1.HorizontalPodAutoscaler](c, "hpa").Kind(ctx)).Version, "v1")
}

func TestModifyIsBoundedAndSkipsNoChange(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	maps := thole.For[corev1.ConfigMap](c)
	testkit.Must(maps.Create(ctx, configMap("a", "k", "v")))
	testkit.Must(maps.Modify(ctx, "a", func(*corev1.ConfigMap) error { return nil }))
	testkit.Equal(t, "writes without a change", p.Count(faultproxy.Verb("update")), 0)

	p.Inject(faultproxy.RefuseWith(apierrors.NewConflict(corev1.Resource("configmaps"), "a", errRace)), faultproxy.Verb("update"))
	_, err := maps.Modify(ctx, "a", func(cm *corev1.ConfigMap) error {
		cm.Data["k"] = "w"
		return nil
	})
	failsWith(t, err, apierrors.IsConflict)
	testkit.Equal(t, "tries", p.Count(faultproxy.Verb("update")), 16)
}

var errRace = apierrors.NewBadRequest("another writer")

func TestUpsertThatLosesTheCreateStillMerges(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	direct := thole.For[corev1.ConfigMap](sandboxtest.Client(t))
	p.Inject(faultproxy.Before(func(faultproxy.Request) { testkit.Must(direct.Create(ctx, configMap("a", "theirs", "1"))) }), faultproxy.Verb("create"))
	testkit.Equal(t, "data", fmt.Sprint(testkit.Must(thole.For[corev1.ConfigMap](c).Upsert(ctx, configMap("a", "ours", "2"))).Data), "map[ours:2 theirs:1]")
}

func TestASubresourceMayAnswerWithAStatus(t *testing.T) {
	t.Parallel()
	pods := thole.For[corev1.Pod](sandboxtest.Client(t))
	testkit.Must(pods.Create(ctx, testkit.FromYAML[corev1.Pod](`{metadata: {name: a}, spec: {containers: [{name: a, image: b}]}}`)))
	testkit.Must(thole.Subresource[corev1.Binding](pods, "binding").Create(ctx, testkit.FromYAML[corev1.Binding](`{metadata: {name: a}, target: {name: n1}}`)))
	testkit.Equal(t, "node", testkit.Must(pods.Get(ctx, "a")).Spec.NodeName, "n1")
	scale := testkit.Must(thole.Subresource[unstructured.Unstructured](pods, "status").Get(ctx, "a"))
	testkit.Equal(t, "kind", scale.GetKind(), "Pod")
}
