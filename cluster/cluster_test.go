package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/cluster"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly()))
}

// put creates an object of the core group, with its status, until the test ends.
func put(t *testing.T, c *thole.Client, text string) *unstructured.Unstructured {
	t.Helper()
	object := new(unstructured.Unstructured)
	if err := yaml.Unmarshal([]byte("{apiVersion: v1, "+strings.ReplaceAll(text, "\t", " ")+"}"), object); err != nil {
		t.Fatal(err)
	}
	r := thole.ForGVK[unstructured.Unstructured](c, object.GroupVersionKind())
	if object.GetNamespace() != "" {
		r = r.In(object.GetNamespace())
	}
	created := testkit.Must(r.Create(t.Context(), object))
	if status := object.Object["status"]; status != nil {
		created.Object["status"] = status
		testkit.Must(r.Status().Update(t.Context(), created))
	}
	t.Cleanup(func() { _ = r.Delete(context.Background(), created.GetName()) })
	return created
}

func TestDescribe(t *testing.T) {
	c := sandboxtest.Client(t)
	expectRegistry := func(want *cluster.Registry) {
		t.Helper()
		if got := testkit.Must(cluster.Describe(t.Context(), c)).Registry; got.Err != nil || fmt.Sprint(got.Value) != fmt.Sprint(want) {
			t.Errorf("the registry is %+v (%v), want %+v", got.Value, got.Err, want)
		}
	}
	expectRegistry(nil)
	put(t, c, `kind: Node, metadata: {name: a, annotations: {kind.x-k8s.io/registry: "localhost:1"}},
		spec: {providerID: "kind://docker/dev/a"}, status: {nodeInfo: {containerRuntimeVersion: "cri-o://1.33.0"}}`)
	expectRegistry(&cluster.Registry{Host: "localhost:1"})
	put(t, c, `kind: Node, metadata: {name: b, annotations: {tilt.dev/registry: "localhost:2", tilt.dev/registry-from-cluster: "registry:2"}},
		status: {nodeInfo: {containerRuntimeVersion: "containerd://2.1.0"}}`)
	expectRegistry(&cluster.Registry{Host: "localhost:2", HostFromContainerRuntime: "registry:2"})
	put(t, c, `kind: Namespace, metadata: {name: container-registry}`)
	put(t, c, `kind: Service, metadata: {name: registry, namespace: container-registry}, spec: {type: NodePort, ports: [{port: 5000, nodePort: 32000}]}`)
	expectRegistry(&cluster.Registry{Host: "localhost:32000"})
	put(t, c, `kind: ConfigMap, metadata: {name: local-registry-hosting, namespace: kube-public},
		data: {localRegistryHosting.v1: "host: localhost:4\nhostFromClusterNetwork: registry:4\nnovelty: 1"}`)
	expectRegistry(&cluster.Registry{Host: "localhost:4", HostFromClusterNetwork: "registry:4"})

	info := testkit.Must(cluster.Describe(t.Context(), c))
	if got := fmt.Sprint(info.Flavour, info.Local, info.Runtimes); got != "{kind <nil>} {true <nil>} {[{containerd 2.1.0} {cri-o 1.33.0}] <nil>}" {
		t.Errorf("got %s", got)
	}

	config := sandboxtest.RESTConfig(t)
	config.Impersonate.UserName = "visitor"
	info = testkit.Must(cluster.Describe(t.Context(), testkit.Must(thole.Connect(thole.Config{REST: config}))))
	if info.User.Value.Name != "visitor" || info.Version.Value != sandboxtest.Cluster(t).Version() || info.Local.Err == nil ||
		!apierrors.IsForbidden(info.Flavour.Err) || !apierrors.IsForbidden(info.Runtimes.Err) || !apierrors.IsForbidden(info.Registry.Err) {
		t.Errorf("a user without rights got %+v", info)
	}
	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	for _, path := range []string{"/version", "/selfsubjectreviews", "/nodes", "/local-registry-hosting"} {
		rule := proxy.Inject(faultproxy.Refuse(500, 0), func(r faultproxy.Request) bool { return strings.HasSuffix(r.Path, path) })
		if _, err := cluster.Describe(t.Context(), testkit.Must(thole.Connect(thole.Config{REST: proxy.RESTConfig()}))); !apierrors.IsInternalError(err) {
			t.Errorf("a failure of %s gave %v", path, err)
		}
		rule.Remove()
	}
	config.BearerToken = "wrong"
	if _, err := cluster.Describe(t.Context(), testkit.Must(thole.Connect(thole.Config{REST: config}))); !errors.Is(err, thole.ErrUnauthorized) {
		t.Errorf("a wrong token gave %v", err)
	}
}

