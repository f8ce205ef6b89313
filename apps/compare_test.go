package apps_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
)

// summary has a line for each application that differs or fails, and hunks has all their diffs.
func summary(differences []apps.Difference) (text, hunks string) {
	var all []string
	for _, d := range differences {
		parts := d.Settings
		for word, is := range map[string]bool{"added": d.Added, "removed": d.Removed} {
			if is {
				parts = append(parts, word)
			}
		}
		for _, c := range d.Changes {
			parts, hunks = append(parts, strings.TrimSpace(fmt.Sprint(c.Action, " ", c.Name, " ", c.Note))), hunks+c.Diff()
		}
		if d.Err != nil {
			parts = append(parts, "error")
		}
		if len(parts) > 0 {
			all = append(all, d.Application.Name+": "+strings.Join(parts, ", "))
		}
	}
	return strings.Join(all, "\n"), hunks
}

func TestCompareShowsWhatACommitChanges(t *testing.T) {
	t.Parallel()
	const random = `
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-made}
stringData: {password: {{ randAlphaNum 20 }}, given: {{ .Values.password | default "none" }}}
{{- if .Values.tested }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: test-{{ randAlpha 8 | lower }}, annotations: {helm.sh/hook: test}}}
{{- end }}`
	before := repo{
		"cluster/web.yaml":       kustomization("web", "prune: true, postBuild: {substitute: {COLOUR: teal}}"),
		"cluster/keeps.yaml":     kustomization("keeps", ""),
		"cluster/team.yaml":      kustomization("team", "prune: true"),
		"cluster/away.yaml":      helmRelease("away", "chartRef: {kind: OCIRepository, name: away}") + source("OCIRepository", "away", `url: "oci://registry.invalid/a", ref: {tag: v1}`),
		"team/shop.yaml":         helmRelease("shop", "values: {password: old-password}"),
		"web/kustomization.yaml": "resources: [../base, own.yaml]", "web/own.yaml": configMap("own", ""),
		"base/kustomization.yaml": "resources: [all.yaml]", "base/all.yaml": configMap("base", "colour: 'is-${COLOUR}'") + secret("login", "user: a, password: old-password"),
		"keeps/all.yaml": configMap("kept", "") + configMap("stays", ""),
	}.withChart()
	before["chart/templates/random.yaml"], before["chart/templates/values.yaml"] = random, "{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {colour: {{ .Values.colour }} }}"
	before["cluster/tested.yaml"] = helmRelease("tested, namespace: other", "values: {tested: true}")
	const away = "away: error"
	for name, c := range map[string]struct {
		change      repo
		want, shows string
	}{
		"nothing":       {repo{"web/own.yaml": "# A comment\n" + configMap("own", "")}, away, ""},
		"a variable":    {repo{"cluster/web.yaml": kustomization("web", "prune: true, postBuild: {substitute: {COLOUR: red}}")}, "web: updated base\n" + away, "-  colour: is-teal\n+  colour: is-red"},
		"a secret":      {repo{"base/all.yaml": configMap("base", "colour: 'is-${COLOUR}'") + secret("login", "user: a, password: new-password")}, "web: updated login\n" + away, "+  password: '(hidden: new value)'\n   user: (hidden)"},
		"a value":       {repo{"team/shop.yaml": helmRelease("shop", "values: {password: old-password, colour: red}")}, away + "\nshop: updated shop", "+  colour: red"},
		"a random name": {repo{"cluster/tested.yaml": helmRelease("tested, namespace: other", "values: {tested: true, unused: 1}")}, away, ""},
		"a password":    {repo{"team/shop.yaml": helmRelease("shop", "values: {password: new-password}")}, away + "\nshop: updated shop-made", "+  given: '(hidden: new value)'\n   password: (hidden)"},
		"a setting":     {repo{"cluster/keeps.yaml": kustomization("keeps", "prune: true, retryInterval: 1m")}, "keeps: spec.prune\n" + away, ""},
		"no pruning":    {repo{"keeps/all.yaml": configMap("stays", "")}, "keeps: kept kept its application does not prune\n" + away, "-  name: kept"},
		"a move":        {repo{"web/kustomization.yaml": "resources: [../base]", "keeps/own.yaml": configMap("own", "")}, "keeps: unchanged own moved from Kustomization ops/web\n" + away, ""},
		"a namespace":   {repo{"cluster/web.yaml": kustomization("web, namespace: new", "prune: true, postBuild: {substitute: {COLOUR: teal}}")}, "web: added, created base, created own, created login\nweb: removed, pruned base, pruned own, pruned login\n" + away, "+  namespace: new"},
		"a removal":     {repo{"cluster/team.yaml": "# Gone"}, away + "\nteam: removed\nshop: removed, pruned shop-made, pruned shop", "-  colour: grey"},
		"an orphan":     {repo{"cluster/keeps.yaml": "# Gone", "keeps/all.yaml": "x"}, away + "\nkeeps: removed, kept kept its application leaves its objects behind, kept stays its application leaves its objects behind", ""},
		"an addition":   {repo{"cluster/new.yaml": kustomization("new", ""), "new/a.yaml": configMap("new", "")}, "new: added, created new\n" + away, "+  name: new"},
		"a fault":       {repo{"team/shop.yaml": "kind: ["}, "team: error\n" + away, ""},
		"unexpanded":    {repo{"cluster/away.yaml": strings.NewReplacer("tag: v1", "tag: v2", "chartRef", "values: {a: new-password}, chartRef").Replace(before["cluster/away.yaml"])}, "away: spec.values, spec.ref.tag of OCIRepository ops/away, error", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			after := maps.Clone(before)
			maps.Copy(after, c.change)
			got, hunks := summary(testkit.Must(apps.Compare(t.Context(), entry, before.env(), after.env())))
			sorted := func(text string) string { return strings.Join(slices.Sorted(strings.SplitSeq(text, "\n")), "\n") }
			testkit.Equal(t, "changes", sorted(got), sorted(c.want))
			if !strings.Contains(hunks, c.shows) || strings.Contains(hunks, "-password") {
				t.Errorf("the diff lacks %q, or shows a password:\n%s", c.shows, hunks)
			}
		})
	}
}

