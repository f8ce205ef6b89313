package apps_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

func TestAWalkGoesByParentsAndDependencies(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": kustomization("web", "dependsOn: [{name: db}]") + kustomization("db", "") + configMap("plain", ""),
		"web/all.yaml":      configMap("web", ""),
		"db/all.yaml":       helmRelease("db", "") + source("HelmRepository", "unused", `url: "https://charts.invalid"`),
	}.withChart())
	testkit.Equal(t, "order", strings.Join(o.order, " "), "root db db.helmrelease web")
	o.has("root", "plain")
	o.has("db")
	o.has("db.helmrelease", "ops/db")
	o.has("web", "web")
	testkit.Equal(t, "parent", o.of("db.helmrelease").Application.Parent.ID, apps.ID{Kind: "Kustomization", Namespace: "ops", Name: "db"})
}

func TestAWalkFindsWhatALaterApplicationDeclares(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": kustomization("web", `sourceRef: {kind: GitRepository, name: late}, postBuild: {substituteFrom: [{kind: ConfigMap, name: vars, optional: true}]}`) +
			kustomization("first", "postBuild: {substituteFrom: [{kind: Secret, name: only-in-the-cluster}]}"),
		"first/all.yaml":  kustomization("second", ""),
		"second/all.yaml": source("GitRepository", "late", fmt.Sprintf("url: %q", ownURL)) + configMap("vars", "COLOUR: teal"),
		"web/all.yaml":    configMap("web", `colour: "${COLOUR:=none}"`),
	})
	o.field("web", "web", "data.colour", "teal")
}

func TestFaultsOfTheTreeFailOnlyTheApplicationsInThem(t *testing.T) {
	t.Parallel()
	shared := "path: ./shared, "
	o := walk(t, repo{
		"cluster/apps.yaml": kustomization("a", shared+"dependsOn: [{name: b}]") + kustomization("b", shared+"dependsOn: [{name: a}]") +
			kustomization("after", shared+"dependsOn: [{name: a}]") + kustomization("self", shared+"dependsOn: [{name: self}]") +
			kustomization("lonely", shared+"dependsOn: [{name: gone}]") + kustomization("broken", "") + kustomization("loop", "") + kustomization("twice", ""),
		"shared/all.yaml": configMap("one", ""),
		"broken/all.yaml": "kind: [unclosed",
		"loop/all.yaml":   kustomization("inner", ""),
		"inner/all.yaml":  kustomization("loop", ""),
		"twice/all.yaml":  kustomization("broken2", shared) + helmRelease("broken2.kustomization", "") + helmRelease("broken2", ""),
	}.withChart())
	o.fails("a", "cycle", "Kustomization ops/b")
	o.fails("b", "cycle")
	o.fails("self", "cycle")
	o.has("after", "one")
	o.fails("broken", "broken/all.yaml:1")
	o.fails("inner", "Kustomization ops/loop is declared beneath itself")
	testkit.Equal(t, "note", fmt.Sprint(o.of("lonely").Incomplete), "[it depends on Kustomization ops/gone, which is not among the applications]")
	testkit.Equal(t, "two applications with one set", len(slices.DeleteFunc(o.order, func(set string) bool { return set != "broken2.kustomization" })), 2)
}

func TestApplicationsThatNestWithoutEndAreStopped(t *testing.T) {
	t.Parallel()
	next := kustomization(`"${NAME}x"`, `path: ./deep, postBuild: {substitute: {NAME: "${NAME}x"}}`)
	o := walk(t, repo{"cluster/apps.yaml": kustomization("x", "path: ./deep, postBuild: {substitute: {NAME: x}}"), "deep/all.yaml": next})
	if err := o.failure(o.order[len(o.order)-1], "nested"); !errors.Is(err, manifest.ErrLimit) {
		t.Error(err)
	}
}

func TestNamesNarrowAWalk(t *testing.T) {
	t.Parallel()
	r := repo{
		"cluster/apps.yaml": kustomization("one", "") + kustomization("two", "") + kustomization("broken", ""),
		"one/all.yaml":      helmRelease("shop", ""),
		"two/all.yaml":      configMap("two", ""),
	}.withChart()
	for name, want := range map[string]string{"one": "one shop", "ops/two": "two", "helmrelease/ops/shop": "shop", "other/two": "broken"} {
		testkit.Equal(t, name, strings.Join(walk(t, r, name).order, " "), want)
	}
}

