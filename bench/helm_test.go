package bench_test

import (
	"path/filepath"
	"testing"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/loader"
	"helm.sh/helm/v4/pkg/kube"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m, sandboxtest.SkipIfShort()) }

func TestHelmUsesTheClientsCluster(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c := sandboxtest.Client(t)
	elsewhere := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	elsewhere.Inject(faultproxy.Refuse(403, 0))
	t.Setenv("KUBECONFIG", elsewhere.Kubeconfig("elsewhere"))
	t.Setenv("HOME", t.TempDir())

	helm := action.NewConfiguration()
	must(helm.Init(interop.RESTClientGetter(c), c.Namespace(), "secret"))
	chart, err := loader.Load(filepath.Join("testdata", "greeter"))
	must(err)
	configMaps := thole.For[corev1.ConfigMap](c)
	wantGreeting := func(want string) {
		t.Helper()
		got, err := configMaps.Get(t.Context(), "greeter")
		must(err)
		if got.Data["greeting"] != want {
			t.Errorf("the greeting is %q, want %q", got.Data["greeting"], want)
		}
	}
	const timeout = 2 * time.Minute

	// The chart has a CRD and an instance of it, so Helm must learn of a kind midway.
	install := action.NewInstall(helm)
	install.ReleaseName, install.Namespace = "greeter", c.Namespace()
	install.WaitStrategy, install.Timeout = kube.StatusWatcherStrategy, timeout
	_, err = install.RunWithContext(t.Context(), chart, map[string]any{"greeting": "hello"})
	must(err)
	wantGreeting("hello")

	upgrade := action.NewUpgrade(helm)
	upgrade.Namespace = c.Namespace()
	upgrade.WaitStrategy, upgrade.Timeout = kube.StatusWatcherStrategy, timeout
	_, err = upgrade.RunWithContext(t.Context(), "greeter", chart, map[string]any{"greeting": "good evening"})
	must(err)
	wantGreeting("good evening")

	uninstall := action.NewUninstall(helm)
	uninstall.WaitStrategy, uninstall.Timeout = kube.StatusWatcherStrategy, timeout
	_, err = uninstall.Run("greeter")
	must(err)
	if _, err := configMaps.Get(t.Context(), "greeter"); !apierrors.IsNotFound(err) {
		t.Errorf("after uninstalling: %v", err)
	}

	if strays := elsewhere.Requests(); len(strays) > 0 {
		t.Errorf("Helm used KUBECONFIG: %v", strays)
	}
}
