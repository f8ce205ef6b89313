package manifest_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func named(name, text string) manifest.Stream {
	return manifest.Stream{Name: name, Reader: strings.NewReader(text)}
}

func mustLoad(t *testing.T, inputs ...any) []manifest.Object {
	t.Helper()
	objects, err := manifest.Load(inputs...)
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func contents(objects []manifest.Object) []map[string]any {
	var all []map[string]any
	for _, o := range objects {
		all = append(all, o.Object)
	}
	return all
}

func places(objects []manifest.Object) string {
	var all []string
	for _, o := range objects {
		all = append(all, o.GetName()+"@"+filepath.ToSlash(o.Source.String()))
	}
	return strings.Join(all, " ")
}

func wide(text string, order binary.AppendByteOrder, width int) string {
	var out []byte
	if width == 4 {
		for _, r := range text {
			out = order.AppendUint32(out, uint32(r))
		}
		return string(out)
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	first := configMap("a") + "data:\n  greeting: héllo 世界 🚢\n  script: |\n    one\n    two\n"
	second := configMap("b")
	clean := first + "---\n" + second
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	firstJSON := `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"},
	"data": {"greeting": "h\u00e9llo 世界 \ud83d\udea2", "script": "one\ntwo\n"}}`
	secondJSON := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"b"}}`
	want := []map[string]any{
		{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "a"},
			"data": map[string]any{"greeting": "héllo 世界 🚢", "script": "one\ntwo\n"},
		},
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "b"}},
	}
	for name, text := range map[string]string{
		"clean":                  clean,
		"byte-order mark":        "\ufeff" + clean,
		"marks of joined files":  "\ufeff" + first + "\ufeff---\n\ufeff" + second,
		"CRLF":                   crlf,
		"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
		"PowerShell's UTF-16":    wide("\ufeff"+crlf, binary.LittleEndian, 2),
		"big-endian UTF-16":      wide("\ufeff"+clean, binary.BigEndian, 2),
		"no last line break":     strings.TrimSuffix(clean, "\n"),
		"Ctrl-Z":                 clean + "\x1a",
		"comments on markers":    "--- # one\n" + first + "---# two\n" + second,
		"document ends":          first + "...\n" + second + "...\n",
		"directive":              "%YAML 1.2\n---\n" + clean,
		"empty documents":        "---\n---\n# nothing\n---\n" + first + "---\n\t\n---\nnull\n--- \n" + second + "---",
		"content on a marker":    first + "--- {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n",
		"all indented":           first + "---\n  " + strings.ReplaceAll(second, "\n", "\n  "),
		"concatenated JSON":      firstJSON + secondJSON,
		"JSON lines":             firstJSON + "\n" + secondJSON + "\n",
		"JSON array":             "[" + firstJSON + ",\n" + secondJSON + "]",
		"JSON between markers":   firstJSON + "\n---\n" + second,
		"JSON in UTF-16":         wide("\ufeff["+firstJSON+",\r\n"+secondJSON+"]", binary.LittleEndian, 2),
		"List":                   `{"apiVersion": "v1", "kind": "List", "items": [` + firstJSON + "," + secondJSON + "]}",
		"typed list":             first + "---\napiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: b}\n",
		"empty and nested lists": first + "---\nkind: List\nitems:\n- {kind: List, items: null}\n- {kind: List, items: [" + secondJSON + "]}\n",
		"anchors and merge keys": "kind: List\nitems:\n- <<: &type {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n" +
			"  metadata: {name: a}\n  data: {greeting: héllo 世界 🚢, script: \"one\\ntwo\\n\"}\n- *type\n",
		"output of kubectl get": first + "---\n" + second + "  uid: 6f1c\n  resourceVersion: \"7\"\n  generation: 2\n" +
			"  creationTimestamp: \"2026-01-01T00:00:00Z\"\n  managedFields: [{manager: kubectl}]\n" +
			"  annotations:\n    kubectl.kubernetes.io/last-applied-configuration: '{}'\nstatus: {phase: Active}\n",
	} {
		t.Run(name, func(t *testing.T) {
			if got := contents(mustLoad(t, []byte(text))); !reflect.DeepEqual(got, want) {
				t.Errorf("got %#v\nwant %#v", got, want)
			}
		})
	}
}

func TestDoubtIsRefusedWithPlaceAndCause(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n"
	const pod = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\nspec:\n  containers:\n  - name: c\n"
	cm := configMap("a")
	for _, c := range []struct {
		name, text string
		line       int
		cause      string
	}{
		{"duplicate key", cm + "data:\n  k: a\n  k: b\n", 7, `duplicate key "k"`},
		{"duplicate JSON key", "{\"kind\": \"A\",\n\"x\": 1,\n\"x\": 2}", 3, `duplicate key "x"`},
		{"missing marker", cm + configMap("b"), 7, "--- missing"},
		{"tab", cm + "data:\n\tk: a\n", 6, "tab"},
		{"tab after a value", cm + "data:\n  j: a\n\tk: a\n", 7, "tab"},
		{"no-break spaces", cm + "data:\n\u00a0\u00a0k: a\n", 6, "invisible"},
		{"no-break space after a key", "apiVersion:\u00a0v1\nkind: Pod\n", 1, "no-break space"},
		{"Markdown fence", "```yaml\n" + cm + "```\n", 1, "Markdown fence"},
		{"comment before JSON", "// web\n{\n\"kind\": \"A\"}", 1, "no comments"},
		{"indentation", cm + "data:\n    i: a\n    j: b\n  k: c\nimmutable: true\n", 8, "indentation"},
		{"colon in text", cm + "data:\n  k: a: b\n", 6, "quote text"},
		{"open quote", cm + "data:\n  k: \"a\n  l: b\n  m: c\n", 6, "never closed"},
		{"merge conflict", cm + "<<<<<<< HEAD\ndata: {}\n=======\n", 5, "merge conflict"},
		{"template as a value", cm + "data:\n  k: {{ .Values.k }}\n", 6, "unrendered template"},
		{"template before text", cm + "data:\n  k: {{ .Values.k }}-x\n", 6, "unrendered template"},
		{"template on its own line", "{{- if .Values.on }}\n" + cm + "{{- end }}\n", 1, "unrendered template"},
		{"template within a map", cm + "  labels:\n    a: b\n    {{- include \"labels\" . | nindent 4 }}\ndata: {}\n", 7, "unrendered template"},
		{"template in a name", configMap("web-{{ .Release.Name }}"), 4, "unrendered template"},
		{"number in data", cm + "data:\n  port: 8080\n", 6, "data.port must be text, but is read as a number"},
		{"boolean label", cm + "  labels:\n    a.b/c: no\n", 6, `metadata.labels["a.b/c"] must be text, but is read as a boolean`},
		{"number as name", configMap("123"), 4, "metadata.name must be text"},
		{"number in a custom kind's label", "apiVersion: a.invalid/v1\nkind: W\nmetadata:\n  name: w\n  labels: {v: 1.10}\n", 5, "metadata.labels.v must be text"},
		{"number in env", pod + "    env:\n    - name: A\n      value: 1\n", 10, "spec.containers[0].env[0].value must be text"},
		{"number in a Secret", secret + "  pin: 90817263\n", 6, "stringData.pin must be text"},
		{"password like an alias", secret + "  pin: *90817263\n", 6, "starts with *"},
		{"password like a tag", secret + "  pin: !90817263\n", 6, "starts with !"},
		{"password like an anchor", secret + "  pin: &90817263\n", 6, "starts with &"},
		{"password in the place of a key", secret + "  {pin:90817263}\n", 6, "a key of the Secret"},
		{"password as a duplicate key", secret + "  pin=90817263: a\n  pin=90817263: b\n", 7, "duplicate key"},
		{"boolean key", cm + "data:\n  on: a\n", 6, `write "on"`},
		{"infinity", cm + "x: .inf\n", 5, "infinity"},
		{"merge key last", cm + "x: &x {a: 1}\nz:\n  a: 2\n  <<: *x\n", 8, "put << first"},
		{"alias inside its anchor", cm + "x: &x\n  a: *x\n", 6, "its own anchor"},
		{"Latin-1", cm + "data:\n  k: caf\xe9\n", 6, "not UTF-8"},
		{"half a UTF-16 file", wide("\ufeff"+cm, binary.LittleEndian, 2) + "x", 5, "not UTF-16"},
		{"UTF-16 without a mark", wide(cm, binary.LittleEndian, 2), 1, "UTF-16 without a byte-order mark"},
		{"UTF-32", wide("\ufeff"+cm, binary.LittleEndian, 4), 1, "UTF-32"},
		{"big-endian UTF-32", wide("\ufeff"+cm, binary.BigEndian, 4), 1, "UTF-32"},
		{"control character", cm + "data:\n  k: \x1b[0m\n", 6, "control characters"},
		{"no kind", cm + "---\napiVersion: v1\nKind: Pod\n", 6, `no kind ("Kind" must be spelt "kind")`},
		{"no apiVersion", "kind: Pod\n", 1, "no apiVersion"},
		{"no name", "apiVersion: v1\nkind: Pod\nmetadata: {}\n", 3, "no metadata.name"},
		{"not an object", cm + "---\nError: chart not found\n", 6, "not a Kubernetes object"},
		{"stray text", cm + "---\nhello\n", 6, "found text"},
		{"stray item", "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- 7\n", 4, "found a number"},
		{"list without items", "apiVersion: v1\nkind: List\nitms: []\n", 1, "has no items"},
		{"text after a flow map", "{apiVersion: v1, kind: Pod, metadata: {name: a}}\n{apiVersion: v1, kind: Pod, metadata: {name: b}}\n", 2, "invalid YAML"},
		{"cut-off JSON", "{\"kind\": \"A\",\n\"x\": [1,", 2, "ends before"},
		{"JSON comment", "{\"kind\": \"A\",\n\"x\": 1 // one\n}", 2, "no comments"},
		{"JSON without a comma", "{\"kind\": \"A\",\n\"x\": \"1\"\n\"y\": 2}", 3, "invalid JSON"},
		{"kustomization", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", 1, "kustomization"},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The document before shows that lines count from the start of the file.
			before, line := "", c.line
			if !strings.Contains(c.text, "\x00") {
				before, line = configMap("before")+"---\n", line+5
			}
			objects, err := manifest.Load(named("in.yaml", before+c.text))
			fault, ok := errors.AsType[*manifest.Error](err)
			if !ok || objects != nil {
				t.Fatalf("got %d objects and error %v", len(objects), err)
			}
			if fault.Source != (manifest.Source{File: "in.yaml", Line: line}) || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("got %q, want line %d and %q", err, line, c.cause)
			}
			if strings.Contains(err.Error(), "90817263") {
				t.Errorf("a Secret's value is in %q", err)
			}
		})
	}
}

func TestWhatIsNotInDoubtIsKept(t *testing.T) {
	objects := mustLoad(t, []byte(`apiVersion: v1
kind: Pod
metadata:
  name: p
  annotations:
    summary: Disk of {{ $labels.node }} is full
    9000: shop/web:80
    day: 2026-01-02
spec:
  containers:
  - resources: {limits: {cpu: 1}}
    readinessProbe: {tcpSocket: {port: 80}}
  volumes:
  - secret: {defaultMode: 0644, optional: yes}
---
apiVersion: a.invalid/v1
kind: AllowList
metadata: {name: l}
status: {note: mine}
`))
	wantAnnotations := map[string]string{"summary": "Disk of {{ $labels.node }} is full", "9000": "shop/web:80", "day": "2026-01-02"}
	if got := objects[0].GetAnnotations(); !reflect.DeepEqual(got, wantAnnotations) {
		t.Errorf("annotations are %v", got)
	}
	volumes, _, _ := unstructured.NestedSlice(objects[0].Object, "spec", "volumes")
	if want := []any{map[string]any{"secret": map[string]any{"defaultMode": int64(420), "optional": true}}}; !reflect.DeepEqual(volumes, want) {
		t.Errorf("volumes are %#v", volumes)
	}
	if len(objects) != 2 || objects[1].Object["status"] == nil {
		t.Errorf("got %v", contents(objects))
	}
}

func TestAliasesAreCopies(t *testing.T) {
	o := mustLoad(t, []byte(configMap("a")+"  labels: &l {k: v}\ndata: *l\n"))[0]
	if err := unstructured.SetNestedField(o.Object, "changed", "data", "k"); err != nil || o.GetLabels()["k"] != "v" {
		t.Errorf("labels are %v, error %v", o.GetLabels(), err)
	}
}

func TestSourcesAndFieldLines(t *testing.T) {
	objects := mustLoad(t, named("a.yaml", "# head\n"+configMap("a")+`---

kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: b}
  spec:
    containers:
    - &base
      name: c
    - <<: *base
      image: x
`), named("b.json", "[\n{\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\"metadata\": {\n\"name\": \"c\"}}]"))
	if got, want := places(objects), "a@a.yaml:2 b@a.yaml:10 c@b.json:2"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
	for _, c := range []struct {
		object int
		path   string
		line   int
	}{
		{0, "metadata name", 5}, {0, "metadata absent", 4}, {0, "absent", 2},
		{1, "spec containers 1 image", 18}, {1, "spec containers 1 name", 16}, {1, "spec containers 9", 14},
		{2, "metadata name", 4},
	} {
		if got := objects[c.object].Locate(strings.Fields(c.path)...); got.Line != c.line {
			t.Errorf("%s: got %s, want line %d", c.path, got, c.line)
		}
	}
}

func TestSelector(t *testing.T) {
	text := []byte(configMap("a") + "  labels: {team: x}\n---\n" + configMap("b"))
	objects, err := manifest.Loader{Selector: labels.SelectorFromSet(labels.Set{"team": "x"})}.Load(t.Context(), text)
	if err != nil || places(objects) != "a@<bytes>:1" {
		t.Errorf("got %s, error %v", places(objects), err)
	}
	if objects, err = (manifest.Loader{Selector: labels.Nothing()}).Load(t.Context(), text); err != nil || len(objects) != 0 {
		t.Errorf("got %s, error %v", places(objects), err)
	}
}

func TestStdin(t *testing.T) {
	loader := manifest.Loader{Stdin: strings.NewReader(configMap("a"))}
	if objects, err := loader.Load(t.Context(), "-"); err != nil || places(objects) != "a@<stdin>:1" {
		t.Errorf("got %s, error %v", places(objects), err)
	}
	if _, err := loader.Load(t.Context(), "-", "-"); err == nil {
		t.Error("standard input was read twice")
	}
	silent, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = writer.Write([]byte("#"))
		cancel()
	}()
	if _, err := (manifest.Loader{Stdin: silent}).Load(ctx, "-"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a blocked reader", err)
	}
}

func TestURLs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/a.yaml":
			if _, password, _ := r.BasicAuth(); password == "hunter2" && r.URL.RawQuery == "token=hunter2" {
				fmt.Fprint(w, configMap("a"))
			}
		case "/page":
			fmt.Fprint(w, "\n<!DOCTYPE html><html></html>")
		case "/cut", "/cut-late":
			w.Header().Set("Content-Length", "10000")
			fmt.Fprint(w, configMap("a"), strings.Repeat("#", 1000*strings.Count(r.URL.Path, "late")))
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	address := func(path string) string {
		return strings.Replace(server.URL, "//", "//me:hunter2@", 1) + path + "?token=hunter2"
	}
	if got, want := places(mustLoad(t, address("/a.yaml"))), "a@"+server.URL+"/a.yaml:1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for path, cause := range map[string]string{"/page": "web page", "/cut": "unexpected EOF", "/cut-late": "unexpected EOF", "/absent": "404"} {
		_, err := manifest.Load(address(path))
		if err == nil || !strings.Contains(err.Error(), server.URL+path) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", path, err, cause)
		}
	}
}

func TestCorpusReadsAsInKubectl(t *testing.T) {
	root := testkit.Corpus(t)
	for folder, count := range map[string]int{"kube-prometheus-0.18": 131, "ingress-nginx": 19, "online-boutique": 35, "gateway-api": 16} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			var want []map[string]any
			err := filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
				if err == nil && filepath.Ext(path) == ".yaml" {
					want = append(want, readAsKubectl(t, path)...)
				}
				return err
			})
			got := mustLoad(t, filepath.Join(root, folder))
			if err != nil || len(got) != count || len(want) != count {
				t.Fatalf("got %d objects, kubectl %d, want %d; error %v", len(got), len(want), count, err)
			}
			for i, o := range got {
				unstructured.RemoveNestedField(want[i], "metadata", "creationTimestamp")
				if !reflect.DeepEqual(o.Object, want[i]) {
					t.Errorf("%s differs", o.Source)
				}
			}
		})
	}
}

func readAsKubectl(t *testing.T, path string) []map[string]any {
	raw, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var all []map[string]any
	for decoder := yaml.NewYAMLOrJSONDecoder(bufio.NewReader(bytes.NewReader(raw)), 4096); ; {
		var doc runtime.RawExtension
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		if len(doc.Raw) == 0 {
			continue
		}
		switch object, _, err := unstructured.UnstructuredJSONScheme.Decode(doc.Raw, nil, nil); object := object.(type) {
		case *unstructured.Unstructured:
			all = append(all, object.Object)
		case *unstructured.UnstructuredList:
			for _, item := range object.Items {
				all = append(all, item.Object)
			}
		default:
			t.Fatal(err)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte(configMap("a") + "data: {k: 1}\n---\nkind: PodList\napiVersion: v1\nitems:\n- metadata: &m {name: b}\n- [{metadata: *m}]\n"))
	f.Add([]byte(`[{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "uid": "u"}}] {"kind": "List", "items": null}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		objects, err := manifest.Load(text)
		if _, placed := errors.AsType[*manifest.Error](err); err != nil && (!placed || objects != nil) {
			t.Fatalf("got %d objects and error %v", len(objects), err)
		}
		for _, o := range objects {
			if _, err := o.DeepCopy().MarshalJSON(); err != nil || o.GetKind() == "" || o.Locate("metadata", "name").Line < 1 {
				t.Fatalf("unsound object %v at %s: %v", o.Object, o.Source, err)
			}
		}
	})
}

