package kustomize_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
)

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func files(texts map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range texts {
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			fsys[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
		} else {
			fsys[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	return fsys
}

var overlay = files(map[string]string{
	"base/kustomization.yaml": "resources: [all.yaml]\n",
	"base/all.yaml": configMap("settings") + "data: {day: 2026-01-02, flag: \"no\"}\n---\n" +
		"apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  volumes: [{name: v, secret: {secretName: db, defaultMode: 0644}}]\n",
	"prod/kustomization.yaml": "namePrefix: prod-\nresources: [../base]\npatches: [{path: patch.yaml}]\ntransformers: [labels.yaml]\n" +
		"secretGenerator: [{name: db, literals: [url=https://db.invalid]}]\n",
	"prod/patch.yaml":  configMap("settings") + "data: {tier: gold}\n",
	"prod/labels.yaml": "apiVersion: builtin\nkind: LabelTransformer\nmetadata: {name: l}\nlabels: {env: prod}\nfieldSpecs: [{path: metadata/labels, create: true}]\n",
	"live":             "-> prod",
})

func enter(t *testing.T, fsys fs.FS) {
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", fsys); err != nil {
		t.Fatal(err)
	}
}

func TestOverlay(t *testing.T) {
	enter(t, overlay)
	onDisk, diskErr := kustomize.Build(t.Context(), "prod")
	inFS, fsErr := kustomize.BuildFS(t.Context(), overlay, "live")
	if err := errors.Join(diskErr, fsErr); err != nil {
		t.Fatal(err)
	}
	for _, objects := range [][]manifest.Object{onDisk, inFS} {
		var got []string
		for _, o := range objects {
			got = append(got, fmt.Sprint(o.GetKind(), " ", o.GetLabels()["env"], " ", filepath.ToSlash(o.Source.String())))
		}
		want := []string{"ConfigMap prod base/all.yaml:1", "Secret prod prod/kustomization.yaml", "Pod prod base/all.yaml:7"}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAgreesWithKubectl(t *testing.T) {
	peers := os.Getenv("THOLE_PEERS")
	if peers == "" {
		t.Skip("THOLE_PEERS is not set")
	}
	enter(t, overlay)
	kubectl := exec.CommandContext(t.Context(), filepath.Join(peers, "kubectl"), "kustomize", "prod")
	kubectl.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	text, runErr := kubectl.Output()
	want, loadErr := manifest.Load(text)
	got, err := kustomize.Build(t.Context(), "prod")
	if err := errors.Join(runErr, loadErr, err); err != nil || len(got) != len(want) {
		t.Fatalf("got %d objects, kubectl %d; error %v", len(got), len(want), err)
	}
	for i := range got {
		if !reflect.DeepEqual(got[i].Object, want[i].Object) {
			t.Errorf("got %v\nkubectl %v", got[i].Object, want[i].Object)
		}
	}
}

func TestNoDocumentOfAUTF16FileIsDropped(t *testing.T) {
	text := "\xff\xfe" + strings.Join(strings.Split(configMap("a")+"---\n"+configMap("b"), ""), "\x00") + "\x00"
	objects, err := kustomize.BuildFS(t.Context(), files(map[string]string{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": text}), ".")
	if err != nil || len(objects) != 2 {
		t.Errorf("got %d objects, error %v", len(objects), err)
	}
}

func TestFaults(t *testing.T) {
	laughs := configMap("a") + "k: 1\nk: 2\nl0: &l0 [x, x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d]\n", i+1, i)
	}
	const secretPatch = "apiVersion: v1\nkind: Secret\nmetadata: {name: absent}\nstringData: {k: hunter2}\n"
	for _, c := range []struct{ kustomization, file, cause string }{
		{"resources: [absent.yaml]", "", "absent.yaml"},
		{"resources: [a.yaml]", configMap("a") + "data:\n\tk: v\n", "a.yaml:6: invalid YAML: a tab"},
		{"resources: [a.yaml]", configMap("a") + "data: {k: 1}\n", "a.yaml:1: ConfigMap a: data.k must be text"},
		{"resources: [a.yaml]", laughs, "aliases expand"},
		{"resourcez: [a.yaml]", "", "resourcez"},
		{"helmCharts: [{name: a}]", "", "would run Helm"},
		{"secretGenerator: [{name: a, literals: [hunter2]}]", "", "literal"},
		{"patches: [{path: a.yaml}]", secretPatch, "absent"},
		{fmt.Sprintf("patches: [{patch: %q}]", secretPatch+"  x: ["), "", "patch"},
	} {
		_, err := kustomize.BuildFS(t.Context(), files(map[string]string{"kustomization.yaml": c.kustomization, "a.yaml": c.file}), ".")
		if err == nil || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "<files>") {
			t.Errorf("%s: got %v, want %q", c.kustomization, err, c.cause)
		}
	}
	if _, err := kustomize.Build(t.Context(), filepath.Join(t.TempDir(), "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing folder", err)
	}
}

func TestBuildFSStaysInside(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, configMap("remote"))
	}))
	defer server.Close()
	const plugin = "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {name: p}\nPath: URL\n"
	for kustomization, cause := range map[string]string{
		"resources: [URL]":                                "nothing remote",
		"Bases: [URL]":                                    "nothing remote",
		"components: ['file://DIR']":                      "nothing remote",
		"resources: [nested]":                             "nothing remote",
		"patches: [{path: URL}]":                          "nothing remote",
		"patchesStrategicMerge: [URL]":                    "nothing remote",
		"openapi: {path: URL}":                            "nothing remote",
		"crds: [URL]":                                     "nothing remote",
		"configurations: [URL]":                           "nothing remote",
		"replacements: [{path: URL}]":                     "nothing remote",
		"configMapGenerator: [{name: a, files: [k=URL]}]": "nothing remote",
		"secretGenerator: [{name: a, env: URL}]":          "nothing remote",
		"transformers: [plugin.yaml]":                     "nothing remote",
		fmt.Sprintf("transformers: [%q]", plugin):         "nothing remote",
		"transformers: [nested]":                          "must be a file",
		"generators: [exec.yaml]":                         "plugins disabled",
		"resources: [../outside.yaml]":                    "outside",
		"resources: [DIR/outside.yaml]":                   "outside",
		"resources: [link.yaml]":                          "escapes",
	} {
		dir := t.TempDir()
		fill := strings.NewReplacer("URL", server.URL+"/a.yaml", "DIR", dir).Replace
		err := os.CopyFS(dir, files(map[string]string{
			"outside.yaml":                   configMap("outside"),
			"repo/kustomization.yaml":        fill(kustomization),
			"repo/link.yaml":                 "-> ../outside.yaml",
			"repo/plugin.yaml":               fill(plugin),
			"repo/nested/kustomization.yaml": fill("resources: [URL]"),
			"repo/exec.yaml":                 "apiVersion: a.invalid/v1\nkind: X\nmetadata:\n  name: x\n  annotations:\n    config.kubernetes.io/function: 'exec: {path: ./absent}'\n",
		}))
		root, openErr := os.OpenRoot(filepath.Join(dir, "repo"))
		if err := errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		_, err = kustomize.BuildFS(t.Context(), root.FS(), ".")
		if err == nil || !strings.Contains(err.Error(), cause) || requests.Swap(0) != 0 {
			t.Errorf("%s: got %v, want %q and no request", kustomization, err, cause)
		}
		if err := root.Close(); err != nil {
			t.Fatal(err)
		}
	}

	enter(t, files(map[string]string{"kustomization.yaml": "resources: [" + server.URL + "/a.yaml]"}))
	if objects, err := kustomize.Build(t.Context(), "."); err != nil || len(objects) != 1 || requests.Load() != 1 {
		t.Errorf("Build gave %d objects of a remote file, error %v", len(objects), err)
	}
}