func TestCompareKnowsWhatMetadataAndCRDPoliciesDecide(t *testing.T) {
	t.Parallel()
	with := func(metadata string, crds ...string) repo {
		argo := "syncPolicy: {automated: {}}, source: " + folder("web", "")
		return repo{
			"cluster/apps.yaml": application("first", argo) + application("second"+metadata, argo) + helmRelease("skips", "") +
				helmRelease("replaces", "upgrade: {crds: CreateReplace}"),
			"web/a.yaml": configMap("a", ""), "chart/crds/all.yaml": strings.Join(crds, ""),
		}.withChart()
	}
	before := with("", crd("a.example"), crd("b.example"))
	after := with(", finalizers: [resources-finalizer.argocd.argoproj.io], annotations: {argocd.argoproj.io/sync-wave: '1'}", strings.Replace(crd("a.example"), "Thing,", "Thing, shortNames: [t],", 1))
	got, _ := summary(testkit.Must(apps.Compare(t.Context(), entry, before.env(), after.env())))
	const kept = ", kept things.b.example it is from a chart's crds folder\n"
	testkit.Equal(t, "changes", got, "skips: ignored things.a.example spec.upgrade.crds is Skip"+kept+"replaces: updated things.a.example"+kept+
		"second: whether removing it deletes its objects, what it depends on")
}

func TestCompareKnowsWhatOutlivesAnArgoCDApplication(t *testing.T) {
	t.Parallel()
	before := repo{
		"cluster/web.yaml": application("web, finalizers: [resources-finalizer.argocd.argoproj.io]", "source: "+folder("web", "")), "cluster/rest.yaml": configMap("rest", ""),
		"web/all.yaml": crd("a.example") + configMap("goes", "") + configMap("stays, annotations: {argocd.argoproj.io/sync-options: 'Replace=true, Delete=false'}", ""),
	}
	after := maps.Clone(before)
	delete(after, "cluster/web.yaml")
	got, _ := summary(testkit.Must(apps.Compare(t.Context(), entry, before.env(), after.env())))
	testkit.Equal(t, "changes", got, "web: removed, kept things.a.example Argo CD deletes no CRD with its application, pruned goes, kept stays it is marked to outlive its application")
}

