package cli

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

type printedDocument struct {
	DryRun  bool
	Ready   *bool
	Errors  []string
	Objects json.RawMessage
	Items   []json.RawMessage
}

// failsWithDocument checks that all of stdout is one document, with the errors that stderr shows.
func failsWithDocument(t *testing.T, run *process, cause string) (document printedDocument) {
	t.Helper()
	code := run.exitCode(t)
	err := json.Unmarshal(run.stdout.Bytes(), &document)
	if code < 1 || err != nil || document.Ready == nil || *document.Ready || len(document.Errors) == 0 || !strings.Contains(strings.Join(document.Errors, "\n"), cause) {
		t.Fatalf("%v should fail with %q: exit code %d, %v\n%s%s", run.Args, cause, code, err, &run.stdout, &run.stderr)
	}
	if want := "error: " + strings.Join(document.Errors, "\nerror: ") + "\n"; !strings.HasSuffix(run.stderr.String(), want) {
		t.Errorf("%v: stderr is\n%swant\n%s", run.Args, &run.stderr, want)
	}
	return document
}

func TestEveryCommandPrintsADocumentForWrongUsageAndWithoutACluster(t *testing.T) {
	t.Parallel()
	needs := map[string]string{
		"apply": "-f -", "diff": "-f -", "delete": "-f -", "validate": "-f -", "sync": "--once --applyset s -f .",
		"get": "cm", "wait": "cm/a", "tree": "cm/a", "logs": "a", "url": "a",
		"history": "--applyset s", "rollback": "--applyset s", "test": "--applyset s", "import": "r", "export": "r", "render": "-f -",
	}
	walkCommands(rootCommand(&app{}), func(cmd *cobra.Command) {
		if cmd.Flags().Lookup("output") == nil {
			return
		}
		run := func(args string) *process {
			argv := strings.Fields(cmd.CommandPath() + " " + needs[cmd.Name()] + " " + args)
			return newProcess(t, os.DevNull, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", argv...)
		}
		failsWithDocument(t, run("--no-such-flag -ojson"), "unknown flag")
		if cmd.Name() != "version" && cmd.Name() != "render" {
			failsWithDocument(t, run("-o json"), "--kubeconfig")
		}
	})
}

func TestBadInputAndFlagsGiveADocument(t *testing.T) {
	t.Parallel()
	run := func(args string) *process {
		return newProcess(t, os.DevNull, "kind: ConfigMap\n  name: [", strings.Fields("thole "+args)...)
	}
	for args, dry := range map[string]bool{"apply": false, "apply --dry-run": true, "diff": true, "delete --dry-run=none": false, "wait": false} {
		if got := failsWithDocument(t, run(args+" -f - -o json"), ":2"); string(got.Objects) != "[]" || got.DryRun != dry {
			t.Errorf("%s: got %+v", args, got)
		}
	}
	failsWithDocument(t, run("apply --timeout soon -Ro json"), "--timeout")
	failsWithDocument(t, run("apply surplus --output=json"), "surplus")
	for _, args := range []string{"logs", "events a", "get -w"} {
		stream := run(args + " -o json")
		if failsWithDocument(t, stream, "--help"); strings.Count(stream.stdout.String(), "\n") != 1 {
			t.Errorf("%s should end with one line, not\n%s", args, &stream.stdout)
		}
	}
	asYAML := run("apply -f - -o yaml")
	var document printedDocument
	if code := asYAML.exitCode(t); code != 1 || yaml.Unmarshal(asYAML.stdout.Bytes(), &document) != nil || len(document.Errors) != 1 {
		t.Errorf("exit code %d\n%s", code, &asYAML.stdout)
	}
	for _, args := range []string{"apply -f -", "get cm -o name", "logs a -o yaml", "exec a -- ls -o json", "apply --field-manager -o json"} {
		if plain := run(args); plain.exitCode(t) == 0 || plain.stdout.Len() > 0 {
			t.Errorf("%s should fail with nothing on stdout, and printed\n%s", args, &plain.stdout)
		}
	}
}

func TestAFailureKeepsItsResultsInTheDocument(t *testing.T) {
	t.Parallel()
	const (
		good    = "{apiVersion: v1, kind: ConfigMap, metadata: {name: good}}\n---\n"
		invalid = "{apiVersion: v1, kind: ConfigMap, metadata: {name: invalid}, date: {}}"
		failing = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: unbound}, spec: {storageClassName: '', accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Ei}}}}"
	)
	kubeconfig, folder := sandboxtest.Kubeconfig(t), t.TempDir()
	run := func(input, args string) *process {
		return newProcess(t, kubeconfig, input, strings.Fields("thole "+args+" -o json")...)
	}
	readiness := func(document printedDocument, want map[string]bool) {
		t.Helper()
		var objects []struct {
			Name  string
			Ready *bool
		}
		got, err := map[string]bool{}, json.Unmarshal(document.Objects, &objects)
		for _, object := range objects {
			if object.Ready != nil {
				got[object.Name] = *object.Ready
			}
		}
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("ready: got %v, want %v; error %v", got, want, err)
		}
	}
	if out := run(good, "apply -f -").succeed(t); strings.Contains(out, `"ready"`) {
		t.Errorf("a run that did not wait speaks of readiness:\n%s", out)
	}
	if out := run(good, "apply -f - --wait").succeed(t); strings.Count(out, `"ready": true`) != 2 {
		t.Errorf("the run and its object should be ready:\n%s", out)
	}
	readiness(failsWithDocument(t, run(good+invalid, "apply -f -"), "date"), map[string]bool{"good": false, "invalid": false})
	readiness(failsWithDocument(t, run(good+failing, "apply -f - --wait --timeout 10s"), "not ready"), map[string]bool{"good": true, "unbound": false})
	failsWithDocument(t, run(good+good, "apply -f -"), "duplicate")
	failsWithDocument(t, run(good+invalid, "diff -f -"), "date")
	failsWithDocument(t, run(invalid, "validate -f -"), "date")
	failsWithDocument(t, run("", "wait cm/absent --timeout 0"), "")
	failsWithDocument(t, run("", "get cm/absent"), "not found")
	if got := failsWithDocument(t, run("", "get cm good absent"), "not found"); len(got.Items) != 1 {
		t.Errorf("got %d items", len(got.Items))
	}
	if err := os.WriteFile(filepath.Join(folder, "a.yaml"), []byte("kind: ["), 0o600); err != nil {
		t.Fatal(err)
	}
	failsWithDocument(t, run("", "sync --once --applyset s -f "+folder), "a.yaml")
}
