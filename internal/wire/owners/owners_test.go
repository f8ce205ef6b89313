package owners_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly()))
}

func TestPodSelector(t *testing.T) {
	for text, want := range map[string]string{
		"spec: {selector: {matchLabels: {a: b}, matchExpressions: [{key: c, operator: Exists}]}}": "a=b,c",
		"spec: {selector: {a: b}}":              "a=b",
		"spec: {selector: {matchLabels: text}}": "matchLabels=text",
		"status: {selector: 'a in (b,c)'}":      "a in (b,c)",
		"spec: {selector: {}}":                  "",
		"spec: {selector: {matchLabels: {}}}":   "",
		"spec: {}":                              "",
	} {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
			t.Fatal(err)
		}
		got, err := owners.PodSelector(obj)
		if want == "" && !errors.Is(err, owners.ErrNoSelector) || want != "" && (err != nil || got.String() != want) {
			t.Errorf("%s: got %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestTree(t *testing.T) {
	admin := sandboxtest.Client(t)
	own := func(obj *unstructured.Unstructured, owners ...*unstructured.Unstructured) {
		var references []metav1.OwnerReference
		for _, o := range owners {
			references = append(references, metav1.OwnerReference{APIVersion: "v1", Kind: o.GetKind(), Name: o.GetName(), UID: o.GetUID()})
		}
		obj.SetOwnerReferences(references)
	}
	create := func(kind, name string, by ...*unstructured.Unstructured) *unstructured.Unstructured {
		obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": kind, "data": map[string]any{"key": "dmFsdWU="}}}
		obj.SetName(name)
		own(obj, by...)
		created, err := thole.ForKind[unstructured.Unstructured](admin, kind).Create(t.Context(), obj)
		if err != nil {
			t.Fatal(err)
		}
		return created
	}
	root := create("ConfigMap", "root")
	secret := create("Secret", "secret", root)
	shared := create("ConfigMap", "shared", root, secret)
	create("ConfigMap", "stranger", create("ConfigMap", "other"))
	want := []string{"root", "shared"}
	for i := range 6 {
		want = append(want, create("ConfigMap", fmt.Sprint("leaf", i), shared).GetName())
	}
	own(root, shared) // a cycle
	if _, err := thole.ForKind[unstructured.Unstructured](admin, "ConfigMap").Update(t.Context(), root); err != nil {
		t.Fatal(err)
	}

	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Resource("leases"))
	c, err := thole.Connect(thole.Config{REST: proxy.RESTConfig()})
	if err != nil {
		t.Fatal(err)
	}
	nodes, unread, err := owners.Tree(t.Context(), c, []*unstructured.Unstructured{root})
	if err != nil || !slices.Equal(unread, []string{"leases.coordination.k8s.io"}) {
		t.Fatalf("unread: %v, error: %v", unread, err)
	}
	var got []string
	for node := range nodes[0].All() {
		got = append(got, node.Object.GetName())
		if _, hasData := node.Object.Object["data"]; hasData == (node.Object.GetKind() == "Secret") {
			t.Errorf("%s has data: %t", node.Object.GetName(), hasData)
		}
	}
	if want = append(want, "secret"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for _, r := range proxy.Requests(faultproxy.Verb("list", "get")) {
		if r.Verb == "get" || r.Namespace != admin.Namespace() {
			t.Errorf("needless request %s", r)
		}
	}
}
