// Package sandboxtest gives tests a real Kubernetes cluster.
//
// The first test to ask starts a private sandbox, which the other tests of the
// binary then share. Each test has a namespace of its own, so tests may run in
// parallel. The cluster ends with the test binary, even one that is killed.
// Its node is simulated: pods become ready, but no container runs.
//
// Nothing is built during a test. Run this once, or name prebuilt programs in
// THOLE_ASSETS or KUBEBUILDER_ASSETS:
//
//	go run github.com/thole-dev/thole/sandbox/install
package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox"
)

// An Option says what a test needs of its cluster. Tests whose options
// describe the same control plane share one.
type Option func(*needs)

type needs struct {
	cluster sandbox.Options
	crds    []string
	private bool

	skipIfShort bool
}

// APIServerOnly leaves out the controller manager, the scheduler and the node.
// Such a cluster starts sooner and changes no object by itself.
func APIServerOnly() Option {
	return func(n *needs) { n.cluster.APIServerOnly = true }
}

// APIServerFlags adds flags to kube-apiserver, such as feature gates.
func APIServerFlags(flags ...string) Option {
	return func(n *needs) { n.cluster.APIServerFlags = append(n.cluster.APIServerFlags, flags...) }
}

// CRDs installs the CustomResourceDefinitions in the given files and folders,
// and waits until their kinds are served. Other objects there are left out.
// The CRDs stay for the life of the cluster.
func CRDs(paths ...string) Option {
	return func(n *needs) { n.crds = append(n.crds, paths...) }
}

// Private gives a test a cluster that no other test uses, and that stops when
// the test ends. It is for tests that restart the API server or break the
// cluster. Each call that means this cluster must pass the option.
func Private() Option {
	return func(n *needs) { n.private = true }
}

// SkipIfShort skips the test under "go test -short". Given to [Main], it
// leaves just the tests that need no cluster.
func SkipIfShort() Option {
	return func(n *needs) { n.skipIfShort = true }
}

// process is what the tests of one binary share.
var process struct {
	sync.Mutex
	defaults []Option
	clusters map[clusterKey]*cluster
}

type clusterKey struct {
	controlPlane string
	owner        testing.TB // Nil unless the cluster is private.
}

// A cluster is started by the first test that needs it.
type cluster struct {
	start      func() (*sandbox.Cluster, error)
	namespaces sync.Map // testing.TB → func() (string, error)
	crds       sync.Map // path → func() error
}

// Main runs the tests with options that hold for all of them, stops their
// clusters, and returns the result of m.Run. It is optional: without it, the
// clusters stop a moment after the test binary.
//
//	func TestMain(m *testing.M) { sandboxtest.Main(m, sandboxtest.CRDs("config/crd")) }
func Main(m interface{ Run() int }, opts ...Option) int {
	process.Lock()
	process.defaults = opts
	process.Unlock()

	code := m.Run()

	process.Lock()
	defer process.Unlock()
	for _, c := range process.clusters {
		if err := c.stop(); err != nil {
			fmt.Fprintln(os.Stderr, "sandboxtest:", err)
		}
	}
	process.clusters = nil
	return code
}

// Cluster returns the test's cluster. A test must not stop or restart it
// unless it is [Private].
func Cluster(t testing.TB, opts ...Option) *sandbox.Cluster {
	t.Helper()
	_, running := clusterFor(t, opts)
	return running
}

// RESTConfig returns an administrator's configuration for the test's cluster.
func RESTConfig(t testing.TB, opts ...Option) *rest.Config {
	t.Helper()
	return Cluster(t, opts...).RESTConfig()
}

func clusterFor(t testing.TB, opts []Option) (*cluster, *sandbox.Cluster) {
	t.Helper()
	c, n := lookUp(t, opts)
	running, err := c.start()
	if errors.Is(err, sandbox.ErrNotInstalled) {
		t.Fatalf("sandboxtest: %v. Build it once, in about 10 minutes:\n\n\tgo run github.com/thole-dev/thole/sandbox/install\n\nor name prebuilt programs in THOLE_ASSETS.", err)
	} else if err != nil {
		t.Fatalf("sandboxtest: %v", err)
	}
	for _, path := range n.crds {
		install, _ := c.crds.LoadOrStore(path, sync.OnceValue(func() error {
			return setUp(running, func(ctx context.Context, c *thole.Client) error { return installCRDs(ctx, c, path) })
		}))
		if err := install.(func() error)(); err != nil {
			t.Fatalf("sandboxtest: CRDs of %s: %v", path, err)
		}
	}
	return c, running
}

func lookUp(t testing.TB, opts []Option) (*cluster, needs) {
	process.Lock()
	defer process.Unlock()
	var n needs
	for _, opt := range slices.Concat(process.defaults, opts) {
		opt(&n)
	}
	if n.skipIfShort && testing.Short() {
		t.Skip("sandboxtest: -short leaves out the tests that need a cluster")
	}
	key := clusterKey{controlPlane: fmt.Sprintf("%t %q", n.cluster.APIServerOnly, n.cluster.APIServerFlags)}
	if n.private {
		key.owner = t
	}
	if c := process.clusters[key]; c != nil {
		return c, n
	}

	c := &cluster{start: sync.OnceValues(func() (*sandbox.Cluster, error) {
		return sandbox.Start(context.Background(), n.cluster)
	})}
	if process.clusters == nil {
		process.clusters = map[clusterKey]*cluster{}
	}
	process.clusters[key] = c
	if n.private {
		t.Cleanup(func() {
			process.Lock()
			delete(process.clusters, key) // A benchmark may run again with the same t.
			process.Unlock()
			if err := c.stop(); err != nil {
				t.Errorf("sandboxtest: %v", err)
			}
		})
	}
	return c, n
}

func (c *cluster) stop() error {
	// A failure to start was reported to the tests that met it.
	if running, _ := c.start(); running != nil {
		return running.Stop()
	}
	return nil
}

// setUp runs a step on connections of its own, which it then closes, so that
// no goroutine is left for a test's leak check to find.
func setUp(running *sandbox.Cluster, step func(context.Context, *thole.Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	config := running.RESTConfig()
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: tlsConfig}
	defer transport.CloseIdleConnections()
	config.Transport, config.TLSClientConfig = transport, rest.TLSClientConfig{}
	c, err := thole.Connect(thole.Config{REST: config, FieldManager: "sandboxtest"})
	if err != nil {
		return err
	}
	return step(ctx, c)
}
