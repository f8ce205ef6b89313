package sandboxtest

import (
	"context"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole/sandbox"
)

// Namespace returns the test's own namespace, which is named after it and in
// which pods can be created at once. A subtest has another than its parent.
// It stays for the life of the cluster.
func Namespace(t testing.TB, opts ...Option) string {
	t.Helper()
	c, running := clusterFor(t, opts)
	create, known := c.namespaces.LoadOrStore(t, sync.OnceValues(func() (string, error) {
		return createNamespace(running, t.Name())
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
	config, err := clientcmd.LoadFromFile(Cluster(t, opts...).Kubeconfig())
	if err != nil {
		t.Fatalf("sandboxtest: %v", err)
	}
	config.Contexts[config.CurrentContext].Namespace = Namespace(t, opts...)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		t.Fatalf("sandboxtest: %v", err)
	}
	return path
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// namespacePrefix leaves room for the server's suffix, and for tests that
// derive other names from their namespace's.
func namespacePrefix(testName string) string {
	name := "test-" + strings.ToLower(strings.TrimPrefix(testName, "Test"))
	name = notInNames.ReplaceAllString(name, "-")
	return strings.TrimRight(name[:min(len(name), 30)], "-") + "-"
}

func createNamespace(c *sandbox.Cluster, testName string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), setUpTimeout)
	defer cancel()
	client, closeIdle, err := dial(c)
	if err != nil {
		return "", err
	}
	defer closeIdle()

	var namespace, account unstructured.Unstructured
	namespace.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: "Namespace"})
	namespace.SetGenerateName(namespacePrefix(testName))
	created, err := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}).
		Create(ctx, &namespace, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	// Pods are refused until this exists, and the controller manager takes a moment to make it.
	account.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: "ServiceAccount"})
	account.SetName("default")
	_, err = client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "serviceaccounts"}).
		Namespace(created.GetName()).Create(ctx, &account, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	return created.GetName(), nil
}

const setUpTimeout = 2 * time.Minute

// dial returns a client on connections of its own, so that closing them
// leaves no goroutine for a test's leak check to find.
func dial(c *sandbox.Cluster) (client *dynamic.DynamicClient, closeIdle func(), err error) {
	config := c.RESTConfig()
	config.UserAgent = "sandboxtest"
	config.Dial = new(net.Dialer).DialContext // Keeps the transport out of client-go's cache.
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	client, err = dynamic.NewForConfigAndClient(config, httpClient)
	return client, func() { utilnet.CloseIdleConnectionsFor(httpClient.Transport) }, err
}
