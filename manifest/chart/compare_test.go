package chart_test

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/chart"
)

// TestChartsRenderAsWithHelm takes each chart in testdata/charts, or in the folder THOLE_CHARTS,
// with its default values and with each file in its ci folder.
func TestChartsRenderAsWithHelm(t *testing.T) {
	t.Parallel()
	found := testkit.Must(filepath.Glob(filepath.Join(cmp.Or(os.Getenv("THOLE_CHARTS"), "testdata/charts"), "*", "Chart.yaml")))
	if len(found) == 0 {
		t.Fatal("there is no chart")
	}
	for _, file := range found {
		dir := filepath.Dir(file)
		for _, values := range append(testkit.Must(filepath.Glob(filepath.Join(dir, "ci", "*.y*ml"))), "") {
			t.Run(filepath.Base(dir)+"/"+filepath.Base(cmp.Or(values, "defaults")), func(t *testing.T) {
				t.Parallel()
				args := []string{"template", "demo", dir, "--include-crds", "--namespace", "shop", "--kube-version", "1.34.3", "--api-versions", "monitoring.coreos.com/v1"}
				var given chart.Values
				if values != "" {
					args, given.Files = append(args, "--values", values), []string{values}
				}
				result, err := load(t, chart.Source{Chart: dir}).Render(t.Context(), chart.Options{
					Release: "demo", Namespace: "shop", Values: testkit.Must(given.Merge(t.Context())),
					Cluster: chart.Cluster{KubeVersion: "1.34.3", APIVersions: []string{"monitoring.coreos.com/v1"}},
				})
				testkit.Check(t, err)
				for _, warning := range result.Warnings {
					t.Log("warning:", warning)
				}
				compareWithHelm(t, result, func() []byte { return testkit.Helm(t, args...) })
			})
		}
	}
}

// compareWithHelm compares every field, but for those in which two runs of Helm differ from each other.
func compareWithHelm(t *testing.T, result *chart.Result, helm func() []byte) {
	t.Helper()
	var objects []map[string]any
	for _, o := range result.Objects {
		objects = append(objects, o.Object)
	}
	ours, theirs := fieldsOf(objects), fieldsOf(parseAsKubectl(t, helm()))
	if len(theirs) == 0 {
		t.Fatal("Helm gives no object")
	}
	if maps.Equal(ours, theirs) {
		return
	}
	again := fieldsOf(parseAsKubectl(t, helm()))
	for _, field := range slices.Sorted(maps.Keys(theirs)) {
		if got, ok := ours[field]; !ok || got != theirs[field] && theirs[field] == again[field] {
			t.Errorf("%s: got %s, but Helm has %s", field, got, theirs[field])
		} else if got != theirs[field] {
			t.Log("random:", field)
		}
		delete(ours, field)
	}
	for field := range ours {
		t.Errorf("%s: Helm does not have it", field)
	}
}

// parseAsKubectl uses none of our own reader.
func parseAsKubectl(t *testing.T, text []byte) (objects []map[string]any) {
	t.Helper()
	for documents := kyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects
		}
		var object map[string]any
		testkit.Check(t, errors.Join(err, kjson.Unmarshal(testkit.Must(yaml.YAMLToJSON(document)), &object)))
		items, isList := object["items"].([]any)
		if !isList && object != nil {
			items = []any{object}
		}
		for _, item := range items {
			// The server sets it, so no reader of ours keeps it.
			unstructured.RemoveNestedField(item.(map[string]any), "metadata", "creationTimestamp")
			objects = append(objects, item.(map[string]any))
		}
	}
}

// fieldsOf spells out each value. An object goes by its kind and its rank by name among those of that kind, since its name may be random.
func fieldsOf(objects []map[string]any) map[string]string {
	fields, counts := map[string]string{}, map[string]int{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			fields[path] = "a map"
			for key, item := range value {
				walk(path+"."+key, item)
			}
		case []any:
			fields[path] = "a list"
			for i, item := range value {
				walk(fmt.Sprintf("%s[%d]", path, i), item)
			}
		default:
			fields[path] = fmt.Sprintf("%T %#v", value, value)
		}
	}
	slices.SortStableFunc(objects, func(a, b map[string]any) int {
		return cmp.Compare(nested.Text(a, "metadata", "name"), nested.Text(b, "metadata", "name"))
	})
	for _, object := range objects {
		// Helm prints hooks after all else.
		group := fmt.Sprint(object["kind"])
		if _, isHook, _ := unstructured.NestedString(object, "metadata", "annotations", "helm.sh/hook"); isHook {
			group += " hook"
		}
		counts[group]++
		walk(fmt.Sprintf("%s %d", group, counts[group]), object)
	}
	return fields
}