func TestValuesReachTheCallerAsWritten(t *testing.T) {
	const head = "apiVersion: a.invalid/v1\nkind: W\nmetadata: {name: w}\nspec:\n"
	for text, want := range map[string]map[string]any{
		"  k: 1\n  l: a\n  k: 1\n":                                {"k": int64(1), "l": "a"},
		"  k: {a: b, c: d}\n  k:\n    c: d\n    a: 'b'\n":         {"k": map[string]any{"a": "b", "c": "d"}},
		"  none:\n  map: {}\n  list: []\n":                        {"none": nil, "map": map[string]any{}, "list": []any{}},
		"  k: a\u0085b\n  l: \"a \u0085 b\u007f\"\n":              {"k": "a\u0085b", "l": "a \u0085 b\u007f"},
		"  k\u0092: |\n    a\u0085b\u0092\n  l: '\uffff\u0080'\n": {"k\u0092": "a\u0085b\u0092\n", "l": "\uffff\u0080"},
	} {
		if got := mustLoad(t, []byte(head+text))[0].Object["spec"]; !reflect.DeepEqual(got, want) {
			t.Errorf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

func TestObjectsRememberEmptyInputs(t *testing.T) {
	for text, empty := range map[string]bool{
		"": true, " \r\n": true, "\ufeff": true, "---\n---\n": true, "null\n": true,
		"# nothing today\n": false, "---\n# Source: a.yaml\n": false, "[]": false, "{kind: List, items: []}": false,
	} {
		objects := mustLoad(t, []byte(configMap("a")), named("generated", text))
		again := mustLoad(t, []byte(configMap("b")), objects)[:1]
		for _, got := range [][]string{manifest.EmptyInputs(objects), manifest.EmptyInputs(again)} {
			if reflect.DeepEqual(got, []string{"generated"}) != empty {
				t.Errorf("%q: the empty inputs are %q", text, got)
			}
		}
	}
	folder := t.TempDir()
	if got := manifest.EmptyInputs(mustLoad(t, folder, []byte(configMap("a")))); !reflect.DeepEqual(got, []string{folder}) {
		t.Errorf("with an empty folder, the empty inputs are %q", got)
	}
}