func TestServiceURLs(t *testing.T) {
	c := sandboxtest.Client(t)
	const ready = `conditions: [{type: Ready, status: "True"}]`
	put(t, c, `kind: Node, metadata: {name: a-down}, status: {addresses: [{type: ExternalIP, address: 203.0.113.1}]}`)
	put(t, c, `kind: Node, metadata: {name: b-inner}, status: {`+ready+`, addresses: [{type: InternalIP, address: 192.0.2.2}]}`)
	put(t, c, `kind: Node, metadata: {name: c-outer}, status: {`+ready+`,
		addresses: [{type: InternalIP, address: 192.0.2.3}, {type: ExternalIP, address: "2001:db8::3"}, {type: ExternalIP, address: 203.0.113.3}]}`)
	for want, text := range map[string]string{
		"http://lb.invalid http://[2001:db8::1] https://lb.invalid https://[2001:db8::1]": `
			spec: {type: LoadBalancer, ports: [{name: a, port: 80}, {name: b, port: 443}]},
			status: {loadBalancer: {ingress: [{hostname: lb.invalid, ip: 203.0.113.9}, {ip: "2001:db8::1"}]}}`,
		"https://203.0.113.8:1 https://203.0.113.8:2 http://203.0.113.8:443 udp://203.0.113.8:53": `
			spec: {externalIPs: [203.0.113.8], ports: [{name: https-admin, port: 1}, {name: http, port: 2, appProtocol: https},
				{name: http-plain, port: 443}, {name: dns, port: 53, protocol: UDP}]}`,
		"https://203.0.113.3:30001": `spec: {type: NodePort, ports: [{port: 443, nodePort: 30001}]}`,
		"http://203.0.113.3:30002":  `spec: {type: LoadBalancer, ports: [{port: 80, nodePort: 30002}]}`,
		"http://far.invalid:81":     `spec: {type: ExternalName, externalName: far.invalid, ports: [{port: 81}]}`,
		"it is of type ClusterIP":   `spec: {ports: [{port: 80}]}`,
		"its load balancer is pending": `
			spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}`,
	} {
		urls, err := cluster.ServiceURLs(t.Context(), c, "", put(t, c, "kind: Service, metadata: {generateName: web-}, "+text).GetName())
		var got []string
		for _, u := range urls {
			got = append(got, u.URL)
		}
		if strings.Join(got, " ") != want && (!errors.Is(err, cluster.ErrNoURL) || !strings.HasSuffix(err.Error(), want)) {
			t.Errorf("got %v and %v, want %s", got, err, want)
		}
	}
}

func TestEvents(t *testing.T) {
	c := sandboxtest.Client(t)
	object := func(name string, owner *unstructured.Unstructured) *unstructured.Unstructured {
		owners := ""
		if owner != nil {
			owners = fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s}", owner.GetName(), owner.GetUID())
		}
		return put(t, c, fmt.Sprintf("kind: ConfigMap, metadata: {name: %s, ownerReferences: [%s]}", name, owners))
	}
	events := thole.For[corev1.Event](c)
	report := func(second int64, o *unstructured.Unstructured, reason, message string) *corev1.Event {
		return testkit.Must(events.Create(t.Context(), &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{GenerateName: "event-"},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: c.Namespace(), Name: o.GetName(), UID: o.GetUID()},
			Reason:         reason, Message: message, LastTimestamp: metav1.Unix(1e9+second, 0),
		}))
	}
	root, stranger, deleted := object("root", nil), object("root-stranger", nil), object("deleted", nil)
	child := object("child", root)
	report(4, object("grandchild", child), "Grandchild", "")
	report(3, stranger, "Stranger", "")
	repeated := report(1, root, "Root", "")
	report(5, child, "SuccessfulCreate", "Created configmap: deleted")
	report(2, deleted, "Deleted", "")
	if err := thole.For[corev1.ConfigMap](c).Delete(t.Context(), "deleted"); err != nil {
		t.Fatal(err)
	}

	family := []string{"Root", "Deleted", "Grandchild", "SuccessfulCreate"}
	for name, want := range map[string][]string{"root": family, "deleted": {"Deleted"}, "never": nil, "": slices.Insert(slices.Clone(family), 2, "Stranger")} {
		opts := cluster.EventOptions{Name: name}
		if name != "" {
			opts.Kind = "cm"
		}
		var got []string
		var failure error
		for event, err := range cluster.Events(t.Context(), c, opts) {
			if failure = err; err == nil {
				got = append(got, event.Reason)
			}
		}
		if !slices.Equal(got, want) || apierrors.IsNotFound(failure) != (want == nil) {
			t.Errorf("for %q got %v and %v, want %v", name, got, failure, want)
		}
	}

	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	far := testkit.Must(thole.Connect(thole.Config{REST: proxy.RESTConfig(), Namespace: c.Namespace()}))
	next, stop := iter.Pull2(cluster.Events(ctx, far, cluster.EventOptions{Kind: "cm", Name: "root", Follow: true}))
	defer stop()
	expect := func(reason string, count int) {
		t.Helper()
		if event, err, _ := next(); event.Reason != reason || event.Count != count {
			t.Fatalf("got %+v and %v, want %s ×%d", event, err, reason, count)
		}
	}
	for _, reason := range family {
		expect(reason, 1)
	}
	proxy.ExpireOpen()
	report(6, stranger, "Stranger", "")
	report(7, object("newborn", object("new-child", root)), "Newborn", "")
	expect("Newborn", 1)
	repeated.Count = 2
	testkit.Must(events.Update(t.Context(), repeated))
	expect("Root", 2)
}
