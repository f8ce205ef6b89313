package cli

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// TestCorpus applies real projects. They bring admission rules and a dead
// APIService, so they get a cluster of their own.
func TestCorpus(t *testing.T) {
	testkit.Corpus(t)
	runScripts(t, "testdata/corpus", func(t testing.TB, env *testscript.Env) {
		env.Setenv("KUBECONFIG", sandboxtest.Cluster(t, sandboxtest.Private()).Kubeconfig())
	})
}
