package live_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	testkit.SkipExamplesIfShort()
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly(), sandboxtest.CRDs("testdata/widgets.yaml"))
}

const patience = 90 * time.Second

// fixture is a namespace with two clients: c goes through a fault proxy, and other does not.
type fixture struct {
	*testing.T
	ns       string
	config   *rest.Config
	proxy    *faultproxy.Proxy
	c, other *thole.Client

	listsBeforeStall int
}

func setUp(t *testing.T, opts ...sandboxtest.Option) *fixture {
	t.Helper()
	f := &fixture{T: t, ns: sandboxtest.Namespace(t, opts...), config: sandboxtest.RESTConfig(t, opts...)}
	f.proxy = faultproxy.Start(t, f.config)
	f.c = testkit.Must(thole.Connect(thole.Config{REST: f.proxy.RESTConfig(), Namespace: f.ns}))
	f.other = testkit.Must(thole.Connect(thole.Config{REST: f.config, Namespace: f.ns}))
	return f
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// run runs the view until the test ends, and waits for it to load.
func (f *fixture) run(view *live.View) {
	f.Helper()
	var running sync.WaitGroup
	running.Go(func() { check(view.Run(f.Context())) })
	f.Cleanup(running.Wait)
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	if err := view.Wait(ctx); err != nil {
		f.Fatal(err)
	}
}

// stall holds back all watch events, once n watches are open.
func (f *fixture) stall(n int) (resume func()) {
	f.Helper()
	testkit.Eventually(f, "the watches are open", func() bool { return f.proxy.Open(faultproxy.Watches) == n })
	f.listsBeforeStall = f.proxy.Count(faultproxy.Verb("list"))
	return f.proxy.StallOpen(faultproxy.Watches)
}

// limited returns a client for a user who has no rights until grant gives them in a namespace.
func (f *fixture) limited(allow ...string) (c *thole.Client, grant func(namespace string)) {
	config := f.proxy.RESTConfig()
	config.Impersonate.UserName = f.ns
	return testkit.Must(thole.Connect(thole.Config{REST: config, Namespace: f.ns, AllowNamespaces: allow})), func(namespace string) {
		testkit.Must(thole.For[rbacv1.RoleBinding](f.other).In(namespace).Create(f.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: "limited"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: f.ns}},
		}))
		testkit.Eventually(f, "the right has arrived", func() bool {
			_, err := maps(testkit.Must(thole.Connect(thole.Config{REST: config, Namespace: namespace}))).List(f.Context())
			return err == nil
		})
	}
}

func (f *fixture) namespace(suffix string) string {
	return testkit.Must(thole.For[corev1.Namespace](f.other).Create(f.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: suffix + "-"}})).Name
}

func maps(c *thole.Client) thole.Resource[corev1.ConfigMap] { return thole.For[corev1.ConfigMap](c) }

func widgets(c *thole.Client) thole.Resource[unstructured.Unstructured] {
	return thole.ForKind[unstructured.Unstructured](c, "widgets.v1.live.example.com")
}

// meta returns metadata with labels given as "key=value".
func meta(name string, labels ...string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Name: name, Labels: map[string]string{}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		m.Labels[key] = value
	}
	return m
}

func (f *fixture) create(c *thole.Client, name string, labels ...string) *corev1.ConfigMap {
	return testkit.Must(maps(c).Create(f.Context(), &corev1.ConfigMap{ObjectMeta: meta(name, labels...)}))
}

func (f *fixture) patch(c *thole.Client, name, patch string) *corev1.ConfigMap {
	return testkit.Must(maps(c).Patch(f.Context(), name, types.MergePatchType, []byte(patch)))
}

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: meta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.invalid/app"}}}}
}

func newWidget(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "live.example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": name},
	}}
}

type named[T any] interface {
	*T
	GetName() string
}

// names joins the objects' names, and puts errors in angle brackets.
func names[T any, P named[T]](objects iter.Seq2[*T, error]) string {
	var all []string
	for object, err := range objects {
		if err != nil {
			all = append(all, fmt.Sprintf("<%v>", err))
		} else {
			all = append(all, P(object).GetName())
		}
	}
	return strings.Join(all, " ")
}

func changes[T any](q *live.Query[T], prev, next *live.Snapshot) string {
	var all []string
	for _, change := range slices.Collect(q.Changes(prev, next)) {
		all = append(all, fmt.Sprint(change.Type, " ", change.Name))
	}
	return strings.Join(all, ", ")
}
