package cli

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// TestCorpus applies real projects. They bring admission rules and a dead
// APIService, so they get a cluster of their own.
func TestCorpus(t *testing.T) {
	if os.Getenv("THOLE_CORPUS") == "" {
		t.Skip("THOLE_CORPUS is not set")
	}
	runScripts(t, "testdata/corpus", func(t testing.TB, env *testscript.Env) {
		env.Setenv("KUBECONFIG", sandboxtest.Cluster(t, sandboxtest.Private()).Kubeconfig())
	})
}
