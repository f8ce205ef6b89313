package kustomize_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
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
	kubectl := testkit.Peer(t, "kubectl")
	enter(t, overlay)
	build := exec.CommandContext(t.Context(), kubectl, "kustomize", "prod")
	build.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	text, runErr := build.Output()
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
		{"resources: [a.yaml]", configMap("a") + "data: &all {k: *all}\n", "a.yaml:5: an alias (*) stands inside its own anchor"},
		{"resources: [a.yaml]", configMap("a") + "data: {k: !hunter2}\n", "a.yaml:5: "},
		{"resources: [a.yaml]", configMap("a") + "---\nkind: Secret\napiVersion: v1\nstringData: {k: hunter2}", "a.yaml:6: the Secret has no metadata.name"},
		{"resources: [a.yaml, ./a.yaml]", configMap("a"), "already registered id: ConfigMap.v1.[noGrp]/a.[noNs]"},
		{"resources: [a.yaml]\nresources: []", configMap("a"), `kustomization.yaml:2: duplicate key "resources"`},
		{"resources: []\n---\nresources: [a.yaml]", configMap("a"), "kustomization.yaml:3: a second document"},
		{"resources: [a.yaml]\nnamespace: a, b", configMap("a") + "---\nkind: Pod\nmetadata: {name: 'a,b'}", "has a comma"},
		{"patches: [{path: a.yaml, target: {kind: A}}]", "kind: A\ndata: {}", "a.yaml:1: a strategic merge patch needs"},
		{"resources: [a.yaml]\npatches: [{patch: '[{\"op\": \"Add\"}]', target: {name: a}}]", configMap("a"), "must be add, remove"},
		{"resources: [.]", "", "a cycle"},
		{"secretGenerator: [{name: a, envs: [a.yaml]}]", "A=1\nB=hunter2\xe9\n", "a.yaml:2: this is not UTF-8"},
		{"secretGenerator: [{name: a, envs: [a.yaml]}]", "A=1\nhunter2\n", "a.yaml:2: each line must be KEY=VALUE"},
		{"secretGenerator: [{name: a, envs: [a.yaml]}]", "A=" + strings.Repeat("hunter2", 10_000) + "\nB=1", "a.yaml:1: kustomize cannot read a line of 64 KiB"},
		{"secretGenerator:\n- name: a\n  files: [password=hunter2]", "", "kustomization.yaml:3: secretGenerator: file does not exist"},
		{"transformers: [a.yaml]", "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, patch: '{kind: A, metadata: {name: a}, b: &b {c: *b}}'}", "nests without end"},
		{"resourcez: [a.yaml]", "", "resourcez"},
		{"helmCharts: [{name: a}]", "", "the chart has no repo, and is not here"},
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
		"transformers: [nested]":                          "nothing remote",
		"transformers: [patched]":                         "nothing remote",
		"transformers: [.]":                               "a cycle",
		"generators: [exec.yaml]":                         "plugins disabled",
		"resources: [../outside.yaml]":                    "outside",
		"resources: [DIR/outside.yaml]":                   "outside",
		"resources: [link.yaml]":                          "escapes",
	} {
		dir := t.TempDir()
		fill := strings.NewReplacer("URL", server.URL+"/a.yaml", "DIR", dir).Replace
		err := os.CopyFS(dir, files(map[string]string{
			"outside.yaml":                    configMap("outside"),
			"repo/kustomization.yaml":         fill(kustomization),
			"repo/link.yaml":                  "-> ../outside.yaml",
			"repo/plugin.yaml":                fill(plugin),
			"repo/nested/kustomization.yaml":  fill("resources: [URL]"),
			"repo/patched/kustomization.yaml": fill(`{resources: [p.yaml], patches: [{target: {name: p}, patch: '[{"op": "add", "path": "/path", "value": "URL"}]'}]}`),
			"repo/patched/p.yaml":             "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}}",
			"repo/exec.yaml":                  "apiVersion: a.invalid/v1\nkind: X\nmetadata:\n  name: x\n  annotations:\n    config.kubernetes.io/function: 'exec: {path: ./absent}'\n",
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

func build(t *testing.T, texts map[string]string) []manifest.Object {
	t.Helper()
	objects, err := kustomize.BuildFS(t.Context(), files(texts), ".")
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestAResourceReadsAsAPlainFileDoes(t *testing.T) {
	const first, second = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "\ud83d\udea2"}}`, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`
	for name, text := range map[string]string{
		"JSON values in a row":  first + "\n" + second,
		"JSON array":            "[" + first + ", " + second + "]",
		"document ends":         configMap("a") + "...\n" + configMap("b") + "...\n",
		"CR":                    strings.ReplaceAll(configMap("a")+"---\n"+configMap("b"), "\n", "\r"),
		"content on a marker":   configMap("a") + "--- " + second,
		"typed list":            "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\n",
		"a key repeated":        configMap("a") + "data:\n  k: v\n  k: v\n",
		"a number as a key":     configMap("a") + "data:\n  9000: shop/web:80\n",
		"no value, and empties": "apiVersion: a.invalid/v1\nkind: W\nmetadata: {name: w}\nspec:\n  none:\n  map: {}\n  list: []\n",
		"control characters":    configMap("a") + "data:\n  raw: a\u0085b\u007fc\u0092\n  escaped: \"a\\u0085b\\x7f\"\n  block: |\n    a\u0085b\n",
	} {
		want, err := manifest.Load([]byte(text))
		got := build(t, map[string]string{"kustomization.yaml": "resources: [a.yaml]", "a.yaml": text})
		if err != nil || !slices.EqualFunc(got, want, func(a, b manifest.Object) bool { return reflect.DeepEqual(a.Object, b.Object) }) {
			t.Errorf("%s: got %v, want %v; error %v", name, got, want, err)
		}
	}
}

func TestKustomizesOwnReadingIsKept(t *testing.T) {
	text := configMap("a") + "data:\n  on: yes\n  last: |\n    no line break"
	objects := build(t, map[string]string{"kustomization.yaml": "resources: [a.yaml]\nconfigMapGenerator: [{name: copy, files: [a.yaml]}]", "a.yaml": "# head\r\n" + text})
	want := []any{map[string]any{"on": "yes", "last": "no line break"}, map[string]any{"a.yaml": "# head\r\n" + text}}
	if got := []any{objects[0].Object["data"], objects[1].Object["data"]}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestControlCharactersSurviveEveryWayIn(t *testing.T) {
	const value = "a\u0085b\u007fc\u0092d"
	for _, written := range []string{value, `"a\u0085b\u007fc\u0092d"`} {
		literal := strings.Replace(written, "a", "k=a", 1)
		objects := build(t, map[string]string{
			"kustomization.yaml": "resources: [a.yaml]\ncommonAnnotations:\n  k: " + written + "\n" +
				"configMapGenerator:\n- name: b\n  envs: [b.env]\n  literals:\n  - " + literal + "\nsecretGenerator:\n- name: c\n  literals:\n  - " + literal + "\n" +
				"patches:\n- path: merge.yaml\n- target: {name: a}\n  patch: |\n    - op: add\n      path: /data/added\n      value: " + written + "\n",
			"a.yaml": configMap("a") + "data:\n  k: " + written + "\n", "merge.yaml": configMap("a") + "data:\n  merged: " + written + "\n", "b.env": "env=" + value,
		})
		for i, want := range []map[string]any{
			{"k": value, "merged": value, "added": value}, {"k": value, "env": value}, {"k": base64.StdEncoding.EncodeToString([]byte(value))},
		} {
			if o := objects[i]; !reflect.DeepEqual(o.Object["data"], want) || o.GetAnnotations()["k"] != value {
				t.Errorf("written as %+q: got %+q", written, o.Object)
			}
		}
	}
}

func TestAURLThatIsOnlyTextIsNotRemote(t *testing.T) {
	const address = "https://docs.invalid/a"
	objects := build(t, map[string]string{
		"kustomization.yaml": "resources: [a.yaml]\ncommonAnnotations: {path: " + address + ", resources: " + address + "}\ntransformers: [t.yaml]",
		"t.yaml":             "apiVersion: builtin\nkind: AnnotationsTransformer\nmetadata: {name: t}\nannotations: {files: " + address + "}\nfieldSpecs: [{path: metadata/annotations}]",
		"a.yaml":             configMap("a"),
	})
	if got := objects[0].GetAnnotations(); !reflect.DeepEqual(got, map[string]string{"path": address, "resources": address, "files": address}) {
		t.Errorf("got %v", got)
	}
}

func TestEmptyFilesAreRemembered(t *testing.T) {
	objects := build(t, map[string]string{
		"kustomization.yaml":      "resources: [a.yaml, comments.yaml, base]\ngenerators: [g.yaml]\npatches: [{path: p.yaml}]\nconfigMapGenerator: [{name: b, envs: [b.env], files: [marker]}]",
		"base/kustomization.yaml": "resources: [generated.yaml]", "base/generated.yaml": "\n",
		"a.yaml": configMap("a"), "comments.yaml": "# none today\n", "g.yaml": "", "p.yaml": "", "b.env": "", "marker": "",
	})
	if got, want := manifest.EmptyInputs(objects), []string{"b.env", "base/generated.yaml", "g.yaml", "p.yaml"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRemoteInputsAreCheckedToo(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, found := map[string]string{"/empty.yaml": "", "/loop.yaml": configMap("a") + "data: &all {k: *all}\n"}[r.URL.Path]
		if !found {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, text)
	}))
	defer server.Close()
	repository := gittest.New(t)
	repository.Push(map[string]string{
		"good/kustomization.yaml": "resources: [a.yaml]", "good/a.yaml": configMap("remote"),
		"bad/kustomization.yaml": "resources: [a.yaml]", "bad/a.yaml": configMap("a") + "data: {k: a, k: b}",
	})
	temporary := t.TempDir()
	for resource, want := range map[string]string{
		server.URL + "/empty.yaml?token=hunter2":  "1 objects, empty: [" + server.URL + "/empty.yaml]",
		server.URL + "/loop.yaml?token=hunter2":   "loop.yaml:5: an alias (*) stands inside its own anchor",
		server.URL + "/absent.yaml?token=hunter2": "absent.yaml: the server answered 404",
		"file://" + repository.Bare + "//good":    "2 objects, empty: []",
		"file://" + repository.Bare + "//bad":     `a.yaml:5: duplicate key "k"`,
		"file://" + repository.Bare + "?ref=none": "couldn't find remote ref none",
	} {
		enter(t, files(map[string]string{"kustomization.yaml": fmt.Sprintf("resources: [a.yaml, %q]", resource), "a.yaml": configMap("local")}))
		t.Setenv("TMPDIR", temporary)
		objects, err := kustomize.Build(t.Context(), ".")
		got := fmt.Sprintf("%d objects, empty: %v, error: %v", len(objects), manifest.EmptyInputs(objects), err)
		if left, _ := os.ReadDir(temporary); !strings.Contains(got, want) || strings.Contains(got, "hunter2") || len(left) > 0 {
			t.Errorf("%s: got %s, want %q; left behind: %v", resource, got, want, left)
		}
	}
}