func TestAChangeOfAnObjectThatIsMarkedToBeLeftAloneIsIgnored(t *testing.T) {
	t.Parallel()
	const flux = ", annotations: {kustomize.toolkit.fluxcd.io/"
	with := func(data, more string) apps.Env {
		return repo{"cluster/apps.yaml": kustomization("web", ""), "web/a.yaml": configMap("off"+flux+"reconcile: disabled}", data) +
			configMap("once"+flux+"ssa: IfNotPresent}", data) + configMap("plain", data) + more}.env()
	}
	got, _ := summary(testkit.Must(apps.Compare(t.Context(), entry, with("a: b", ""), with("a: c", configMap("z"+flux+"ssa: IfNotPresent}", "")))))
	testkit.Equal(t, "changes", got, "web: ignored off it is marked to be left alone, ignored once it is marked to be created only, updated plain, created z")
}

func TestCompareNamesTheChangedFilesOfAnApplicationThatIsNotExpanded(t *testing.T) {
	t.Parallel()
	before := repo{
		"cluster/apps.yaml": application("umbrella", "source: "+folder("umbrella", "helm: {valueFiles: [../values/umbrella.yaml]}")) + application("overlay", "source: "+folder("overlay", "")) +
			application("several", "sources: [{repoURL: 'https://charts.invalid', chart: shop, helm: {valueFiles: [$own/values/shop.yaml]}}, "+folder("", "ref: own")+", "+folder("more", "")+"]"),
		"umbrella/Chart.yaml":        "{apiVersion: v2, name: umbrella, version: 1.0.0, dependencies: [{name: shop, version: 1.0.0, repository: 'https://charts.invalid'}]}",
		"overlay/kustomization.yaml": "{resources: ['https://files.invalid/all.yaml', a.yaml], patches: [{path: patch.yaml}]}",
		"overlay/a.yaml":             configMap("a", ""), "overlay/patch.yaml": configMap("a", "k: v"), "more/a.yaml": configMap("a", ""),
		"values/shop.yaml": "a: 1", "values/umbrella.yaml": "a: 1", "values/unused.yaml": "a: 1",
	}
	for file, want := range map[string]string{
		"values/unused.yaml": "", "umbrella/values.yaml": "umbrella", "values/umbrella.yaml": "umbrella", "values/shop.yaml": "several",
		"more/a.yaml": "several", "overlay/a.yaml": "overlay", "overlay/patch.yaml": "overlay",
	} {
		after := maps.Clone(before)
		after[file] += "\n# Changed"
		var got []string
		for _, d := range testkit.Must(apps.Compare(t.Context(), entry, before.env(), after.env())) {
			if d.Differs() {
				got = append(got, d.Application.Name)
				testkit.Equal(t, "what has changed", strings.Join(d.Settings, ", "), "the file "+file)
			}
		}
		testkit.Equal(t, "the applications of "+file, strings.Join(got, " "), want)
	}
}

func TestCompareShowsANewDefaultBesideAnUnknownVariable(t *testing.T) {
	t.Parallel()
	with := func(size string) apps.Env {
		return repo{
			"cluster/apps.yaml": kustomization("web", "postBuild: {substitute: {APP: web}, substituteFrom: [{kind: Secret, name: elsewhere}]}"),
			"web/all.yaml":      configMap("'${NAME:=${APP}}'", "host: 'www.${DOMAIN}', size: '${SIZE:-"+size+"}'"),
		}.env()
	}
	got, hunks := summary(testkit.Must(apps.Compare(t.Context(), entry, with("5Gi"), with("1Gi"))))
	testkit.Equal(t, "changes", got, "web: updated web")
	testkit.Equal(t, "the diff "+hunks, strings.Contains(hunks, "   host: www.${DOMAIN}\n-  size: 5Gi\n+  size: 1Gi"), true)
}