func TestABootstrappedEntryIsBuiltByItsOwnDeclaration(t *testing.T) {
	t.Parallel()
	const inFlux = ", namespace: flux-system"
	o := walk(t, repo{
		"cluster/flux-system/kustomization.yaml": "resources: [gotk-sync.yaml]",
		"cluster/flux-system/gotk-sync.yaml": source("GitRepository", "flux-system"+inFlux, `url: "ssh://git@other.invalid/fleet", ref: {branch: live}`) +
			kustomization("flux-system"+inFlux, "path: ./cluster, postBuild: {substitute: {WHERE: web}}"),
		"cluster/apps.yaml": kustomization("web"+inFlux, `path: "./${WHERE}", prune: true, dependsOn: [{name: flux-system}], sourceRef: {kind: GitRepository, name: same}`) +
			source("GitRepository", "same"+inFlux, `url: "https://other.invalid/fleet.git", ref: {branch: live}`),
		"web/all.yaml": configMap("web", ""),
	})
	testkit.Equal(t, "order", strings.Join(o.order, " "), "root web")
	o.has("web", "web")
	testkit.Equal(t, "dependencies", len(o.of("web").Application.DependsOn), 0)
	testkit.Equal(t, "it prunes, though its declaration does not", o.of("root").ApplyOptions(apply.Options{Prune: true}).Prune || o.of("web").Application.DeleteOnRemoval, false)
}

func TestTheEntrysOwnAccountIsInheritedOrRefused(t *testing.T) {
	t.Parallel()
	r := repo{"cluster/apps.yaml": kustomization("cluster", "serviceAccountName: flux, wait: true") + kustomization("web", ""), "web/all.yaml": configMap("web", "")}
	walk(t, r).fails("root", "spec.serviceAccountName in the declaration of the entry path itself is not supported")
	r["cluster/account.yaml"] = object("v1", "ServiceAccount", "flux, namespace: ops", "")
	o := walk(t, r)
	testkit.Equal(t, "account", o.of("web").Application.Account, apps.Account{Namespace: "ops", Name: "flux"})
	testkit.Equal(t, "wait", o.of("root").ApplyOptions(apply.Options{}).Wait, true)
}

func TestAnExpansionSaysWhatItRead(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml":      kustomization("one", "postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}]}") + kustomization("two", "") + configMap("vars", ""),
		"one/kustomization.yaml": "resources: [../base]",
		"base/kustomization.yml": "resources: [all.yaml]",
		"base/all.yaml":          configMap("one", ""),
		"two/all.yaml":           "kind: [unclosed",
	})
	one, two := o.of("one").Reads, o.expansions["two"].Reads
	for _, name := range []string{"one/kustomization.yaml", "base/all.yaml", "base/kustomization.yaml", ".sourceignore"} {
		testkit.Equal(t, "one read "+name, slices.Contains(one.Files, name), true)
	}
	testkit.Equal(t, "one read the other's files, or listed a folder", slices.ContainsFunc(one.Files, func(name string) bool {
		return strings.HasPrefix(name, "two") || strings.HasPrefix(name, "cluster") || strings.HasSuffix(name, "/")
	}), false)
	testkit.Equal(t, "objects", fmt.Sprint(one.Objects), "[GitRepository flux-system/flux-system ConfigMap ops/vars]")
	testkit.Equal(t, "what a failure read", slices.Contains(two.Files, "two/") && slices.Contains(two.Files, "two/all.yaml"), true)
}

func TestDeclarationsSayWhichHaveChanged(t *testing.T) {
	t.Parallel()
	declaring := func(url string) *apps.Expansion {
		r := repo{"cluster/a.yaml": source("GitRepository", "shop", "url: "+url)}
		return testkit.Must(apps.Expand(t.Context(), apps.Entry("cluster", "ops", "root"), r.env()))
	}
	var declared apps.Declarations
	root := apps.ID{Kind: apps.KindEntry, Namespace: "ops", Name: "root"}
	for i, step := range []struct {
		expansion *apps.Expansion
		changed   int
	}{{declaring("a"), 1}, {declaring("a"), 0}, {declaring("b"), 1}, {nil, 1}, {nil, 0}} {
		testkit.Equal(t, fmt.Sprint("changes in step ", i), len(declared.Set(root, step.expansion)), step.changed)
	}
}

func TestTwoParentsMayDeclareAnApplicationOnlyAlike(t *testing.T) {
	t.Parallel()
	r := repo{
		"cluster/apps.yaml": kustomization("one", "path: ./shared, postBuild: {substitute: {COLOUR: teal}}") + kustomization("two", "path: ./shared, postBuild: {substitute: {COLOUR: red}}"),
		"shared/all.yaml":   helmRelease("alike", "") + helmRelease("unlike", "values: {colour: '${COLOUR}'}"),
	}.withChart()
	var got []string
	for e, err := range apps.Walk(t.Context(), apps.Entry("cluster", "ops", "root"), r.env()) {
		if e.Application.Kind == apps.KindHelmRelease {
			got = append(got, fmt.Sprint(e.Application.Name, ": ", err))
		}
	}
	testkit.Equal(t, "releases", strings.Join(got, "\n"),
		"unlike: shared/all.yaml:4: it is declared twice, and not alike: by Kustomization ops/two, and by Kustomization ops/one at shared/all.yaml:4\nalike: <nil>\nunlike: <nil>")
}

func TestApplicationsOfTwoKindsMayHaveOneName(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": kustomization("web", "") + kustomization("charts", ""),
		"web/a.yaml":        configMap("settings", ""), "charts/a.yaml": helmRelease("web", ""),
	}.withChart())
	o.has("web", "settings")
	o.has("web.helmrelease", "ops/web")
}
