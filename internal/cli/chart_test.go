package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
)

func TestChartsInARegistry(t *testing.T) {
	registry := registrytest.StartWithLogin(t, "ada", "open sesame")
	registry.PushChart(t, "../../examples/chart", "charts")
	runScripts(t, "testdata/registry", func(t testing.TB, env *testscript.Env) {
		env.Setenv("REGISTRY", registry.Host)
		env.Setenv("THOLE_CACHE_DIR", t.TempDir())
		testkit.Check(t, os.WriteFile(filepath.Join(env.WorkDir, "config.json"), registry.DockerConfig(), 0o600))
	})
}
