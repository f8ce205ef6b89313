package thole_test

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// The examples use these, on a cluster that KUBECONFIG names.
var (
	ctx    = context.Background()
	client *thole.Client
)

func TestMain(m *testing.M) {
	if !testkit.SkipExamplesIfShort() {
		cluster := testkit.Must(sandbox.Start(ctx, sandbox.Options{APIServerOnly: true}))
		defer func() { _ = cluster.Stop() }()
		if err := os.Setenv("KUBECONFIG", cluster.Kubeconfig()); err != nil {
			panic(err)
		}
		client = testkit.Must(thole.Connect(thole.Config{}))
	}
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly(), sandboxtest.CRDs("testdata/widgets.yaml", "testdata/gadgets.yaml"))
}

func failsWith(t *testing.T, err error, is func(error) bool) {
	t.Helper()
	if !is(err) {
		t.Errorf("got the wrong outcome: %v", err)
	}
}

// proxied returns a client in the test's namespace whose requests pass a fault proxy.
func proxied(t *testing.T, config thole.Config) (*thole.Client, *faultproxy.Proxy) {
	t.Helper()
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	config.REST, config.Namespace = p.RESTConfig(), sandboxtest.Namespace(t)
	return testkit.Must(thole.Connect(config)), p
}

func configMap(name string, data ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}}
	for i := 0; i < len(data); i += 2 {
		cm.Data[data[i]] = data[i+1]
	}
	return cm
}

func newNamespace(c *thole.Client) string {
	return testkit.Must(thole.For[corev1.Namespace](c).Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "more-"}})).Name
}

// limitedTo returns the configuration of a user who may do anything in these namespaces and nothing elsewhere.
func limitedTo(t *testing.T, namespaces ...string) *rest.Config {
	t.Helper()
	admin, user := sandboxtest.Client(t), "user-"+sandboxtest.Namespace(t)
	config := sandboxtest.RESTConfig(t)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	limited := testkit.Must(thole.Connect(thole.Config{REST: config}))
	for _, namespace := range namespaces {
		testkit.Must(thole.For[rbacv1.RoleBinding](admin).In(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: user},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: user}},
		}))
		testkit.Eventually(t, "the binding takes effect", func() bool {
			_, err := thole.For[corev1.Pod](limited).In(namespace).List(ctx)
			return err == nil
		})
	}
	return config
}

// withRights returns a client in the test's namespace, behind a fault proxy, that has only these rights.
func withRights(t *testing.T, config thole.Config, rules ...rbacv1.PolicyRule) (*thole.Client, *faultproxy.Proxy) {
	t.Helper()
	admin, meta := sandboxtest.Client(t), metav1.ObjectMeta{Name: strings.ToLower(rand.Text())}
	// The last rule tells when the others have taken effect.
	rules = append(rules, rule("", "podtemplates", "list"))
	testkit.Must(thole.For[rbacv1.Role](admin).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}))
	testkit.Must(thole.For[rbacv1.RoleBinding](admin).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: meta.Name}},
	}))
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	config.REST, config.Namespace = p.RESTConfig(), admin.Namespace()
	config.REST.Impersonate = rest.ImpersonationConfig{UserName: meta.Name}
	c := testkit.Must(thole.Connect(config))
	testkit.Eventually(t, "the binding takes effect", func() bool {
		_, err := thole.For[corev1.PodTemplate](c).List(ctx)
		return err == nil
	})
	p.Forget()
	return c, p
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func together(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { do(i) })
	}
	group.Wait()
}
