package apps_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

func applicationSet(name, spec string) string {
	return object("argoproj.io/v1alpha1", "ApplicationSet", name, "spec: {"+spec+"}")
}

func TestAFolderIsReadAsArgoCDReadsIt(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": application("flat", "source: "+folder("web", "directory: {jsonnet: {}}")) + application("deep", "source: "+folder("web", "directory: {recurse: true}")) +
			application("some", "source: "+folder("web", `directory: {recurse: true, include: "{*.yml,*.json}", exclude: "b.*"}`)) +
			application("broken", "source: "+folder("broken", "")) + application("jsonnet", "source: "+folder("jsonnet", "")) +
			application("bare", "source: "+folder("bare", "")) + application("allowed", "syncPolicy: {automated: {allowEmpty: true}}, source: "+folder("bare", "")),
		"web/a.yaml":           configMap("a", "") + configMap("own, namespace: other", "") + object("rbac.authorization.k8s.io/v1", "ClusterRole", "role", ""),
		"web/b.json":           `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`,
		"web/values.yaml":      "{controller: {kind: DaemonSet}}",
		"web/skipped.yaml":     "# +argocd:skip-file-rendering\n" + configMap("skipped", ""),
		"web/below/c.yml":      configMap("c", ""),
		"broken/a.yaml":        "kind: [unclosed",
		"jsonnet/main.jsonnet": "{}",
		"bare/README.md":       "nothing",
	})
	o.has("flat", "other/own", "role", "shop/a", "shop/b")
	o.has("deep", "other/own", "role", "shop/a", "shop/b", "shop/c")
	o.has("some", "shop/c")
	o.fails("broken", "broken/a.yaml:1")
	o.fails("jsonnet", "jsonnet/main.jsonnet: Jsonnet is not supported")
	testkit.Equal(t, "empty", fmt.Sprint(o.of("bare").Empty, o.of("allowed").Empty), "[bare] []")
}

func TestArgoCDsKustomizeOptions(t *testing.T) {
	t.Parallel()
	with := func(name, options string) string {
		return application(name, "source: "+folder("web", "kustomize: {"+options+"}"))
	}
	o := walk(t, repo{
		"cluster/apps.yaml": with("all", `namePrefix: a-, nameSuffix: -z, namespace: other, images: ["nginx=*:3"], replicas: [{name: web, count: "4"}], components: [../part, ../absent],
  ignoreMissingComponents: true, commonLabels: {by: $ARGOCD_APP_NAME}, commonAnnotations: {raw: $HOME},
  patches: [{target: {kind: Deployment}, patch: '[{"op": "add", "path": "/spec/paused", "value": true}]'}]`) +
			with("loose", `images: ["nginx@sha256:abc"], commonLabels: {by: me}, labelWithoutSelector: true`) + with("clash", "commonAnnotations: {own: other}") +
			with("updated", "") + application("outside", "source: "+folder("outside", "")),
		"web/kustomization.yaml":          "{resources: [web.yaml], commonAnnotations: {own: x}, images: [{name: nginx, newName: mirror/nginx, newTag: '2'}]}",
		"web/web.yaml":                    deployment("web", "nginx:1"),
		"web/.argocd-source-updated.yaml": "{kustomize: {images: ['registry:5000/x=y', 'nginx:9']}}",
		"part/kustomization.yaml":         "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, configMapGenerator: [{name: part, options: {disableNameSuffixHash: true}}]}",
		"outside/kustomization.yaml":      "resources: [../web/web.yaml]",
	})
	const image = "spec.template.spec.containers.0.image"
	o.has("all", "other/a-part-z", "other/a-web-z")
	for path, want := range map[string]string{
		image: "mirror/nginx:3", "spec.replicas": "4", "spec.paused": "true", "spec.selector.matchLabels": "{app: web, by: all}", "metadata.annotations": "{own: x, raw: $HOME}",
	} {
		o.field("all", "a-web-z", path, want)
	}
	o.field("loose", "web", image, "nginx@sha256:abc")
	o.field("loose", "web", "metadata.labels", "{by: me}")
	o.field("loose", "web", "spec.selector.matchLabels", "{app: web}")
	o.field("updated", "web", image, "nginx:9")
	o.fails("clash", "forceCommonAnnotations")
	o.fails("outside", "outside the kustomization's folder")
}

