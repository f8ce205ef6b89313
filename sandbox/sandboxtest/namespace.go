package sandboxtest

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
)

// Client returns a new administrator's client for the test's cluster, with the
// test's [Namespace] as its default.
func Client(t testing.TB, opts ...Option) *thole.Client {
	t.Helper()
	c, err := thole.Connect(thole.Config{REST: RESTConfig(t, opts...), Namespace: Namespace(t, opts...)})
	if err != nil {
		t.Fatalf("sandboxtest: %v", err)
	}
	return c
}

// Namespace returns the test's own namespace, which is named after it and in
// which pods can be created at once. A subtest has another than its parent.
// It stays for the life of the cluster.
func Namespace(t testing.TB, opts ...Option) string {
	t.Helper()
	c, running := clusterFor(t, opts)
	create, known := c.namespaces.LoadOrStore(t, sync.OnceValues(func() (name string, err error) {
		err = setUp(running, func(ctx context.Context, c *thole.Client) error {
			name, err = createNamespace(ctx, c, t.Name())
			return err
		})
		return name, err
	}))
	if lacks := running.Lacks(); !known && len(lacks) > 0 {
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("sandboxtest: this cluster has %s", strings.Join(lacks, "; "))
			}
		})
	}
	name, err := create.(func() (string, error))()
	if err != nil {
		t.Fatalf("sandboxtest: create a namespace: %v", err)
	}
	return name
}

// Kubeconfig returns the path of an administrator's kubeconfig for the test's
// cluster, with the test's [Namespace] as its default. The test may change the file.
func Kubeconfig(t testing.TB, opts ...Option) string {
	t.Helper()
	return testkit.KubeconfigIn(t, Cluster(t, opts...).Kubeconfig(), Namespace(t, opts...))
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// namespacePrefix leaves room for the server's suffix, and for tests that
// derive other names from their namespace's.
func namespacePrefix(testName string) string {
	name := "test-" + strings.ToLower(strings.TrimPrefix(testName, "Test"))
	name = notInNames.ReplaceAllString(name, "-")
	return strings.TrimRight(name[:min(len(name), 30)], "-") + "-"
}

func createNamespace(ctx context.Context, c *thole.Client, testName string) (string, error) {
	namespace, err := thole.For[corev1.Namespace](c).Create(ctx, &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{GenerateName: namespacePrefix(testName)},
	})
	if err != nil {
		return "", err
	}
	// Pods are refused until this exists, and the controller manager takes a moment to make it.
	_, err = thole.For[corev1.ServiceAccount](c).In(namespace.Name).Create(ctx, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	return namespace.Name, nil
}
