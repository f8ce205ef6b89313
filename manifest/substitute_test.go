package manifest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

var variables = map[string]string{
	"NAME": "shop", "N": "3", "ON": "true", "EMPTY": "", "LIST": "[a, 2]", "QUOTED": `"007"`, "Q": `"`, "LINES": "a\nb\n", "AGAIN": "${NAME}",
	"VERSION": "1.10", "HASH": "a #b", "COLON": "a: b", "APOSTROPHE": "it's", "STAR": "*x",
}

func substituted(t *testing.T, text string) ([]manifest.Object, error) {
	loader := manifest.Loader{Variables: testkit.Must(manifest.VariablesOf(variables))}
	return loader.Load(t.Context(), manifest.Stream{Name: "a.yaml", Reader: strings.NewReader(text)})
}

func TestVariablesAreReplacedAsFluxDoesIt(t *testing.T) {
	t.Parallel()
	const text = `apiVersion: test.invalid/v1
kind: Widget
metadata:
  name: ${NAME}-web
  labels: {"${NAME}/size": "${QUOTED}"}
spec:
  numbers: ["${N}", "${N}${N}", "${#NAME}", "${VERSION}", "${Q}${N}${Q}", "${MISSING:=2}"]
  others: ["${ON}", "${EMPTY}", "${LIST}", "${QUOTED}", "${LINES}", "${AGAIN}", "*${N}", "a: ${N}"]
  operations: ["${NAME^^}", "${NAME:1:2}", "${NAME/o/i}", "${EMPTY:-none}", "${MISSING:=${NAME}}", "${NAME%p}"]
  kept: ["$NAME", "$${NAME}", "$$", "5$", "$(NAME)", 'a\b', "3"]
  script: |
    echo ${N} $${HOME}
      "${LIST}"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: by-label, labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}}
data: {a: "${NAME} ${MISSING} $$"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: by-annotation, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}}
data: {a: "${NAME} ${MISSING} $$"}
`
	flux, dir := testkit.Peer(t, "flux"), t.TempDir()
	kustomization := `{"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "k", "namespace": "flux-system"},
		"spec": {"postBuild": {"substitute": ` + string(testkit.Must(json.Marshal(variables))) + `}}}`
	testkit.Check(t, errors.Join(os.Mkdir(filepath.Join(dir, "app"), 0o700), os.WriteFile(filepath.Join(dir, "app", "a.yaml"), []byte(text), 0o600),
		os.WriteFile(filepath.Join(dir, "k.yaml"), []byte(kustomization), 0o600)))
	cmd := exec.CommandContext(t.Context(), flux, "build", "kustomization", "k", "--dry-run", "--path=app", "--kustomization-file=k.yaml")
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("flux: %v: %s", err, out)
	}
	content := func(objects []manifest.Object) string {
		byName := map[string][]any{}
		for _, o := range objects {
			byName[o.GetName()] = []any{o.GetLabels()["shop/size"], o.Object["spec"], o.Object["data"]}
		}
		return string(testkit.Must(json.Marshal(byName)))
	}
	objects, err := substituted(t, text)
	testkit.Check(t, err)
	testkit.Equal(t, "objects", content(objects), content(testkit.Must(manifest.Load(out))))
}

// Flux fails at each of these, or loses a part of the value.
func TestTextStaysTextWhateverAVariableHolds(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"N", "ON", "EMPTY", "LIST", "VERSION", "HASH", "COLON", "APOSTROPHE", "STAR"} {
		objects, err := substituted(t, fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: '${%s}', b: '*${%[1]s}'}", name))
		testkit.Check(t, err)
		testkit.Equal(t, name, fmt.Sprintf("%#v", objects[0].Object["data"]), fmt.Sprintf("%#v", map[string]any{"a": variables[name], "b": "*" + variables[name]}))
	}
	objects, err := substituted(t, "apiVersion: test.invalid/v1\nkind: Widget\nmetadata: {name: a}\nspec: ['${HASH}', '${COLON}', '${STAR}']")
	testkit.Check(t, err)
	testkit.Equal(t, "in a custom resource", fmt.Sprintf("%q", objects[0].Object["spec"]), `["a #b" "a: b" "*x"]`)
}

func TestAFaultOfSubstitutionNamesItsPlace(t *testing.T) {
	t.Parallel()
	const head = "apiVersion: test.invalid/v1\nkind: Widget\nmetadata: {name: a}\nspec:\n  shop: 1\n"
	for text, want := range map[string]string{
		"  items:\n  - x\n  - ${NAME}-${MISSING}": "a.yaml:8: Widget a: spec.items[1]: the variable MISSING is not defined",
		"  ${MISSING}: x":                         "a.yaml:6: Widget a: spec.${MISSING}: the variable MISSING is not defined",
		"  a: ${NAME":                             "a.yaml:6: Widget a: spec.a: missing closing brace; write $${ for",
		"  ${NAME}: 2":                            "a.yaml:6: Widget a: spec.${NAME}: with its variables replaced, the key is the same as another",
	} {
		_, err := substituted(t, head+text)
		if !strings.HasPrefix(fmt.Sprint(err), want) || errors.Is(err, manifest.ErrUndefined) != strings.Contains(want, "not defined") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	objects := testkit.Must(manifest.Load([]byte(head + "  a: ${MISSING} $$")))
	testkit.Equal(t, "without variables", fmt.Sprint(objects[0].Object["spec"]), "map[a:${MISSING} $$ shop:1]")
	for _, name := range []string{"", "1A", "A-B", "É"} {
		if _, err := manifest.VariablesOf(map[string]string{name: ""}); err == nil {
			t.Errorf("%q names a variable", name)
		}
	}
}

func TestVariablesCannotGrowAnInputPastItsLimit(t *testing.T) {
	t.Parallel()
	const head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: "
	loader := manifest.Loader{Variables: testkit.Must(manifest.VariablesOf(map[string]string{"A": strings.Repeat("a", 1<<20), "B": strings.Repeat("b", 100)}))}
	for _, text := range []string{strings.Repeat("${A}", 200), strings.Repeat("${B//b/", 8) + "b" + strings.Repeat("}", 8), strings.Repeat("${A:=", 200_000)} {
		_, err := loader.Load(t.Context(), []byte(head+text))
		testkit.Equal(t, "past the limit", errors.Is(err, manifest.ErrLimit), true)
	}
}