func TestSeveralSources(t *testing.T) {
	t.Parallel()
	r := repo{
		"cluster/apps.yaml": application("shop", `sources: [{repoURL: "https://charts.invalid", chart: chart, targetRevision: 1.0.0,
  helm: {valueFiles: [$values/env/z.yaml, $values/env/*.yaml, $values/absent.yaml], ignoreMissingValueFiles: true, values: "{lost: 1}", valuesObject: {own: 1}}},
  {repoURL: "git@git.invalid:team/fleet", targetRevision: main, ref: values}, `+folder("more", "")+", "+folder("override", "")+"]") +
			application("noref", "source: "+folder("chart", "helm: {valueFiles: [$values/a.yaml]}")) +
			application("escapes", "source: "+folder("chart", "helm: {valueFiles: [../../a.yaml]}")),
		"env/a.yaml": "{colour: a, a: 1}", "env/z.yaml": "{colour: z, z: 1}",
		"more/a.yaml": configMap("more", "from: more"), "override/a.yaml": configMap("more", "from: override"),
	}.withChart()
	env := r.env()
	env.Sources = map[string]fs.FS{"https://charts.invalid/": repo{}.withChart().fs()}
	o := walkFrom(t, apps.Entry("cluster", "ops", "root"), env)
	o.has("shop", "shop/more", "shop/shop")
	o.values("shop", "shop", "{colour: a, a: 1, z: 1, own: 1}")
	o.field("shop", "more", "data.from", "override")
	o.fails("noref", "no source has the ref values")
	testkit.Equal(t, "outside", errors.Is(o.failure("escapes"), manifest.ErrOutside), true)
}

func TestAProjectLimitsItsApplications(t *testing.T) {
	t.Parallel()
	const open = `sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}], `
	for _, c := range [][2]string{
		{open + `clusterResourceWhitelist: [{group: "*", kind: "*"}]`, ""},
		{`sourceRepos: ["https://GIT.invalid/team/*"], destinations: [{name: in-cluster, namespace: "{shop,ops}"}], clusterResourceWhitelist: [{group: "", kind: Namespace, name: sh*}]`, ""},
		{open, "the Namespace shop: see its spec.clusterResourceWhitelist"},
		{open + `clusterResourceWhitelist: [{group: "*", kind: "*"}], clusterResourceBlacklist: [{group: "", kind: Namespace}]`, "clusterResourceBlacklist"},
		{open + `namespaceResourceBlacklist: [{group: "", kind: ConfigMap}]`, "web/all.yaml:2: AppProject ops/team does not allow the ConfigMap web: see its spec.namespaceResourceBlacklist"},
		{open + `namespaceResourceWhitelist: []`, "namespaceResourceWhitelist"},
		{open + `namespaceResourceBlacklist: [{group: argoproj.io, kind: "*"}]`, "the Application.argoproj.io child"},
		{`sourceRepos: ["https://git.invalid/*"], destinations: [{server: "*", namespace: "*"}]`, "sourceRepos"},
		{`sourceRepos: ["*", "!https://git.invalid/**"], destinations: [{server: "*", namespace: "*"}]`, "sourceRepos"},
		{`sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}, {server: "*", namespace: "!shop"}]`, `the namespace "shop"`},
		{`sourceRepos: ["*"], destinations: [{server: "*", namespace: shop}]`, `the namespace "ops"`},
		{`sourceRepos: ["*"], destinations: [{server: "https://far.away", namespace: "*"}]`, `the namespace "shop"`},
	} {
		o := walk(t, repo{
			"cluster/apps.yaml": application("web", "project: team, source: "+folder("web", "")) + object("argoproj.io/v1alpha1", "AppProject", "team", "spec: {"+c[0]+"}"),
			"web/all.yaml":      configMap("web", "") + application("child, namespace: ops", "source: "+folder("child", "")) + object("v1", "Namespace", "shop", ""),
			"child/a.yaml":      configMap("child", ""),
		})
		if c[1] == "" {
			o.has("child", "shop/child")
		} else {
			o.fails("web", c[1])
		}
	}
	project := func(name, spec string) string {
		return object("argoproj.io/v1alpha1", "AppProject", name+", namespace: argocd", "spec: {"+spec+"}")
	}
	web := "source: " + folder("web", "")
	o := walk(t, repo{
		"cluster/apps.yaml": application("unknown", "project: gone, "+web) + application("locked, namespace: argocd", web) + application("guest", "project: closed, "+web) +
			application("invited", "project: wide, "+web) + kustomization("projects", ""),
		"projects/all.yaml": project("default", "") + project("closed", open) + project("wide", open+"sourceNamespaces: [o*]"),
		"web/all.yaml":      configMap("web", ""),
	})
	testkit.Equal(t, "not expanded", errors.Is(o.failure("unknown", "AppProject ops/gone"), apps.ErrNotExpanded), true)
	o.fails("locked", "AppProject argocd/default does not allow")
	o.fails("guest", "sourceNamespaces")
	o.has("invited", "shop/web")
}

