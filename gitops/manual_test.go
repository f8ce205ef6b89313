package gitops_test

import (
	"testing"

	"github.com/thole-dev/thole/internal/testkit/exampletest"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestExampleSyncerRun(t *testing.T) {
	example := exampletest.New(t, ExampleSyncer_Run)
	t.Parallel()
	repository := gittest.New(t)
	repository.Push(map[string]string{"deploy/a.yaml": configMap("a", "1")})
	example.Env = []string{"GIT_URL=file://" + repository.Bare}
	example.Prints(sandboxtest.Kubeconfig(t), `INFO synced .*changed=1`)
}
