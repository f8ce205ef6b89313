package apps_test

import (
	"testing"

	"github.com/thole-dev/thole/apps"
)

// No declaration may make an expansion panic. The repository has no folder to build, so that no process is started.
func FuzzDeclarations(f *testing.F) {
	web := "source: " + folder("cluster/none", "")
	f.Add(kustomization("a", `sourceRef: {kind: ExternalArtifact, name: x}, ignore: [{paths: [/a/0], target: {kind: A}}]`) + object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "g",
		`spec: {sources: [{alias: r, kind: GitRepository, name: flux-system}], artifacts: [{name: x, copy: [{from: "@r/**/*.{a,b}", to: "@artifact/", exclude: [a]}]}]}`))
	f.Add(helmRelease("a", "valuesFrom: [{kind: Secret, name: a, targetPath: 'a[0]'}]") + source("HelmRepository", "a", "url: x"))
	f.Add(application("a", web+`, project: p, ignoreDifferences: [{jqPathExpressions: ['.a[] | select(.b == "c")']}]`) + object("argoproj.io/v1alpha1", "AppProject", "p", `spec: {sourceRepos: ["!{a,b}", "*"]}`))
	f.Add(applicationSet("a", `goTemplate: true, generators: [{matrix: {generators: [{list: {elements: [{a: b}]}}, {git: {repoURL: "`+ownURL+`", files: [{path: "*.yaml"}], values: {a: b}}}]}}], template: {metadata: {name: "{{ slugify 3 .a }}"}}`))
	f.Fuzz(func(t *testing.T, text string) {
		for e := range apps.Walk(t.Context(), entry, repo{"cluster/apps.yaml": text}.env()) {
			if e.Application == nil {
				t.Fatal("an expansion has no application")
			}
		}
	})
}