func TestAChildCannotEscapeItsParentsProject(t *testing.T) {
	t.Parallel()
	everything := `spec: {sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}], clusterResourceWhitelist: [{group: "*", kind: "*"}]}`
	o := walk(t, repo{
		"cluster/apps.yaml": application("team", "project: team, source: "+folder("team", "")) +
			object("argoproj.io/v1alpha1", "AppProject", "team", `spec: {sourceRepos: ["`+ownURL+`"], destinations: [{server: "*", namespace: shop}]}`),
		"team/all.yaml": application("argo", "project: own, source: "+folder("role", "")) + object("argoproj.io/v1alpha1", "AppProject", "own", everything) +
			kustomization("flux", "path: ./role") + kustomization("abroad", "path: ./fine, targetNamespace: kube-system") + kustomization("fine", "") +
			from("GitRepository", "foreign", `url: "https://other.invalid/a"`),
		"role/a.yaml": object("rbac.authorization.k8s.io/v1", "ClusterRole", "role", ""),
		"fine/a.yaml": configMap("fine", ""),
	})
	for _, set := range []string{"argo", "flux", "abroad", "foreign"} {
		o.fails(set, "AppProject ops/team does not allow")
	}
	o.has("fine", "fine")
}

func TestSyncWavesOrderApplications(t *testing.T) {
	t.Parallel()
	in := func(name, wave, policy string) string {
		return application(name+", annotations: {argocd.argoproj.io/sync-wave: '"+wave+"'}", policy+"source: "+folder("web", ""))
	}
	const automated = "syncPolicy: {automated: {}}, "
	o := walk(t, repo{"cluster/apps.yaml": in("last", "2", automated) + in("manual", "1", "") + in("first", "-1", automated), "web/a.yaml": configMap("a", "")})
	testkit.Equal(t, "first", o.order[1], "first")
	first, last := o.of("first").Application, o.of("last").Application
	testkit.Equal(t, "order", fmt.Sprint(first.Wait, first.DependsOn, last.Wait, last.DependsOn), "true [] false [Application ops/first]")
}

