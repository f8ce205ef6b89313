package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	"github.com/thole-dev/thole/status"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort())) }

// put applies the objects in their order.
func put(t *testing.T, c *thole.Client, objects []*unstructured.Unstructured) (targets []status.Target) {
	t.Helper()
	for _, obj := range objects {
		testkit.Must(c.WaitForKind(t.Context(), obj.GroupVersionKind()))
		r := thole.ForGVK[unstructured.Unstructured](c, obj.GroupVersionKind())
		if obj.GetNamespace() != "" {
			r = r.In(obj.GetNamespace())
		}
		targets = append(targets, status.TargetOf(testkit.Must(r.Apply(t.Context(), obj))))
	}
	return targets
}

func settle(t *testing.T, c *thole.Client, targets []status.Target) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	testkit.Must(status.Wait(ctx, c, targets, status.WaitOptions{}))
}

func exported(t *testing.T, c *thole.Client, options ExportOptions) string {
	t.Helper()
	var text strings.Builder
	if err := WriteYAML(&text, testkit.Must(Export(t.Context(), c, options))); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestListAndGet(t *testing.T) {
	t.Parallel()
	admin := sandboxtest.Client(t)
	ns := admin.Namespace()
	settle(t, admin, put(t, admin, load(t, string(testkit.Must(os.ReadFile("testdata/workloads.yaml"))))))
	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	c := testkit.Must(thole.Connect(thole.Config{REST: proxy.RESTConfig(), Namespace: ns}))
	describe := func(workloads []Workload, err error) string {
		var lines []string
		for _, w := range testkit.Must(workloads, err) {
			if w.ID.Namespace == ns || w.ID.Namespace == "kube-system" {
				lines = append(lines, fmt.Sprintln(strings.TrimPrefix(w.ID.String(), ns+":"), w.Status.State, w.Containers, w.Rollout))
			}
		}
		return strings.Join(lines, "")
	}
	const (
		addon   = "kube-system:deployment/dns ready [{dns r.invalid/dns false}] &{0 0 0 0 0}\n"
		cron    = "cronjob/report ready [{report r.invalid/report false}] <nil>\n"
		daemon  = "daemonset/agent ready [{agent r.invalid/agent false}] &{1 1 1 1 0}\n"
		web     = "deployment/web ready [{setup r.invalid/setup true} {web r.invalid/web false}] &{2 2 2 2 0}\n"
		release = "helmrelease/cache ready [{image r.invalid/cache:7 false}] <nil>\n"
		db      = "statefulset/db ready [{db r.invalid/db false}] &{1 1 1 1 0}\n"
		own     = cron + daemon + web + release + db
	)
	check := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("%s: got\n%swant\n%s", what, got, want)
		}
	}
	check("all", describe(List(t.Context(), c, Options{})), own)
	if n := proxy.Count(faultproxy.Verb("list", "get")); n != 5 {
		t.Errorf("five kinds took %d requests", n)
	}
	check("with add-ons", describe(List(t.Context(), c, Options{Addons: true})), addon+own)
	check("one namespace", describe(List(t.Context(), c, Options{Namespace: "kube-system", Addons: true})), addon)
	check("by label", describe(List(t.Context(), c, Options{Labels: "app=web"})), web)
	replicaSets := Kind{GroupKind: schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}}
	if got := describe(List(t.Context(), c, Options{Namespace: ns, Kinds: []Kind{replicaSets}})); !strings.Contains(got, "replicaset/web-") {
		t.Errorf("a further kind: got\n%s", got)
	}

	ids := []ID{{ns, "statefulset", "db"}, {ns, "deployment", "absent"}, {"kube-system", "deployment", "dns"}, {"", "HelmRelease", "cache"}}
	check("by ID", describe(Get(t.Context(), c, ids)), db+addon+release)
	if _, err := Get(t.Context(), c, []ID{{ns, "service", "web"}}); !errors.Is(err, ErrUnsupportedKind) {
		t.Errorf("a Service: got %v", err)
	}

	allowed := testkit.Must(thole.Connect(thole.Config{REST: proxy.RESTConfig(), Namespace: ns, AllowNamespaces: []string{ns}}))
	check("allowed", describe(List(t.Context(), allowed, Options{Addons: true})), own)
	check("allowed, by ID", describe(Get(t.Context(), allowed, ids)), db+release)
	if got := testkit.Must(Export(t.Context(), allowed, ExportOptions{})); len(got) != 6 || got[0].GetName() != ns {
		t.Errorf("allowed, exported: got %v", got)
	}
	if got := exported(t, c, ExportOptions{}); strings.Contains(got, "kube-system") {
		t.Errorf("exported the cluster's own objects:\n%s", got)
	}
}

func TestExportMovesToAFreshClusterUnchanged(t *testing.T) {
	t.Parallel()
	first := sandboxtest.Client(t)
	objects := load(t, string(testkit.Must(os.ReadFile("testdata/export.yaml"))))
	settle(t, first, put(t, first, objects))
	options := ExportOptions{Options: Options{Namespace: "moving"}, Only: strings.Split("ns,all,cm,sa,endpointslices,events,pvc", ",")}
	text := exported(t, first, options)

	var names []string
	for _, obj := range load(t, text) {
		names = append(names, obj.GetKind()+"/"+obj.GetName())
	}
	want := []string{"Namespace/moving", "ConfigMap/settings", "Deployment/web", "Job/once", "Pod/bare", "Service/assigned", "Service/chosen", "Service/headless"}
	if !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
	for part, count := range map[string]int{
		"clusterIP:": 2, "clusterIP: None": 1, "nodePort:": 1, "nodePort: 30007": 1, "thole.dev/yield": 1, "example.com/keep": 1, "status:": 0, "uid": 0, "resourceVersion": 0,
		"managedFields": 0, "creationTimestamp": 0, "/revision": 0, "thole.dev/digest": 0, "applyset": 0, "last-applied": 0, "nodeName": 0, "kube-api-access": 0, "aHVudGVyMg": 0,
	} {
		if got := strings.Count(text, part); got != count {
			t.Errorf("%q stands %d times, want %d", part, got, count)
		}
	}
	options.Secrets = true
	if text = exported(t, first, options); !strings.Contains(text, "aHVudGVyMg") {
		t.Error("the Secret was asked for and is missing")
	}

	texts := map[*ExportOptions]string{&options: text}
	if corpus := os.Getenv("THOLE_CORPUS"); corpus != "" {
		boutique := load(t, "{apiVersion: v1, kind: Namespace, metadata: {name: boutique}}")
		for _, obj := range testkit.Must(manifest.Load(filepath.Join(corpus, "online-boutique", "kubernetes-manifests.yaml"))) {
			obj.SetNamespace("boutique")
			boutique = append(boutique, obj.Unstructured)
		}
		settle(t, first, put(t, first, boutique))
		whole := ExportOptions{Options: Options{Namespace: "boutique"}, Only: []string{"ns", "all", "sa"}}
		texts[&whole] = exported(t, first, whole)
		if got := len(load(t, texts[&whole])); got != len(boutique) {
			t.Errorf("exported %d of %d objects", got, len(boutique))
		}
	}
	fresh := sandboxtest.Client(t, sandboxtest.Private())
	for options, text := range texts {
		settle(t, fresh, put(t, fresh, load(t, text)))
		if again := exported(t, fresh, *options); again != text {
			t.Errorf("first:\n%s\nthen:\n%s", text, again)
		}
	}
}
