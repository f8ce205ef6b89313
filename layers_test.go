package thole_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

const module = "github.com/thole-dev/thole"

// layers lists the public packages from the top. Each imports only later ones.
var layers = []string{
	"/gitops", "/apps", "/release", "/apply", "/validate/offline", "/validate", "/workload", "/podio", "/cluster", "/status/cel", "/status", "/interop/controllerruntime", "/reconcile", "/live",
	"/interop", "/manifest/oci", "/manifest/sops", "/manifest/kustomize", "/manifest/chart", "/manifest", "", "/sandbox",
}

func TestPackagesImportOnlyWhatIsBelowThem(t *testing.T) {
	t.Parallel()
	args := []string{"list", "-f", "{{.ImportPath}} {{join .Deps \" \"}}"}
	for _, layer := range layers {
		args = append(args, module+layer)
	}
	heavy := []string{
		"helm.sh", "oras.land", "sops", "cel-go", "cel.dev", "kustomize", "go-git", "controller-runtime",
		"charm", "cobra", "prometheus", "k8s.io/apiserver", module + "/sandbox",
	}
	lines := strings.Split(strings.TrimSpace(string(testkit.Must(exec.CommandContext(ctx, "go", args...).Output()))), "\n")
	testkit.Equal(t, "packages", len(lines), len(layers))
	for _, line := range lines {
		name, dependencies, _ := strings.Cut(line, " ")
		layer := strings.TrimPrefix(name, module)
		for dependency := range strings.FieldsSeq(dependencies) {
			if slices.Contains(layers[:slices.Index(layers, layer)], strings.TrimPrefix(dependency, module)) {
				t.Errorf("%s imports %s, which is above it", name, dependency)
			}
			light := layer == "" || layer == "/live" || layer == "/apply" || layer == "/validate" || layer == "/status" || layer == "/manifest"
			if light && slices.ContainsFunc(heavy, func(part string) bool { return strings.Contains(dependency, part) }) {
				t.Errorf("%s pulls in %s", name, dependency)
			}
		}
	}
}

func TestTheModuleCanBeImportedAsItIs(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"=>", "k8s.io/kubernetes "} {
		testkit.Equal(t, "go.mod holds "+text, strings.Contains(string(testkit.Must(os.ReadFile("go.mod"))), text), false)
	}
}
