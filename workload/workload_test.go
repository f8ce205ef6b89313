package workload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
	"github.com/thole-dev/thole/manifest"
)

func load(t testing.TB, text string) []*unstructured.Unstructured {
	t.Helper()
	loaded, err := manifest.Load(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	var objects []*unstructured.Unstructured
	for _, obj := range loaded {
		objects = append(objects, obj.Unstructured)
	}
	return objects
}

func TestParseID(t *testing.T) {
	for text, want := range map[string]ID{"shop:Deployment/web": {"shop", "deployment", "web"}, "cronjob/a:b": {"", "cronjob", "a:b"}} {
		var again ID
		got, err := ParseID(text)
		encoded, _ := json.Marshal(got)
		if err != nil || got != want || json.Unmarshal(encoded, &again) != nil || again != want {
			t.Errorf("%s: got %#v, %v, through JSON %#v", text, got, err, again)
		}
	}
	for _, text := range []string{"", "web", "shop:web", ":a/b", "a:/b", "a:b/", "a:b:c/d", "a/b/c"} {
		if _, err := ParseID(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestReleaseImages(t *testing.T) {
	for values, want := range map[string]string{
		`{image: "r.invalid/a:1", tag: other}`:                                      "[{image r.invalid/a:1 false}]",
		`{image: "r.invalid:5000/a", tag: 7}`:                                       "[{image r.invalid:5000/a:7 false}]",
		`{db: {image: {registry: r.invalid, repository: db, tag: 1.5}}}`:            "[{db.image r.invalid/db:1.5 false}]",
		`{image: {repository: r.invalid/a, tag: "", digest: "sha256:1"}}`:           "[{image r.invalid/a@sha256:1 false}]",
		`{initContainers: [{image: r.invalid/i}], proxyImage: r.invalid/p, tag: x}`: "[{initContainers[0].image r.invalid/i true} {proxyImage r.invalid/p false}]",
		`{image: {tag: v1}, imagePullPolicy: Always, useImage: true}`:               "[]",
		`null`: "[]",
	} {
		release := load(t, "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: a}\nspec: {values: "+values+"}")[0]
		if got := fmt.Sprint(releaseImages(release)); got != want {
			t.Errorf("%s: got %s, want %s", values, got, want)
		}
	}
}

func TestYAMLReadsBackAsWritten(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ \n\t#:a1-]{0,12}`),
		rapid.SampledFrom([]string{"<<", "yes", "0644", "1e3", "~", "1:20", "2026-01-01", "---", "a\n---\nb", "\u0085", "\x7f", "\ufeff", "=", "\u2028", "\u00a0a", "{{ a }}"}))
	property.Check(t, func(r *rapid.T) {
		data := map[string]any{}
		for key, value := range rapid.MapOf(text, text).Draw(r, "data") {
			data[key] = value
		}
		obj := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "example.com/v1", "kind": "Thing", "metadata": map[string]any{"name": "a"}, "data": data, "count": rapid.Int64().Draw(r, "count"),
		}}
		var out bytes.Buffer
		if err := WriteYAML(&out, []*unstructured.Unstructured{obj, obj}); err != nil {
			r.Fatal(err)
		}
		got, err := manifest.Load(bytes.NewReader(out.Bytes()))
		if err != nil || len(got) != 2 || !reflect.DeepEqual(got[1].Object, obj.Object) {
			r.Fatalf("%q reads back as %v, %v", out.String(), got, err)
		}
	})
}

func TestEveryNameGetsItsOwnFileInsideTheFolder(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "out")
	var objects []*unstructured.Unstructured
	long := strings.Repeat("a", 252)
	for _, namespace := range []string{"", "..", "_cluster", "a"} {
		for _, name := range []string{"..", "../../x", `..\x`, "/x", "a", "A", "%41", "system:a", long + "b", long + "c"} {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(secretKind)
			obj.SetNamespace(namespace)
			obj.SetName(name)
			objects = append(objects, obj)
		}
	}
	if err := WriteFiles(dir, objects); err != nil {
		t.Fatal(err)
	}
	files := map[string]bool{}
	err := filepath.Walk(parent, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			files[strings.ToLower(path)] = true
			if filepath.Dir(filepath.Dir(path)) != dir || (info.Mode().Perm() != 0o600 && os.PathSeparator == '/') {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
		}
		return err
	})
	if err != nil || len(files) != len(objects) {
		t.Errorf("%d files for %d objects, %v", len(files), len(objects), err)
	}

	linked := t.TempDir()
	if err := os.Symlink(t.TempDir(), filepath.Join(linked, "_cluster")); err != nil {
		t.Fatal(err)
	}
	if err := WriteFiles(linked, objects[:1]); err == nil {
		t.Error("wrote through a link that leaves the folder")
	}
}
