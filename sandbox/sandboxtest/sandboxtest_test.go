package sandboxtest_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m, sandboxtest.SkipIfShort()) }

func TestEachTestHasOneNamespaceOnOneCluster(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{sandboxtest.Namespace(t): true}
	server := sandboxtest.Cluster(t).Server()
	for _, name := range []string{"same", "same", "Ünï/çödé_ 名前 --", strings.Repeat("long", 40)} {
		t.Run(name, func(t *testing.T) {
			c := sandboxtest.Client(t)
			fromFile, err := thole.Connect(thole.Config{Kubeconfig: sandboxtest.Kubeconfig(t)})
			if err != nil {
				t.Fatal(err)
			}
			if seen[c.Namespace()] || fromFile.Namespace() != c.Namespace() || sandboxtest.Cluster(t).Server() != server {
				t.Errorf("namespaces %s and %s on %s; earlier: %v on %s", c.Namespace(), fromFile.Namespace(), c.Server(), seen, server)
			}
			seen[c.Namespace()] = true

			_, err = thole.For[corev1.Pod](fromFile).Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "at-once"},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.invalid/app:1"}}},
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestCRDsAreServedAtOnce(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t, sandboxtest.CRDs("../../examples/shop"))
	if _, err := thole.ForKind[unstructured.Unstructured](c, "promotions").List(t.Context()); err != nil {
		t.Error(err)
	}
	if _, err := thole.For[corev1.Namespace](c).Get(t.Context(), "shop"); err == nil {
		t.Error("more than the CRDs was installed")
	}
}

func TestAPrivateClusterEndsWithItsTest(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	var private *sandbox.Cluster
	t.Run("owner", func(t *testing.T) {
		opts := []sandboxtest.Option{sandboxtest.Private(), sandboxtest.APIServerOnly(), sandboxtest.APIServerFlags("--runtime-config=batch/v1=false")}
		private = sandboxtest.Cluster(t, opts...)
		if _, err := sandboxtest.Client(t, opts...).Resolve(t.Context(), "jobs"); err == nil || len(private.Lacks()) != 3 {
			t.Errorf("the options had no effect: it serves Jobs (%v), or lacks only %q", err, private.Lacks())
		}
	})
	if _, err := os.Stat(private.Kubeconfig()); err == nil {
		t.Error("it is still there")
	}
}

// runWithoutPrograms runs a test that needs a cluster, with an empty folder as the cache.
func runWithoutPrograms(t *testing.T, cache string, flags ...string) ([]byte, error) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(flags, "-test.run=^TestSettings$")...)
	cmd.Env = append(os.Environ(), "THOLE_CACHE_DIR="+cache, "THOLE_ASSETS=", "KUBEBUILDER_ASSETS=")
	return cmd.CombinedOutput()
}

func TestShortSkipsWhatNeedsACluster(t *testing.T) {
	t.Parallel()
	if out, err := runWithoutPrograms(t, t.TempDir(), "-test.short", "-test.v"); err != nil || !strings.Contains(string(out), "SKIP: TestSettings") {
		t.Errorf("got %v:\n%s", err, out)
	}
}

func TestFailsAtOnceWhenNothingIsBuilt(t *testing.T) {
	t.Parallel()
	cache := t.TempDir()
	out, err := runWithoutPrograms(t, cache)
	if err == nil || !strings.Contains(string(out), "go run github.com/thole-dev/thole/sandbox/install") {
		t.Errorf("got %v:\n%s", err, out)
	}
	if begun, _ := os.ReadDir(cache); len(begun) > 0 {
		t.Errorf("it began a build: %v", begun)
	}
}