func TestIgnoredDifferencesAreYielded(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": application("web", "source: "+folder("web", "")+`, ignoreDifferences: [{group: apps, kind: "*", jsonPointers: [/spec/replicas, /a/0], managedFieldsManagers: [scaler],
  jqPathExpressions: ['.spec.containers[] | select(.name == "web") | .image', '.webhooks[]?.clientConfig', '.metadata.labels."a/b"', '.data["x.y"]']}, {kind: ConfigMap, name: other, jsonPointers: [/data]}]`),
		"web/all.yaml": deployment("web", "nginx") + configMap("map", ""),
	})
	options, web := o.of("web").ApplyOptions(apply.Options{}), o.object("web", "web").Unstructured
	testkit.Equal(t, "paths", strings.Join(options.Yield(web), " "),
		`["spec"]["replicas"] ["a"][0] ["spec"]["containers"][name="web"]["image"] ["webhooks"][*]["clientConfig"] ["metadata"]["labels"]["a/b"] ["data"]["x.y"]`)
	testkit.Equal(t, "managers, and another object", fmt.Sprint(options.YieldTo(web), options.Yield(o.object("web", "map").Unstructured)), "[scaler] []")
}

func TestApplicationSetsGenerateApplications(t *testing.T) {
	t.Parallel()
	git := fmt.Sprintf("repoURL: %q, revision: HEAD, ", ownURL)
	template := func(name string) string {
		return fmt.Sprintf(`, template: {metadata: {name: %q}, spec: {destination: {name: in-cluster, namespace: shop}, source: %s}}`, name, folder("teams/a", ""))
	}
	const goStyle = "goTemplate: true, goTemplateOptions: [missingkey=error], "
	for spec, want := range map[string]string{
		`generators: [{list: {elements: [{a: x, values: {b: z}}]}}]` + template("{{ a }}-{{values.b}}"):                                                                                                                      "x-z",
		goStyle + `generators: [{list: {elements: [{a: {b: X_1}}], elementsYaml: "[{a: {b: z}}]"}}]` + template("{{ normalize .a.b }}"):                                                                                      "x-1 z",
		goStyle + `generators: [{list: {elements: [{a: one.two three}]}}]` + template(`{{ .a | slugify 9 }}-{{ .a | slugify 6 false | upper | lower }}`):                                                                     "one-two-one-tw",
		`generators: [{git: {` + git + `directories: [{path: teams/b, exclude: true}, {path: "teams/*"}]}}]` + template("{{path[0]}}-{{path.basenameNormalized}}"):                                                           "teams-c-d teams-a",
		goStyle + `generators: [{git: {` + git + `directories: [{path: "*/b"}], pathParamPrefix: p, values: {v: "{{ .p.path.basename }}"}}}]` + template("{{ index .p.path.segments 0 }}-{{ .values.v }}"):                   "teams-b",
		`generators: [{git: {` + git + `files: [{path: "teams/*.json"}]}}]` + template("{{path.basename}}-{{zones.0}}-{{size.num}}"):                                                                                         "b-eu-1 b-us-2",
		goStyle + `generators: [{git: {` + git + `files: [{path: "teams/**/config.json"}]}, selector: {matchLabels: {size.num: "2"}}}]` + template("{{ .path.filenameNormalized }}"):                                         "config.json",
		`generators: [{matrix: {generators: [{list: {elements: [{t: a}, {t: b}]}}, {git: {` + git + `directories: [{path: "teams/{{t}}"}]}}]}}]` + template("{{t}}{{path.basename}}"):                                        "aa bb",
		goStyle + `generators: [{matrix: {generators: [{git: {` + git + `files: [{path: teams/b/config.json}]}}, {list: {elements: [], elementsYaml: "{{ .more | toJson }}"}}]}}]` + template("{{ first .zones }}-{{ .m }}"): "eu-k us-l",
		`generators: [{list: {elements: [{a: x}], template: {metadata: {name: own}, spec: {project: "", destination: {}}}}}, {list: {elements: [{a: z}]}}]` + template("{{a}}"):                                              "own z",
		goStyle + `generators: [{list: {elements: [{a: x}]}}], templatePatch: "metadata: {name: patched-{{ .a }} }"` + template("a"):                                                                                         "patched-x",
		goStyle + `generators: [{list: {elements: [{a: x}]}}]` + template("{{ .b }}"):                                                                                                                                        `error: no entry for key "b"`,
		goStyle + `generators: [{list: {elements: [{a: x}]}}]` + template(`{{ env "HOME" }}`):                                                                                                                                `error: "env" not defined`,
		`generators: [{list: {elements: [{a: 1}]}}]` + template("{{a}}"):                                                                                                                                                     "error: list.elements[0].a must be text",
		`generators: [{list: {elements: [{a: x}, {a: x}]}}]` + template("{{a}}"):                                                                                                                                             "error: Application ops/x is declared twice",
		`generators: [{matrix: {generators: [{list: {elements: [{a: x}]}}, {list: {elements: [{a: z}]}}]}}]` + template("{{a}}"):                                                                                             "error: both generators set the parameter a",
	} {
		o := walk(t, repo{
			"cluster/apps.yaml": applicationSet("set", spec), "teams/a/all.yaml": configMap("a", ""), "teams/C_d/x": "x", "teams/.hidden/x": "x",
			"teams/b/config.json": `[{"zones": ["eu"], "size": {"num": 1}, "more": [{"m": "k"}]}, {"zones": ["us"], "size": {"num": 2}, "more": [{"m": "l"}]}]`,
		})
		if message, fails := strings.CutPrefix(want, "error: "); fails {
			o.fails("set", message)
			continue
		}
		var names []string
		for _, child := range o.of("set").Children {
			names = append(names, child.Name)
			o.has(child.Set, "shop/a")
			testkit.Equal(t, "deleted with the set", child.DeleteOnRemoval, true)
		}
		testkit.Equal(t, spec, strings.Join(names, " "), want)
	}
}

func TestAGoTemplateWithoutEndFailsItsSetAlone(t *testing.T) {
	t.Parallel()
	for cause, name := range map[string]string{
		"take more than 5s": `{{ range 1000000000000 }}{{ end }}`,
		"of memory":         `{{ repeat 2000000000 "x" | len }}`,
		"MiB of text":       `{{ repeat 68000000 "x" }}`,
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			set := func(set, name string) string {
				return applicationSet(set, fmt.Sprintf(`goTemplate: true, generators: [{list: {elements: [{a: web}]}}],
  template: {metadata: {name: %q}, spec: {destination: {name: in-cluster, namespace: shop}, source: %s}}`, name, folder("web", "")))
			}
			o := walk(t, repo{"cluster/apps.yaml": set("bad", name) + set("good", "{{ .a }}"), "web/all.yaml": configMap("a", "")})
			testkit.Equal(t, "past a limit", errors.Is(o.failure("bad", "cluster/apps.yaml", "spec.template", cause), manifest.ErrLimit), true)
			o.has("web", "shop/a")
		})
	}
}

func TestTheCorpusOfApplicationSets(t *testing.T) {
	t.Parallel()
	files := os.DirFS(filepath.Join(testkit.Corpus(t), "repos", "argo-applicationsets"))
	const discovery, both = "git-generator-files-discovery/", "engineering-dev-guestbook engineering-prod-guestbook"
	for entry, want := range map[string]string{
		"list-generator/list-example": both, discovery + "git-generator-files": both, discovery + "excludes/git-files-exclude-example": "engineering-prod-guestbook",
	} {
		for _, style := range []string{".yaml", "-fasttemplate.yaml"} {
			o := walkFrom(t, apps.Entry("applicationset/examples/"+entry+style, "argocd", "root"), apps.Env{Files: files, URLs: []string{"https://github.com/argoproj/argo-cd"}})
			testkit.Equal(t, entry+style, strings.Join(o.order, " "), "root guestbook "+want)
			name := "guestbook/guestbook-ui"
			if strings.HasPrefix(entry, discovery) {
				name = "guestbook/kustomize-guestbook-ui"
			}
			o.has("engineering-prod-guestbook", name, name)
		}
	}
}

func TestASectionOfASourceThatSaysNothingIsLeftOut(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": application("chart", "source: "+folder("chart", "helm: {releaseName: named}, kustomize: {}, directory: {recurse: false, jsonnet: {extVars: []}}")) +
			application("plain", "source: "+folder("web", `helm: {valueFiles: [], values: "", valuesObject: null}`)) + application("built", "source: "+folder("web", "kustomize: {images: []}")) +
			application("both", "source: "+folder("chart", "helm: {releaseName: named}, directory: {recurse: true}")),
		"web/a.yaml": configMap("a", ""),
	}.withChart())
	o.has("chart", "shop/named")
	o.has("plain", "shop/a")
	o.has("built", "shop/a")
	o.fails("both", "may have only one of")
}
