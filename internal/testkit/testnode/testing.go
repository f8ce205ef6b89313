package testnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
)

// shared is the node of this test binary.
var shared struct {
	once sync.Once
	opts Options
	node *Node
	err  error
}

// Main runs the tests with a node of these options, stops it, and returns the
// result of m.Run. It is optional: without it, the node ends just after the test binary.
func Main(m interface{ Run() int }, opts Options) int {
	shared.opts = opts
	code := m.Run()
	if shared.node != nil {
		if err := shared.node.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "testnode:", err)
		}
	}
	return code
}

// Get returns the node that the tests of a binary share, and starts it for the
// first. Where no node can run it skips the test with the reason, or fails it
// if THOLE_REQUIRE_NODE is set. It also skips the test under -short.
func Get(t testing.TB) *Node {
	t.Helper()
	testkit.Slow(t)
	shared.once.Do(func() { shared.node, shared.err = Start(context.Background(), shared.opts) })
	Check(t, shared.err)
	return shared.node
}

// Check ends a test as [Get] does, if err, which is from [Start], is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrUnavailable) && os.Getenv("THOLE_REQUIRE_NODE") == "" {
		t.Skip(err)
	}
	testkit.Check(t, err)
}

// Namespace returns the test's own namespace, in which pods can be created at
// once. Its pods are deleted when the test ends.
func (n *Node) Namespace(t testing.TB) string {
	t.Helper()
	if name, known := n.namespaces.Load(t); known {
		return name.(string)
	}
	c := n.connect(t, "default")
	namespaces := thole.For[corev1.Namespace](c)
	created, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}})
	testkit.Check(t, err)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := thole.For[corev1.ServiceAccount](c).In(created.Name).Create(t.Context(), account); err != nil && !apierrors.IsAlreadyExists(err) {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := namespaces.Delete(context.Background(), created.Name, thole.IgnoreAbsent()); err != nil {
			t.Errorf("delete the test's namespace: %v", err)
		}
	})
	n.namespaces.Store(t, created.Name)
	return created.Name
}

// Client returns an administrator's client in the test's [Node.Namespace].
func (n *Node) Client(t testing.TB) *thole.Client {
	t.Helper()
	return n.connect(t, n.Namespace(t))
}

func (n *Node) connect(t testing.TB, namespace string) *thole.Client {
	t.Helper()
	c, err := thole.Connect(thole.Config{REST: n.RESTConfig(), Namespace: namespace, CacheDir: filepath.Join(n.dir, "cache")})
	testkit.Check(t, err)
	return c
}

// Kubeconfig returns the path of an administrator's kubeconfig with the test's
// [Node.Namespace] as its default.
func (n *Node) Kubeconfig(t testing.TB) string {
	t.Helper()
	return testkit.KubeconfigIn(t, n.cluster.Kubeconfig(), n.Namespace(t))
}
