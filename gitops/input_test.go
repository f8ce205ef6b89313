package gitops_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
)

func TestAFileThatIsBeingGeneratedPrunesNothing(t *testing.T) {
	t.Parallel()
	for name, kustomization := range map[string]string{"plain": "", "kustomization": "resources: [all.yaml, generated.yaml]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, source := newScene(t), folder(t, configMap("a", "1"))
			write := func(name, text string) {
				testkit.Check(t, os.WriteFile(filepath.Join(source.Dir, name), []byte(text), 0o600))
			}
			if write("generated.yaml", configMap("b", "1")); kustomization != "" {
				write("kustomization.yaml", kustomization)
			}
			s.run(source, gitops.Options{Interval: 100 * time.Millisecond, NoElection: true})
			s.await("b", "1")
			write("generated.yaml", "")
			s.awaitError("generated.yaml: ")
			s.expect("a", "1", "b", "1")
			write("generated.yaml", "# none today\n")
			s.await("b", absent)
		})
	}
}
