package apps_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// ownURL is the address of the repository under test. Nothing is ever fetched from it.
const ownURL = "https://git.invalid/team/fleet.git"

// repo is a repository's files by their paths. Its entry is the folder "cluster".
type repo map[string]string

func (r repo) fs() fs.FS {
	files := fstest.MapFS{}
	for name, text := range r {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return files
}

func (r repo) env() apps.Env {
	return apps.Env{Files: r.fs(), URLs: []string{ownURL}, Branches: []string{"main"}}
}

// object returns a document. Its name may be followed by more of the metadata, and fields are the entries of a flow map.
func object(apiVersion, kind, name, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", apiVersion, kind, name, fields)
}

func configMap(name, data string) string { return object("v1", "ConfigMap", name, "data: {"+data+"}") }
func secret(name, data string) string    { return object("v1", "Secret", name, "stringData: {"+data+"}") }

func deployment(name, image string) string {
	return object("apps/v1", "Deployment", name, fmt.Sprintf(`spec: {replicas: 1, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: %q}]}}}`, image))
}

const fromItself = "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}"

// kustomization is of the repository itself and of the folder of its name, unless the spec says otherwise.
func kustomization(name, spec string) string {
	if folder, _, _ := strings.Cut(name, ","); !strings.Contains(", "+spec, ", path:") {
		spec = "path: ./" + folder + ", " + spec
	}
	if !strings.Contains(spec, "sourceRef") {
		spec = fromItself + ", " + spec
	}
	return object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "spec: {interval: 10m, "+spec+"}")
}

// helmRelease is of the repository's folder "chart", unless the spec says otherwise.
func helmRelease(name, spec string) string {
	if !strings.Contains(spec, "chart: ") && !strings.Contains(spec, "chartRef") {
		spec = "chart: {spec: {chart: ./chart, " + fromItself + "}}, " + spec
	}
	return object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, "spec: {interval: 10m, "+spec+"}")
}

func source(kind, name, spec string) string {
	return object("source.toolkit.fluxcd.io/v1", kind, name, "spec: {interval: 1m, "+spec+"}")
}

// application deploys to the namespace "shop", unless the spec says otherwise.
func application(name, spec string) string {
	if !strings.Contains(spec, "destination") {
		spec = `destination: {server: "https://kubernetes.default.svc", namespace: shop}, ` + spec
	}
	return object("argoproj.io/v1alpha1", "Application", name, "spec: {"+spec+"}")
}

// folder is a source of an Application in the repository itself.
func folder(path, more string) string {
	return fmt.Sprintf("{repoURL: %q, targetRevision: HEAD, path: %q, %s}", ownURL, path, more)
}

// withChart adds a chart whose one ConfigMap shows its values and its release.
func (r repo) withChart() repo {
	r["chart/Chart.yaml"] = "{apiVersion: v2, name: shop, version: 1.0.0}"
	r["chart/values.yaml"] = "{colour: grey}"
	r["chart/templates/values.yaml"] = `
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {values: {{ toJson .Values | quote }}, namespace: {{ .Release.Namespace }}}
`
	return r
}

// outcome is a walk's expansions and errors, by the names of their sets.
type outcome struct {
	*testing.T
	order      []string
	expansions map[string]*apps.Expansion
	errs       map[string]error
}

func walk(t *testing.T, r repo, names ...string) *outcome {
	return walkFrom(t, apps.Entry("cluster", "ops", "root"), r.env(), names...)
}

func walkFrom(t *testing.T, entry *apps.Application, env apps.Env, names ...string) *outcome {
	o := &outcome{T: t, expansions: map[string]*apps.Expansion{}, errs: map[string]error{}}
	for e, err := range apps.Walk(t.Context(), entry, env, names...) {
		set := e.Application.Set
		o.order, o.expansions[set], o.errs[set] = append(o.order, set), e, err
	}
	return o
}

func (o *outcome) of(set string) *apps.Expansion {
	o.Helper()
	if o.expansions[set] == nil || o.errs[set] != nil {
		o.Fatalf("%s was not expanded: %v", set, o.errs)
	}
	return o.expansions[set]
}

func (o *outcome) fails(set string, parts ...string) {
	o.Helper()
	_ = o.failure(set, parts...)
}

func (o *outcome) failure(set string, parts ...string) error {
	o.Helper()
	err := o.errs[set]
	if err == nil {
		o.Fatalf("%s did not fail: %v", set, o.errs)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			o.Errorf("the error of %s lacks %q: %v", set, part, err)
		}
	}
	return err
}

// has checks an application's objects, written as NAMESPACE/NAME or NAME.
func (o *outcome) has(set string, want ...string) {
	o.Helper()
	var got []string
	for _, object := range o.of(set).Objects {
		got = append(got, strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/"))
	}
	slices.Sort(got)
	testkit.Equal(o, "the objects of "+set, strings.Join(got, " "), strings.Join(want, " "))
}

func (o *outcome) object(set, name string) manifest.Object {
	o.Helper()
	objects := o.of(set).Objects
	i := slices.IndexFunc(objects, func(object manifest.Object) bool { return object.GetName() == name })
	if i < 0 {
		o.Fatalf("%s has no object %s", set, name)
	}
	return objects[i]
}

// field checks a field of an object, by its keys and indexes with dots between, against YAML.
func (o *outcome) field(set, name, path, want string) {
	o.Helper()
	testkit.Equal(o, name+" "+path, at(o.object(set, name).Object, path), string(testkit.Must(yaml.YAMLToJSON([]byte(want)))))
}

// values checks what the chart of withChart was given.
func (o *outcome) values(set, release, want string) {
	o.Helper()
	data, _ := o.object(set, release).Object["data"].(map[string]any)
	testkit.Equal(o, "the values of "+set, fmt.Sprint(data["values"]), string(testkit.Must(yaml.YAMLToJSON([]byte(want)))))
}

func at(value any, path string) string {
	for key := range strings.SplitSeq(path, ".") {
		if list, isList := value.([]any); isList {
			value = list[key[0]-'0']
		} else {
			fields, _ := value.(map[string]any)
			value = fields[key]
		}
	}
	return string(testkit.Must(json.Marshal(value)))
}
