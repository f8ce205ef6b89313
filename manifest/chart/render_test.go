package chart_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

func definition(plural, kind, group string) string {
	return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[3]s}
spec:
  group: %[3]s
  scope: Namespaced
  names: {plural: %[1]s, kind: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`, plural, kind, group)
}

func warningsOf(result *chart.Result) string {
	var all []string
	for _, warning := range result.Warnings {
		all = append(all, warning.String())
	}
	return strings.Join(all, "\n")
}

func TestReleaseNotesAndDefinitions(t *testing.T) {
	t.Parallel()
	app := files{
		"Chart.yaml":                    chartFile("app", "1.0.0", "dependencies: [{name: db, version: '*', alias: one}, {name: db, version: '*', alias: two}]"),
		"templates/release.yaml":        showing(`printf "%v" .Release`),
		"templates/gadgets.yaml":        definition("gadgets", "Gadget", "example.com"),
		"templates/NOTES.txt":           "Hello, {{ .Release.Name }}.",
		"charts/db/Chart.yaml":          chartFile("db", "1.0.0"),
		"charts/db/templates/NOTES.txt": "not: [shown",
		"charts/db/crds/widgets.yaml":   "# Widgets\n" + definition("widgets", "Widget", "example.com"),
	}
	result, err := app.render(t, chart.Options{Release: "shop", Namespace: "prod", Revision: 7, Upgrade: true})
	testkit.Check(t, err)
	testkit.Equal(t, "release", shown(result), "app=map[IsInstall:false IsUpgrade:true Name:shop Namespace:prod Revision:7 Service:Helm]")
	testkit.Equal(t, "notes", result.Notes, "Hello, shop.")
	testkit.Equal(t, "warnings", warningsOf(result), "")
	var got []string
	for _, o := range result.Objects {
		got = append(got, fmt.Sprint(o.Source, " ", result.InCRDs(o.GroupVersionKind().Group, o.GetKind(), o.GetName())))
	}
	testkit.Equal(t, "objects", strings.Join(got, ", "), "app/charts/db/crds/widgets.yaml:2 true, app/templates/release.yaml false, app/templates/gadgets.yaml false")

	result, err = app.render(t, chart.Options{SkipCRDs: true})
	testkit.Check(t, err)
	testkit.Equal(t, "objects without the crds folders", len(result.Objects), 2)
}

func TestWhatHelmAcceptsGivesAWarning(t *testing.T) {
	t.Parallel()
	const start = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\n"
	for _, c := range []struct{ template, path, want, warning string }{
		{start + "data:\n  key: one\n  {{ print \"key\" }}: two\n", "data/key", "two", `a.yaml: line 7 of its output: duplicate key "key"`},
		{start + "  labels:\n    version: {{ print \"1.10\" }}\n", "metadata/labels/version", "1.10", "a.yaml:6: ConfigMap: metadata.labels.version lacks its quotes"},
		{start + "  annotations: {scrape: yes}\n", "metadata/annotations/scrape", "yes", "a.yaml:5: ConfigMap: metadata.annotations.scrape lacks its quotes"},
		{start + "data: {mode: 0644}\n", "data/mode", "0644", "data.mode lacks its quotes"},
		{start + "data: {port: 80, port: 8080}\n", "data/port", "8080", "data.port lacks its quotes"},
		{start + "data: {on: x}\n", "data/true", "x", "the unquoted key on means true"},
		{start + "data: {key: !mine x}\n", "data/key", "x", "a YAML tag"},
		{start + "data: {key: one}\n---\n" + start + "data: {key: two}\n", "data/key", "two", "ConfigMap app is also in app/templates/a.yaml; this one is used"},
		{"# none\n---" + start + "data: {key: x}\n---\n{}", "data/key", "x", ""},
	} {
		result, err := files{"templates/a.yaml": c.template}.render(t, chart.Options{})
		if err != nil || len(result.Objects) != 1 {
			t.Errorf("%s: got %v, %v", c.template, result, err)
			continue
		}
		got, _, _ := unstructured.NestedString(result.Objects[0].Object, strings.Split(c.path, "/")...)
		testkit.Equal(t, c.path, got, c.want)
		if warnings := warningsOf(result); !strings.Contains(warnings, c.warning) || (c.warning != "") != strings.HasPrefix(warnings, "app/templates/a.yaml") {
			t.Errorf("%s: got the warnings %q, want %q", c.template, warnings, c.warning)
		}
	}
}

func TestBlocksEndAsWithHelm(t *testing.T) {
	t.Parallel()
	// Helm's command trims the end of all that it prints, so the last object is a plain one.
	app := files{"templates/z.yaml": showing("1")}
	for i, end := range []string{"|+\n    a", "|+\n    a\n", "|+\n    a\n\n\n", "|\n    a", "|\n    a  \n", "|+\n    a\n---\n", "|+\n    a\n\n---\n# more\n"} {
		app[fmt.Sprintf("templates/%d.yaml", i)] = fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: end-%d}\ndata:\n  key: %s", i, end)
	}
	printed := testkit.Helm(t, "template", app.onDisk(t))
	result, err := app.render(t, chart.Options{})
	testkit.Check(t, err)
	compareWithHelm(t, result, func() []byte { return printed })
	stored := testkit.Must(chart.ReadRendered(t.Context(), "release", string(printed), "default"))
	testkit.Equal(t, "as read from a release", shown(&chart.Result{Objects: stored}), shown(result))
}

func TestWhatHelmLogsIsAWarningWithoutValues(t *testing.T) {
	t.Parallel()
	result, err := files{
		"Chart.yaml":       chartFile("app", "1.0.0", "deprecated: true"),
		"values.yaml":      "db: {login: {password: " + password + "}}",
		"templates/a.yaml": showing(".Values.db.login"),
	}.render(t, chart.Options{Values: set(t, "db.login=none")})
	testkit.Check(t, err)
	testkit.Equal(t, "warnings", warningsOf(result), "app/Chart.yaml: the chart is deprecated\napp: cannot overwrite table with non table for app.db.login")
}

func TestFaultsNameTheirPlaceAndQuoteNoValue(t *testing.T) {
	t.Parallel()
	template := func(text string) files { return files{"templates/a.yaml": "# one\n" + text} }
	for _, c := range []struct {
		chart files
		want  string
	}{
		{template(`{{ required "db.host is required" .Values.db.host }}`), "app/templates/a.yaml:2: db.host is required"},
		{template(`{{ fail (printf "%s, %q or %s is weak" .Values.db.password .Values.db.password (b64enc .Values.db.password)) }}`),
			`app/templates/a.yaml:2: (the value of db.password), "(the value of db.password)" or (the value of db.password) is weak`},
		{template("{{ .Values.absent.key }}"), "app/templates/a.yaml:2: at <.Values.absent.key>: nil pointer"},
		{template("{{ range .Values.db.password }}{{ end }}"), "range can't iterate over (the value of db.password)"},
		{template(`{{ tpl (print "{{ if " .Values.db.password) . }}`), "app/templates/a.yaml:2: at <tpl"},
		{template(`{{ tpl (print "{{ .Values.no.key }}" .Values.db.password) . }}`), "in the text given to tpl"},
		{template("{{ if .Values.db }}\n"), "app/templates/a.yaml:3: unexpected EOF"},
		{template("{{ default “a” .Values.db }}"), "app/templates/a.yaml:2: unrecognized character in action: U+201C"},
		{template("{{ 5Gi }}"), `app/templates/a.yaml:2: bad number syntax: "5G"`},
		{template("{{ nosuch }}\n{{ 5Gi }}"), `app/templates/a.yaml:2: function "nosuch" not defined`},
		{template("{{ nosuch }}"), `app/templates/a.yaml:2: function "nosuch" not defined`},
		{template(`{{ include "absent" . }}`), `app/templates/a.yaml:2: at <include "absent" .>: no template "absent"`},
		{files{"templates/a.yaml": `{{ include "name" . }}`, "templates/_helpers.tpl": "\n\n" + `{{ define "name" }}{{ .Values.no.key }}{{ end }}`}, "app/templates/_helpers.tpl:3:"},
		{template("{{ print \"a: b\\nc: d\" }}\npassword: {{ .Values.db.password }}: x"), "app/templates/a.yaml:3: line 4 of its output: invalid YAML"},
		{template("---\n{{ .Values.db.password }}"), "app/templates/a.yaml: line 3 of its output: not a Kubernetes object"},
		{template("apiVersion: v1\nkind: Secret"), "app/templates/a.yaml: the Secret has no metadata.name"},
		{files{"charts/db/Chart.yaml": chartFile("db", "1.0.0"), "charts/db/templates/a.yaml": "{{ .Values.a.b }}"}, "app/charts/db/templates/a.yaml:1: "},
		{files{"charts/x/Chart.yaml": chartFile("x", "1.0.0"), "values.yaml": "x: " + password}, "app: the value x must be a map"},
		{files{"crds/a.yaml": "a: b\n c: d"}, "app/crds/a.yaml:2: invalid YAML"},
		{files{"values.yaml": "a: b\n c: d"}, "app/values.yaml:2: invalid YAML"},
		{files{"Chart.lock": "dependencies: 1"}, "app/Chart.lock: dependencies must be a list"},
		{files{"Chart.yaml": chartFile("app", "1.0.0", "kubeVersion: '>=1.40'")}, "app/Chart.yaml:4: the chart needs Kubernetes >=1.40, and this is v1.34.3"},
		{files{"Chart.yaml": chartFile("app", "1.0.0", "type: library")}, "app/Chart.yaml: a library chart cannot be installed"},
		{files{"Chart.yaml": chartFile("app", "one")}, `app/Chart.yaml: version "one" is invalid`},
		{files{"Chart.yaml": "name: app\n version: 1"}, "app/Chart.yaml:2: invalid YAML"},
		{files{"Chart.yaml": "{apiVersion: v9, name: app, version: 1.0.0}"}, `apiVersion "v9" is neither`},
		{files{"Chart.yaml": chartFile("app", "1.0.0", "dependencies:", "- {name: db, version: 1.0.0}")}, "app/Chart.yaml:5: dependency db: it is not in the charts folder"},
		{files{"charts/README.md": "text"}, "app/charts/README.md: not a chart"},
		{files{".helmignore": "**/x"}, "app/.helmignore: double-star"},
	} {
		_, err := c.chart.render(t, chart.Options{Values: set(t, "db.password="+password, "level=error,kind=pointer"), Cluster: chart.Cluster{KubeVersion: "1.34.3"}})
		wantError(t, err, c.want)
		if _, placed := errors.AsType[*manifest.Error](err); !placed || strings.Contains(err.Error(), "\n") {
			t.Errorf("not one line with a place: %v", err)
		}
	}
}

func TestTemplatesReachNothingOutside(t *testing.T) {
	t.Parallel()
	app := files{"inside.txt": "in", "../outside.txt": password}
	for _, function := range []string{"env", "expandenv"} {
		app["templates/a.yaml"] = showing(function + ` "HOME"`)
		_, err := app.render(t, chart.Options{})
		wantError(t, err, `function "`+function+`" not defined`)
	}
	app["templates/a.yaml"] = showing(`list (.Files.Get "inside.txt") (.Files.Get "../outside.txt") (getHostByName "localhost") | join ","`)
	result, err := app.render(t, chart.Options{})
	testkit.Check(t, err)
	testkit.Equal(t, "found", shown(result), "app=in,,")
}

func TestATemplateThatNeverEndsCannotHarmItsCaller(t *testing.T) {
	t.Parallel()
	_, err := files{"templates/a.yaml": `{{ $m := dict }}{{ $_ := set $m "self" $m }}{{ $m }}`}.render(t, chart.Options{})
	if !errors.Is(err, manifest.ErrLimit) {
		t.Errorf("a map that holds itself: %v", err)
	}

	ctx, stop := context.WithCancel(t.Context())
	begun := chart.Cluster{Lookup: func(context.Context, chart.Lookup) (map[string]any, error) { defer stop(); return nil, nil }}
	endless := files{"templates/a.yaml": `{{ $_ := lookup "v1" "Pod" "" "" }}{{ range 9000000000000000000 }}{{ end }}`}
	if _, err := load(t, endless.source()).Render(ctx, chart.Options{Cluster: begun}); !errors.Is(err, context.Canceled) {
		t.Errorf("a loop: %v", err)
	}
}

func TestATemplateMayPutAllThatItKnowsIntoItsValues(t *testing.T) {
	t.Parallel()
	result, err := files{"templates/a.yaml": `{{ $_ := set .Values "root" $ }}` + showing(".Values.root.Release.Name")}.render(t, chart.Options{})
	testkit.Check(t, err)
	testkit.Equal(t, "found", shown(result), "app=release-name")
}

func TestOneChartRendersManyTimesAtOnce(t *testing.T) {
	t.Parallel()
	c := load(t, files{"values.yaml": "map: {}", "templates/a.yaml": showing(`set .Values.map .Release.Name 1 | keys | sortAlpha`)}.source())
	values := set(t, "map.given=1")
	var renders sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		renders.Go(func() {
			testkit.Equal(t, "keys", shown(testkit.Must(c.Render(pooled, chart.Options{Release: name, Values: values}))), "app=["+name+" given]")
		})
	}
	renders.Wait()
}

func TestObjectsFromDecryptedValuesCanBeMasked(t *testing.T) {
	t.Parallel()
	app := files{"templates/a.yaml": showing(`print "db://" .Values.password`), "templates/NOTES.txt": "Log in with {{ .Values.password }}."}
	result, err := app.render(t, chart.Options{Values: set(t, "password="+password), Decrypted: []string{password}})
	testkit.Check(t, err)
	testkit.Equal(t, "the object", shown(result), "app=db://"+password)
	testkit.Equal(t, "the notes have it", strings.Contains(result.Notes, password) || !strings.HasPrefix(result.Notes, "Log in with"), false)
	testkit.Equal(t, "the masked object has it", strings.Contains(fmt.Sprint(result.Objects[0].Masked().Object), password), false)
}

func TestTheInputDigestChangesWithTheInputAlone(t *testing.T) {
	t.Parallel()
	app := files{"templates/a.yaml": showing("1"), "charts/db/Chart.yaml": chartFile("db", "1.0.0")}
	c := load(t, app.source())
	digest := func(c *chart.Chart, opts chart.Options) string { return testkit.Must(c.InputDigest(opts)) }
	first := digest(c, chart.Options{})
	for what, same := range map[string]string{
		"from disk":        digest(load(t, chart.Source{Chart: app.onDisk(t)}), chart.Options{Values: map[string]any{}}),
		"from its archive": digest(testkit.Must(chart.FromArchive("app.tgz", testkit.Must(c.Archive()))), chart.Options{}),
		"as an upgrade":    digest(c, chart.Options{Revision: 2, Upgrade: true, Cluster: chart.Cluster{KubeVersion: "1.30"}}),
	} {
		testkit.Equal(t, what, same, first)
	}
	app["charts/db/values.yaml"] = "a: 1"
	seen := map[string]bool{first: true}
	for i, other := range []string{
		digest(load(t, app.source()), chart.Options{}),
		digest(testkit.Must(c.WithFile("values.yaml", []byte("a: 1"))), chart.Options{}),
		digest(c, chart.Options{Values: map[string]any{"a": int64(1000000)}}),
		digest(c, chart.Options{Values: map[string]any{"a": float64(1000000)}}),
		digest(c, chart.Options{Release: "other"}),
		digest(c, chart.Options{Namespace: "other"}),
		digest(c, chart.Options{SkipCRDs: true}),
		digest(c, chart.Options{SkipSchema: true}),
	} {
		testkit.Equal(t, fmt.Sprint("change ", i, " has a known digest"), seen[other], false)
		seen[other] = true
	}
}

func TestHooksGoByTheAnnotationsOfTheDocument(t *testing.T) {
	t.Parallel()
	result, err := files{"templates/a.yaml": `kind: List
apiVersion: v1
metadata: {annotations: {helm.sh/hook: pre-delete, helm.sh/hook-weight: "2", note: of the list}}
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: b, annotations: {helm.sh/hook: test, own: kept}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: for-no-event, annotations: {helm.sh/hook: null}}}
`}.render(t, chart.Options{})
	testkit.Check(t, err)
	var got []string
	for _, o := range result.Objects {
		got = append(got, fmt.Sprint(o.GetName(), " ", o.GetAnnotations()))
	}
	testkit.Equal(t, "objects", strings.Join(got, ", "), "a map[helm.sh/hook:pre-delete helm.sh/hook-weight:2], b map[helm.sh/hook:pre-delete helm.sh/hook-weight:2 own:kept]")
}
