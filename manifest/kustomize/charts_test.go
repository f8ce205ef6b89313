package kustomize_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// withChart adds the chart "web" to the folder "base".
func withChart(texts map[string]string) fstest.MapFS {
	all := map[string]string{
		"base/charts/web/Chart.yaml":    "{apiVersion: v2, name: web, version: 1.0.0}",
		"base/charts/web/values.yaml":   "{a: chart, b: chart, list: [1, 2]}",
		"base/charts/web/crds/crd.yaml": "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}}",
		"base/charts/web/templates/settings.yaml": configMap("{{ .Release.Name }}") + "data:\n  values: {{ toJson .Values | quote }}\n" +
			`  seen: {{ .Release.Namespace }} {{ .Capabilities.APIVersions.Has "example.com/v1" }} {{ eq .Capabilities.KubeVersion.Minor "29" }}` + "\n",
		"base/charts/web/templates/hooks.yaml": configMap("{{ .Release.Name }}-hook") + "  annotations: {helm.sh/hook: pre-install}\n---\n" +
			configMap("{{ .Release.Name }}-test") + "  annotations: {helm.sh/hook: test}\n",
		"base/file.yaml": "{a: file, c: file, list: null}",
		"base/more.yaml": "{c: more}",
	}
	maps.Copy(all, texts)
	return files(all)
}

func TestChartsGiveWhatKubectlGivesWithHelm(t *testing.T) {
	t.Parallel()
	// This kubectl refuses a helm that does not call itself version 3.
	helm := filepath.Join(t.TempDir(), "helm")
	script := fmt.Sprintf("#!/bin/sh\n[ $1 = version ] && echo v3.19.0 || exec %q \"$@\"\n", testkit.Peer(t, "helm"))
	testkit.Check(t, os.WriteFile(helm, []byte(script), 0o700))
	for i, kustomization := range []string{
		"helmCharts: [{name: web}, {name: web, releaseName: shop, namespace: prod, includeCRDs: true, skipTests: true, kubeVersion: '1.29', apiVersions: [example.com/v1]}]",
		`helmCharts:
- {name: web, releaseName: file, skipHooks: true, valuesFile: file.yaml}
- {name: web, releaseName: inline, valuesInline: {a: inline, b: null, list: [3], big: 12345678, text: "yes"}}
- {name: web, releaseName: all, valuesFile: file.yaml, valuesInline: {a: inline, c: null, map: {x: null}}, additionalValuesFiles: [more.yaml]}
- {name: web, releaseName: merge, valuesFile: file.yaml, valuesInline: {a: inline, b: inline}, valuesMerge: merge}
- {name: web, releaseName: merge-own, valuesInline: {a: inline, d: inline}, valuesMerge: merge}
- {name: web, releaseName: replace, valuesFile: file.yaml, valuesInline: {b: null, d: inline}, valuesMerge: replace}`,
		"helmGlobals: {chartHome: ./charts/../charts}\nhelmCharts: [{name: web, releaseName: shop, namespace: prod}]\nnamespace: prod\nnamePrefix: our-\n" +
			"labels: [{pairs: {tier: web}}]\npatches: [{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {patched: here}}'}]",
	} {
		dir := t.TempDir()
		testkit.Check(t, os.CopyFS(dir, withChart(map[string]string{"base/kustomization.yaml": kustomization})))
		cmd := exec.CommandContext(t.Context(), testkit.Peer(t, "kubectl"), "kustomize", "--enable-helm", "--helm-command", helm, filepath.Join(dir, "base"))
		cmd.Env, cmd.Stderr = []string{"HOME=" + dir, "KUBECONFIG=" + os.DevNull}, t.Output()
		want := testkit.Must(manifest.Load(testkit.Must(cmd.Output())))
		got, err := kustomize.Build(t.Context(), filepath.Join(dir, "base"))
		testkit.Check(t, err)
		if !reflect.DeepEqual(fieldsOf(got), fieldsOf(want)) {
			t.Errorf("kustomization %d:\n got %v\nwant %v", i, fieldsOf(got), fieldsOf(want))
		}
	}
}

func fieldsOf(objects []manifest.Object) (all []map[string]any) {
	for _, o := range objects {
		all = append(all, o.Object)
	}
	return all
}

