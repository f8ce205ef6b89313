package manifest_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/manifest"
)

// enterFolder makes and enters a folder. A text of the form "-> target" is a link.
func enterFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		err := os.MkdirAll(filepath.Dir(name), 0o700)
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			err = errors.Join(err, os.Symlink(target, name))
		} else {
			err = errors.Join(err, os.WriteFile(name, []byte(text), 0o600))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestFolderWithOtherFiles(t *testing.T) {
	enterFolder(t, map[string]string{
		"app/a.YAML": configMap("a"), "app/b.yml": configMap("b"), "app/c-values.yaml": configMap("c"),
		"app/d.json":    `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "d"}}`,
		"app/README.md": "# Shop", "app/empty.yaml": "", "app/docs/notes.txt": "x", "app/gone.md": "-> absent",
		"app/values.yaml": "kind: Deployment\nreplicas: 2\n", "app/Chart.yaml": "apiVersion: v2\nname: shop\n",
		"app/.git/x.yaml": "{", "app/.github/ci.yml": "on: push", "app/.sops.yaml": "rules: []",
	})
	var skipped []string
	loader := manifest.Loader{Subfolders: manifest.RefuseSubfolders, Skipped: func(path, _ string) { skipped = append(skipped, filepath.Base(path)) }}
	objects, err := loader.Load(t.Context(), "app/")
	if got, want := places(objects), "a@app/a.YAML:1 b@app/b.yml:1 c@app/c-values.yaml:1 d@app/d.json:1"; err != nil || got != want {
		t.Errorf("got %s, error %v", got, err)
	}
	if want := []string{".github", ".sops.yaml", "empty.yaml", "Chart.yaml", "values.yaml"}; !slices.Equal(skipped, want) {
		t.Errorf("reported as skipped: %v, want %v", skipped, want)
	}
}

func TestFolders(t *testing.T) {
	nested := map[string]string{"d/a.yaml": configMap("a"), "d/sub/b.yaml": configMap("b")}
	for _, c := range []struct {
		name       string
		files      map[string]string
		subfolders manifest.Subfolders
		path       string
		want       string
		err        error
	}{
		{name: "subfolders are read", files: nested, want: "a@d/a.yaml:1 b@d/sub/b.yaml:1"},
		{name: "subfolders are skipped", files: nested, subfolders: manifest.SkipSubfolders, want: "a@d/a.yaml:1"},
		{name: "subfolders are refused", files: nested, subfolders: manifest.RefuseSubfolders, err: manifest.ErrSubfolders, want: "b.yaml"},
		{name: "missing path", path: "absent", err: fs.ErrNotExist, want: "absent: no such file"},
		{name: "kustomization", files: map[string]string{"d/kustomization.yaml": "resources: []", "d/a/b.yaml": "{"}, subfolders: manifest.RefuseSubfolders, err: manifest.ErrKustomization},
		{name: "kustomization by name", files: map[string]string{"Kustomization": "resources: []"}, path: "Kustomization", err: manifest.ErrKustomization},
		{name: "kustomization below", files: map[string]string{"d/a/kustomization.yml": ""}, err: manifest.ErrKustomization},
		{
			name:  "links are followed and loops end",
			files: map[string]string{"d/a.yaml": configMap("a"), "d/again.yaml": "-> a.yaml", "d/loop": "-> .", "d/out": "-> ../e", "e/b.yaml": configMap("b"), "e/back": "-> ../d"},
			want:  "a@d/a.yaml:1 b@d/out/b.yaml:1",
		},
		{
			name:  "a ConfigMap volume",
			files: map[string]string{"d/..2026/a.yaml": configMap("a"), "d/..data": "-> ..2026", "d/a.yaml": "-> ..data/a.yaml"},
			want:  "a@d/a.yaml:1",
		},
		{name: "broken link", files: map[string]string{"d/a.yaml": "-> absent"}, err: fs.ErrNotExist, want: "a.yaml"},
		{name: "broken link to a folder", files: map[string]string{"d/base": "-> absent"}, err: fs.ErrNotExist, want: "base"},
	} {
		t.Run(c.name, func(t *testing.T) {
			enterFolder(t, c.files)
			if c.path == "" {
				c.path = "d"
			}
			objects, err := manifest.Loader{Subfolders: c.subfolders}.Load(t.Context(), c.path)
			if !errors.Is(err, c.err) || err == nil && places(objects) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %q, error %v; want %q, error %v", places(objects), err, c.want, c.err)
			}
		})
	}
}

func TestBrokenManifestsInAFolderAreNotTakenForOtherFiles(t *testing.T) {
	for name, text := range map[string]string{
		"web.yaml":    "replicas: 2\n",
		"values.yaml": "apiVersion: v1\nmetadata: {name: a}\n",
		"a.json":      "{apiVersion: v1, kind: Pod, metadata: {name: a}}",
	} {
		if objects, err := manifest.Load(fstest.MapFS{name: {Data: []byte(text)}}); err == nil {
			t.Errorf("%s gave %d objects and no error", name, len(objects))
		}
	}
}

func TestFileSystems(t *testing.T) {
	files := fstest.MapFS{"a/a.yaml": {Data: []byte(configMap("a"))}, "b/b.yaml": {Data: []byte(configMap("b"))}}
	if got := places(mustLoad(t, files, manifest.FSPath{FS: files, Path: "b"})); got != "a@a/a.yaml:1 b@b/b.yaml:1 b@b/b.yaml:1" {
		t.Errorf("got %s", got)
	}
	files["a/loop"] = &fstest.MapFile{Data: []byte("../a"), Mode: fs.ModeSymlink}
	if got := places(mustLoad(t, files)); got != "a@a/a.yaml:1 b@b/b.yaml:1" {
		t.Errorf("got %s from a loop", got)
	}
	withoutLinks := struct{ fs.FS }{files}
	if _, err := manifest.Load(withoutLinks); !errors.Is(err, manifest.ErrLimit) {
		t.Errorf("got %v from a loop that cannot be seen", err)
	}
}
