package thole_test

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

// Go compiles a package again if any package below it is of another version. One
// library out of step would have CI compile Kubernetes' client once per module.
func TestTheModulesAgreeOnTheVersionsOfTheirLibraries(t *testing.T) {
	t.Parallel()
	type requirement struct{ Path, Version, file string }
	first := map[string]requirement{}
	for _, file := range []string{"go.mod", "bench/go.mod", "sandbox/controlplane/module.mod"} {
		var parsed struct{ Require []requirement }
		if err := json.Unmarshal(testkit.Must(exec.CommandContext(ctx, "go", "mod", "edit", "-json", file).Output()), &parsed); err != nil || len(parsed.Require) == 0 {
			t.Fatalf("%s: read %d requirements: %v", file, len(parsed.Require), err)
		}
		for _, r := range parsed.Require {
			r.file = file
			if other, seen := first[r.Path]; !seen {
				first[r.Path] = r
			} else if other.Version != r.Version {
				t.Errorf("%s is %s in %s, but %s in %s", r.Path, other.Version, other.file, r.Version, file)
			}
		}
	}
}