func TestEachUseOfAChartIsInTheNamespaceOfItsOverlay(t *testing.T) {
	t.Parallel()
	objects, err := kustomize.BuildFS(t.Context(), withChart(map[string]string{
		"kustomization.yaml":                    "resources: [red, blue]",
		"red/kustomization.yaml":                "{namespace: red, resources: [../base]}",
		"blue/kustomization.yaml":               "{namespace: blue, resources: [../base]}",
		"base/kustomization.yaml":               "helmCharts: [{name: web, releaseName: shop, skipHooks: true}]",
		"base/charts/web/templates/system.yaml": configMap("{{ .Release.Namespace }}") + "  namespace: kube-system\n",
	}), ".")
	testkit.Check(t, err)
	var got []string
	for _, o := range objects {
		data, _ := o.Object["data"].(map[string]any)
		got = append(got, fmt.Sprint(o.GetNamespace(), "/", o.GetName(), " ", data["seen"], " ", len(o.GetAnnotations())))
	}
	testkit.Equal(t, "objects", strings.Join(got, ", "), "blue/shop blue false false 0, kube-system/blue <nil> 0, kube-system/red <nil> 0, red/shop red false false 0")
}

func TestAChartFromARepository(t *testing.T) {
	t.Setenv("THOLE_CACHE_DIR", t.TempDir())
	t.Setenv("HELM_CONFIG_HOME", t.TempDir())
	packed := testkit.Must(testkit.Must(chart.Loader{}.Load(t.Context(), chart.Source{Chart: "base/charts/web", FS: withChart(nil)})).Archive())
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"index.yaml":  {Data: []byte("{apiVersion: v1, entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}}")},
		"web.tgz":     {Data: packed},
		"values.yaml": {Data: []byte("a: served")},
	}))
	defer server.Close()
	entry := "helmCharts:\n- {name: web, version: 1.x, skipHooks: true, repo: '" + server.URL + "'"
	enter(t, files(map[string]string{"kustomization.yaml": entry + ", valuesFile: '" + server.URL + "/values.yaml'}"}))
	objects, err := kustomize.Build(t.Context(), ".")
	testkit.Check(t, err)
	testkit.Equal(t, "values", objects[0].Object["data"].(map[string]any)["values"], `{"a":"served","b":"chart","list":[1,2]}`)
	testkit.Equal(t, "source", objects[0].Source.String(), server.URL+"/web/templates/settings.yaml")
	testkit.Equal(t, "files in the kustomization's folder", len(testkit.Must(os.ReadDir("."))), 1)

	confined := kustomize.Folder{Path: ".", FS: files(map[string]string{"kustomization.yaml": entry + "}"})}
	if _, err := manifest.Load(confined); !errors.Is(err, chart.ErrOffline) || !strings.HasPrefix(err.Error(), "kustomization.yaml:2: helmCharts: web: ") {
		t.Errorf("a confined build: %v", err)
	}
	confined.Charts = &kustomize.Charts{KubeVersion: "1.29", Load: func(ctx context.Context, source chart.Source) (*chart.Chart, error) {
		return chart.Loader{Isolated: true}.Load(ctx, source)
	}}
	objects, err = manifest.Load(confined)
	testkit.Check(t, err)
	testkit.Equal(t, "seen", objects[0].Object["data"].(map[string]any)["seen"], "default false true")
}

func TestFaultsOfCharts(t *testing.T) {
	t.Parallel()
	for kustomization, cause := range map[string]string{
		"helmCharts:\n- name: web\n  valuesFile: ../outside.yaml":                                                  "base/kustomization.yaml:3: helmCharts: ../outside.yaml: the file is outside",
		"helmCharts: [{name: web, additionalValuesFiles: [bad.yaml]}]":                                             "base/bad.yaml:2: invalid YAML",
		"helmCharts: [{name: web, valuesFile: 'http://127.0.0.1:1/v'}]":                                            "nothing remote",
		"helmCharts: [{name: web, valuesMerge: both}]":                                                             "valuesMerge must be",
		"helmCharts: [{name: web, nameTemplate: '{{ randAlpha 4 }}'}]":                                             "set releaseName",
		"helmCharts: [{name: web, valuesInline: {fail: hunter2}}]":                                                 "base/charts/web/templates/fail.yaml:1: refused (the value of fail)",
		"helmCharts: [{name: ../../../web}]":                                                                       "outside",
		"helmCharts: [{version: 1.0.0}]":                                                                           "the chart has no name",
		"generators: ['{apiVersion: builtin, kind: HelmChartInflationGenerator, metadata: {name: a}, name: web}']": "list it under helmCharts",
	} {
		_, err := kustomize.BuildFS(t.Context(), withChart(map[string]string{
			"base/kustomization.yaml": kustomization, "outside.yaml": "a: b", "base/bad.yaml": "a: b\nc: hunter2: d",
			"base/charts/web/templates/fail.yaml": `{{ with .Values.fail }}{{ fail (print "refused " .) }}{{ end }}`,
		}), "base")
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", kustomization, err, cause)
		}
	}
}
