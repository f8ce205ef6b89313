package chart_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest/chart"
)

// files are a chart's, by their paths.
type files map[string]string

func chartFile(name, version string, more ...string) string {
	return "apiVersion: v2\nname: " + name + "\nversion: " + version + "\n" + strings.Join(more, "\n") + "\n"
}

// showing is a template of a ConfigMap whose key has the value of a pipeline.
func showing(pipeline string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Chart.Name }}\ndata:\n  key: {{ " + pipeline + " | quote }}\n"
}

// inFolder returns the files as the folder "app" of a file system, with a Chart.yaml if they have none.
func (f files) inFolder() fstest.MapFS {
	fsys := fstest.MapFS{"app/Chart.yaml": {Data: []byte(chartFile("app", "1.0.0"))}}
	for name, text := range f {
		fsys[filepath.ToSlash(filepath.Join("app", name))] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func (f files) source() chart.Source { return chart.Source{Chart: "app", FS: f.inFolder()} }

// onDisk returns the path of the chart's folder.
func (f files) onDisk(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, f.inFolder()))
	return filepath.Join(dir, "app")
}

func (f files) render(t *testing.T, opts chart.Options) (*chart.Result, error) {
	t.Helper()
	c, err := chart.Loader{Offline: true, Isolated: true}.Load(t.Context(), f.source())
	if err != nil {
		return nil, err
	}
	return c.Render(pooled, opts)
}

func load(t *testing.T, source chart.Source) *chart.Chart {
	t.Helper()
	c, err := chart.Loader{Offline: true, Isolated: true}.Load(t.Context(), source)
	testkit.Check(t, err)
	return c
}

// shown returns the keys of the ConfigMaps that [showing] gives, as NAME=VALUE.
func shown(result *chart.Result) string {
	var all []string
	for _, o := range result.Objects {
		if value, ok, _ := unstructured.NestedString(o.Object, "data", "key"); ok {
			all = append(all, o.GetName()+"="+value)
		}
	}
	return strings.Join(all, " ")
}

func set(t *testing.T, settings ...string) map[string]any {
	t.Helper()
	values, err := chart.Values{Set: settings}.Merge(t.Context())
	testkit.Check(t, err)
	return values
}

// password must be in no message.
const password = "hunter2-Zq7"

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, but want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
	if strings.Contains(err.Error(), password) {
		t.Errorf("the error has the password: %v", err)
	}
}
