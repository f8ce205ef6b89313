package apps_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/oci"
	"github.com/thole-dev/thole/manifest/sops"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// scene is a namespace on a real server. In its files, $NS stands for that.
type scene struct {
	*testing.T
	admin *thole.Client
	entry *apps.Application
}

func newScene(t *testing.T) *scene {
	admin := sandboxtest.Client(t)
	return &scene{t, admin, apps.Entry("cluster", admin.Namespace(), "root")}
}

func (s *scene) fill(text string) string { return strings.ReplaceAll(text, "$NS", s.admin.Namespace()) }

func (s *scene) env(r repo) apps.Env {
	filled := repo{}
	for name, text := range r {
		filled[name] = s.fill(text)
	}
	env := filled.env()
	env.Client = func(account apps.Account) (*thole.Client, error) {
		if account.Name == "" {
			return s.admin, nil
		}
		return (*thole.Client)((*conn.Conn)(s.admin).As(account.User())), nil
	}
	return env
}

// put writes objects as another tool would: by applying them or, with the manager's name after "create ", as kubectl does.
func (s *scene) put(manager, text string) {
	s.Helper()
	for _, o := range testkit.Must(manifest.Load([]byte(s.fill(text)))) {
		kind := testkit.Must(s.admin.WaitForKind(s.Context(), o.GroupVersionKind()))
		objects := thole.ForGVK[unstructured.Unstructured](s.admin, o.GroupVersionKind())
		if kind.Namespaced && o.GetNamespace() != "" {
			objects = objects.In(o.GetNamespace())
		}
		var err error
		if name, creates := strings.CutPrefix(manager, "create "); creates {
			_, err = objects.Create(s.Context(), o.Unstructured, thole.FieldManager(name))
		} else {
			_, err = objects.Apply(s.Context(), o.Unstructured, thole.FieldManager(manager), thole.Force())
		}
		testkit.Check(s, err)
	}
}

// deploy applies each application, and returns what has changed.
func (s *scene) deploy(r repo) (changed string) {
	s.Helper()
	for e, err := range apps.Walk(s.Context(), s.entry, s.env(r)) {
		testkit.Check(s, err)
		result, err := apply.Run(s.Context(), s.admin, e.Objects, e.ApplyOptions(apply.Options{Prune: true, Force: apply.ForceMembers}))
		testkit.Check(s, err)
		for _, c := range result.Changes {
			if c.Action.Modifies() {
				changed += fmt.Sprint(" ", c.Action, " ", c.Name)
			}
		}
	}
	return strings.TrimSpace(changed)
}

func (s *scene) plan(r repo) (text, hunks string) {
	s.Helper()
	differences, err := apps.Plan(s.Context(), s.entry, s.env(r), apps.PlanOptions{Apply: apply.Options{Prune: true}})
	testkit.Check(s, err)
	for _, d := range differences {
		testkit.Check(s, d.Err)
	}
	return summary(differences)
}

func (s *scene) get(kind, name, path string) string {
	return at(testkit.Must(thole.ForKind[unstructured.Unstructured](s.admin, kind).Get(s.Context(), name)).Object, path)
}

func binding(account, role, rules string) string {
	const rbac = "rbac.authorization.k8s.io/v1"
	return object("v1", "ServiceAccount", account, "") + object(rbac, "Role", role, "rules: ["+rules+"]") + object(rbac, "RoleBinding", account,
		"roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "+role+"}, subjects: [{kind: ServiceAccount, name: "+account+", namespace: $NS}]")
}

func TestATenantIsHeldToItsAccount(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.put("admin", binding("team", "team", `{apiGroups: [""], resources: [configmaps], verbs: ["*"]}, {apiGroups: [""], resources: [serviceaccounts], resourceNames: [helper], verbs: [impersonate]}`)+
		configMap("vars", "A: live")+configMap("noted, annotations: {thole.dev/decrypted: data.A}", "A: hunter2")+secret("live", "A: hunter2"))
	as := func(name, more string) string { return kustomization(name, "serviceAccountName: team, "+more) }
	r := repo{
		"cluster/apps.yaml": as("inherits", "") + as("delegates", "") + as("escalates", "") + as("strays", "") + as("poisons", "") + as("widens", "") + secret("planned", "A: hunter2") +
			as("reads", "path: ./web, postBuild: {substituteFrom: [{kind: Secret, name: live}]}") + as("peeks", "path: ./web, postBuild: {substituteFrom: [{kind: Secret, name: planned}]}") +
			helmRelease("looks", "serviceAccountName: team, values: {kind: Secret, in: $NS}") + helmRelease("own", "values: {kind: Secret, in: $NS}") +
			helmRelease("abroad", "values: {kind: Secret, in: kube-system}") + kustomization("absent", "path: ./web, postBuild: {substituteFrom: [{kind: ConfigMap, name: absent}]}"),
		"cluster/more.yaml": kustomization("noted", "path: ./web, postBuild: {substituteFrom: [{kind: ConfigMap, name: noted}]}"),
		"inherits/a.yaml":   kustomization("web", "postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}, {kind: ConfigMap, name: absent, optional: true}]}"),
		"delegates/a.yaml":  kustomization("helped", "path: ./web, serviceAccountName: helper"),
		"escalates/a.yaml":  kustomization("boss", "path: ./web, serviceAccountName: admin"),
		"strays/a.yaml":     kustomization("far, namespace: kube-system", "path: ./web"),
		"poisons/a.yaml":    source("GitRepository", "flux-system, namespace: flux-system", "url: x"),
		"widens/a.yaml":     object("argoproj.io/v1alpha1", "AppProject", "default", "spec: {}"),
		"web/a.yaml":        configMap("web", `a: "${A}"`),
	}.withChart()
	r["chart/templates/lookup.yaml"] = `{apiVersion: v1, kind: Secret, metadata: {name: copy}, data: {{ (lookup "v1" .Values.kind .Values.in "live").data | toJson }} }`
	var o *outcome
	testkit.Eventually(t, "the server knows the binding", func() bool {
		o = walkFrom(t, s.entry, s.env(r))
		return o.errs["inherits"] == nil
	})
	testkit.Equal(t, "account", o.of("web").Application.Account, apps.Account{Namespace: s.admin.Namespace(), Name: "team"})
	testkit.Equal(t, "account", o.of("helped").Application.Account.Name, "helper")
	o.field("web", "web", "data.a", "live")
	testkit.Equal(t, "decrypted", fmt.Sprint(o.object("noted", "web").Decrypted()), "[hunter2]")
	o.field("own", "copy", "data.A", "aHVudGVyMg==")
	for _, set := range []string{"escalates", "strays", "poisons", "widens"} {
		o.fails(set, "team may not declare")
	}
	for _, set := range []string{"reads", "peeks", "looks"} {
		o.fails(set, "forbidden")
	}
	o.fails("abroad", "only in its own namespace")
	_, missing := errors.AsType[*apps.MissingError](o.failure("absent", "neither in the repository nor in the cluster"))
	testkit.Equal(t, "missing, and not merely unexpanded", missing && !errors.Is(o.errs["absent"], apps.ErrNotExpanded), true)
}

func TestAnUnchangedChartChangesNothingAndKeepsItsChildren(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	group := s.admin.Namespace() + ".example.com"
	with := func(colour, more string) repo {
		r := repo{
			"cluster/apps.yaml": helmRelease("flux", "values: {colour: "+colour+", child: true}, "+more) +
				application("argo", `destination: {name: in-cluster, namespace: $NS}, source: `+folder("chart", "helm: {skipCrds: true, valuesObject: {colour: "+colour+"}}")),
			"chart/crds/crd.yaml":         strings.Replace(crd(group), "plural: things", "plural: things, shortNames: ["+colour+"]", 1),
			"chart/templates/random.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}-made}, stringData: {a: a{{ randAlphaNum 20 }}, upgrade: "{{ .Release.IsUpgrade }}"}}`,
			"chart/templates/child.yaml":  "{{ if .Values.child }}\n" + kustomization("child", "targetNamespace: $NS, prune: true") + "{{ end }}",
			"child/a.yaml":                configMap("child", ""),
		}
		return r.withChart()
	}
	s.deploy(with("red", ""))
	testkit.Equal(t, "a second run", s.deploy(with("red", "")), "")
	testkit.Equal(t, "children", len(walkFrom(t, s.entry, s.env(with("red", ""))).of("flux").Children), 1)
	plan, _ := s.plan(with("red", ""))
	testkit.Equal(t, "plan", strings.Contains(plan, "updated"), false)

	testkit.Equal(t, "an upgrade", s.deploy(with("blue", "")), "updated flux-made updated flux updated argo-made updated argo")
	testkit.Equal(t, "Flux upgrades, and Argo CD always installs", s.get("secret", "flux-made", "data.upgrade")+s.get("secret", "argo-made", "data.upgrade"), `"dHJ1ZQ==""ZmFsc2U="`)
	testkit.Equal(t, "the CRD is skipped", s.get("crd", "things."+group, "spec.names.shortNames"), `["red"]`)
	s.deploy(with("green", "upgrade: {crds: Create}"))
	testkit.Equal(t, "the CRD is only created", s.get("crd", "things."+group, "spec.names.shortNames"), `["red"]`)
	s.deploy(with("pink", "upgrade: {crds: CreateReplace}"))
	testkit.Equal(t, "the CRD is replaced", s.get("crd", "things."+group, "spec.names.shortNames"), `["pink"]`)
}

func TestIgnoredFieldsAreLeftToOthers(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	r := repo{
		"cluster/apps.yaml": application("web", `destination: {name: in-cluster, namespace: $NS}, source: `+folder("web", "")+
			`, ignoreDifferences: [{kind: ConfigMap, jsonPointers: [/data/a], jqPathExpressions: [.data.b], managedFieldsManagers: [operator]}]`),
		"web/a.yaml": configMap("web", "a: git, b: git, c: git, d: git"),
	}
	s.deploy(r)
	s.put("person", configMap("web", "a: theirs, b: theirs, d: theirs"))
	s.put("operator", configMap("web", "c: theirs"))
	s.deploy(r)
	testkit.Equal(t, "data", s.get("configmap", "web", "data"), `{"a":"theirs","b":"theirs","c":"theirs","d":"git"}`)
}

func TestAPlanOfAnEmptyClusterSeesWhatEarlierApplicationsCreate(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	plan, _ := s.plan(repo{
		"cluster/apps.yaml": kustomization("early", "targetNamespace: $NS-new") + kustomization("base", "") +
			kustomization("team, namespace: $NS-new", "serviceAccountName: team, targetNamespace: $NS-new, dependsOn: [{name: base, namespace: $NS}]") +
			helmRelease("shop", "targetNamespace: $NS-made, releaseName: shop, install: {createNamespace: true}"),
		"early/a.yaml": configMap("early", ""),
		"base/a.yaml":  object("v1", "Namespace", "$NS-new", "") + crd("$NS.example.com") + object("v1", "ServiceAccount", "team, namespace: $NS-new", ""),
		"team/a.yaml":  object("$NS.example.com/v1", "Thing", "thing", ""),
	}.withChart())
	testkit.Equal(t, "plan", plan, s.fill("early: created early\nbase: created $NS-new, created things.$NS.example.com, created team\nshop: created $NS-made, created shop\nteam: created thing"))
}

func TestAClusterThatFluxOrArgoCDRunsHasNoDifferences(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const flux = ", labels: {kustomize.toolkit.fluxcd.io/name: flux, kustomize.toolkit.fluxcd.io/namespace: $NS}"
	const helm = `, labels: {app.kubernetes.io/managed-by: Helm, helm.toolkit.fluxcd.io/name: shop, helm.toolkit.fluxcd.io/namespace: $NS},
  annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: $NS}`
	const argo = `, labels: {app.kubernetes.io/instance: argo}, annotations: {argocd.argoproj.io/tracking-id: "argo:apps/Deployment:$NS/argo", kubectl.kubernetes.io/last-applied-configuration: "{}"}`
	service := func(name string) string {
		return object("v1", "Service", name, "spec: {selector: {app: web}, ports: [{port: 80}]}")
	}
	s.put("kustomize-controller", deployment("flux"+flux, "nginx:1")+service("flux"+flux)+secret("flux"+flux, "a: hunter2")+configMap("old"+flux, "")+configMap("left"+flux, ""))
	s.put("create helm-controller", deployment("shop"+helm, "nginx:1")+service("shop"+helm))
	s.put("create argocd-controller", deployment("argo"+argo, "nginx:1")+service("argo"+argo))
	with := func(image string) repo {
		return repo{
			"cluster/apps.yaml": kustomization("flux", "targetNamespace: $NS, prune: true") + helmRelease("shop", "") +
				application("argo", `destination: {name: in-cluster, namespace: $NS}, source: `+folder("argo", "")),
			"flux/a.yaml": deployment("flux", image) + service("flux") + secret("flux", "a: hunter2"), "argo/a.yaml": deployment("argo", image) + service("argo"),
			"chart/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "chart/templates/a.yaml": deployment("shop", image) + service("shop"),
		}
	}
	version := s.get("deployment", "flux", "metadata.resourceVersion")
	plan, hunks := s.plan(with("nginx:1"))
	testkit.Equal(t, "plan", plan+hunks, "")

	for image, want := range map[string]int{"nginx:1": 0, "nginx:2": 3} {
		_, hunks = summary(testkit.Must(apps.Plan(t.Context(), s.entry, s.env(with(image)), apps.PlanOptions{Apply: apply.Options{DryRun: apply.DryRunClient}})))
		testkit.Equal(t, "lines that reading alone finds in\n"+hunks, strings.Count(hunks, "\n-"), want)
	}

	plan, hunks = s.plan(with("nginx:2"))
	testkit.Equal(t, "plan", plan, "flux: updated flux\nshop: updated shop\nargo: updated argo")
	testkit.Equal(t, "lines in\n"+hunks, [2]int{strings.Count(hunks, "\n-"), strings.Count(hunks, "\n+")}, [2]int{3, 3})
	testkit.Equal(t, "version", s.get("deployment", "flux", "metadata.resourceVersion"), version)

	// Drift is a difference and no conflict, and what Flux's inventory has besides would be pruned.
	testkit.Must(thole.ForKind[unstructured.Unstructured](s.admin, "deployment").Patch(t.Context(), "flux", types.MergePatchType, []byte(`{"spec":{"replicas":5}}`), thole.FieldManager("person")))
	s.put("admin", strings.NewReplacer("things", "kustomizations", "Thing", "Kustomization").Replace(crd("kustomize.toolkit.fluxcd.io")))
	inventory := func(name, entries string) string {
		return strings.Replace(kustomization(name, "prune: true"), "spec:", "status: {inventory: {entries: ["+entries+"]}}, spec:", 1)
	}
	s.put("admin", inventory("flux", "{id: $NS_flux_apps_Deployment, v: v1}, {id: $NS_old__ConfigMap, v: v1}, {id: $NS_gone_kustomize.toolkit.fluxcd.io_Kustomization, v: v1}")+
		inventory("gone", "{id: $NS_left__ConfigMap, v: v1}"))
	plan, _ = s.plan(with("nginx:1"))
	testkit.Equal(t, "plan", plan, "flux: updated flux, pruned old\ngone: removed, pruned left")
}

func TestHelmsReleaseAndHooksAreNoDifference(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	r := repo{
		"cluster/apps.yaml":           helmRelease("shop", "values: {colour: red}") + application("argo", `destination: {name: in-cluster, namespace: $NS}, source: `+folder("argo", "")),
		"argo/a.yaml":                 configMap("argo", "") + configMap("before, annotations: {argocd.argoproj.io/hook: PreSync}", ""),
		"chart/templates/hook.yaml":   configMap("hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}", ""),
		"chart/templates/random.yaml": `{apiVersion: v1, kind: Secret, metadata: {name: made}, stringData: {a: a{{ randAlphaNum 20 }} }}`,
	}.withChart()
	s.put("argocd-controller", r["argo/a.yaml"])
	testkit.Helm(t, "install", "shop", filepath.Join(r.write(t), "chart"), "--set", "colour=red", "--kubeconfig", sandboxtest.Kubeconfig(t), "-n", s.admin.Namespace())
	for _, d := range testkit.Must(apps.Plan(t.Context(), s.entry, s.env(r), apps.PlanOptions{})) {
		if testkit.Check(t, d.Err); d.Differs() {
			t.Error(summary([]apps.Difference{d}))
		}
	}
	testkit.Equal(t, "without leave to take it over", errors.Is(walkFrom(t, s.entry, s.env(r)).failure("shop"), release.ErrInHelm), true)
}

func TestWithAClusterFluxsSecretHasTheKeys(t *testing.T) {
	t.Parallel()
	s, key := newScene(t), sopstest.NewKey()
	s.put("admin", secret("keys", "age.agekey: "+key.Identity))
	with := func(name, more string) string { return kustomization(name, "path: ./web, "+more) }
	env := s.env(repo{
		"cluster/apps.yaml": with("named", "decryption: {provider: sops, secretRef: {name: keys}}") + with("absent", "decryption: {provider: sops, secretRef: {name: absent}}") +
			with("own", "") + with("tenant", "serviceAccountName: team"),
		"web/secret.yaml": key.Encrypt(t, "secret.yaml", secret("db", "password: hunter2"), "--encrypted-regex", "^stringData$"),
	})
	o := walkFrom(t, s.entry, env)
	o.field("named", "db", "stringData.password", "hunter2")
	o.fails("absent", "no key", "/absent is neither")
	env.Keys = testkit.Must(sops.FromSecret(key.Secret()))
	o = walkFrom(t, s.entry, env)
	o.field("own", "db", "stringData.password", "hunter2")
	o.fails("tenant", "no key")
}

func TestWithAClusterAChartOfAnOCIRepositoryHasItsDigestInItsVersion(t *testing.T) {
	t.Parallel()
	s, registry := newScene(t), registrytest.Start(t)
	chart := repo{"chart/templates/version.yaml": configMap("version", `is: "{{ .Chart.Version }}"`)}.withChart()
	registry.PushChart(t, filepath.Join(chart.write(t), "chart"), "charts")
	env := s.env(repo{"cluster/apps.yaml": helmRelease("shop", "chartRef: {kind: OCIRepository, name: shop}") +
		source("OCIRepository", "shop", `url: "oci://`+registry.Host+`/charts/shop", ref: {semver: "1.x"}`)})
	var fetcher apps.Fetcher
	defer fetcher.Close()
	env.Fetch = fetcher.Fetch
	revision := testkit.Must(oci.Loader{Isolated: true}.Resolve(t.Context(), oci.Source{URL: "oci://" + registry.Host + "/charts/shop:1.0.0"}))
	walkFrom(t, s.entry, env).field("shop", "version", "data.is", "1.0.0+"+strings.TrimPrefix(revision.Digest, "sha256:")[:12])
}

func TestArgoCDsRepositorySecretsGiveTheLogin(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	login := func(name, kind, fields string) string {
		return secret(name+", labels: {argocd.argoproj.io/secret-type: "+kind+"}", "password: "+name+", "+fields)
	}
	s.put("admin", login("wide", "repo-creds", `url: "https://other.invalid"`)+login("team", "repo-creds", `url: "https://other.invalid/team"`)+
		login("exact", "repository", `url: "https://other.invalid/team/a.git"`)+login("theirs", "repository", `url: "https://other.invalid/team/b", project: theirs`))
	for address, want := range map[string]string{
		"https://other.invalid/team/a": "exact", "https://other.invalid/team/b": "team", "https://other.invalid/teams/c": "wide", "https://other.invalid.example/team/a": "",
	} {
		env := s.env(repo{"cluster/apps.yaml": application("web", fmt.Sprintf("source: {repoURL: %q}", address))})
		env.Fetch = func(_ context.Context, r apps.Remote) (apps.Artifact, error) {
			return apps.Artifact{Files: repo{"a.yaml": configMap("is-"+string(r.Credentials["password"]), "")}.fs()}, nil
		}
		walkFrom(t, s.entry, env).has("web", "shop/is-"+want)
	}
}

func TestAReleaseKeepsWhatFluxHasAddedToItsChartsVersion(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	with := func(version string) repo {
		const options = "install: {disableWait: true}, upgrade: {disableWait: true}, chart: {spec: {chart: ./chart, " + fromItself
		return repo{
			"cluster/apps.yaml": helmRelease("commit", options+", reconcileStrategy: Revision}}") + helmRelease("files", options+", valuesFiles: [chart/values.yaml]}}"),
			"chart/Chart.yaml":  "{apiVersion: v2, name: shop, version: " + version + "}", "chart/values.yaml": "{colour: grey}",
			"chart/templates/a.yaml": `{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {is: "{{ .Chart.Version }}"}}`,
		}
	}
	for name, version := range map[string]string{"commit": "1.0.0+0123456789ab", "files": "1.0.0+3"} {
		testkit.Helm(t, "install", name, filepath.Join(with(version).write(t), "chart"), "--kubeconfig", sandboxtest.Kubeconfig(t), "-n", s.admin.Namespace())
	}
	plan, hunks := s.plan(with("1.0.0"))
	testkit.Equal(t, "plan", plan+hunks, "")
	for _, name := range []string{"commit", "files"} {
		testkit.Must(release.Import(t.Context(), s.admin, name, release.MoveOptions{}))
	}
	testkit.Equal(t, "changes after the import", s.deploy(with("1.0.0")), "")
	testkit.Equal(t, "changes of a new version", s.deploy(with("1.1.0")), "updated commit updated files")
	testkit.Equal(t, "version", s.get("configmap", "commit", "data.is"), `"1.1.0"`)
}

func TestTheChartsOfAnArgoCDKustomizationSeeTheCluster(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	o := walkFrom(t, s.entry, s.env(repo{
		"cluster/apps.yaml": application("live", "source: "+folder("web", "")) +
			application("given", "source: "+folder("web", "kustomize: {kubeVersion: 1.20.0, apiVersions: [example.com/v1]}")),
		"web/kustomization.yaml":     "helmCharts: [{name: shop, releaseName: shop}]",
		"web/charts/shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
		"web/charts/shop/templates/a.yaml": configMap("seen",
			`is: "{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }} {{ .Capabilities.APIVersions.Has "example.com/v1" }} {{ eq .Capabilities.KubeVersion.Minor "20" }}"`),
	}))
	o.field("live", "seen", "data.is", "true false false")
	o.field("given", "seen", "data.is", "false true true")
}

func TestAnArgoCDKustomizationIsBuiltOnceAlsoWithACluster(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	r := repo{
		"cluster/apps.yaml": application("web", "source: "+folder("web", "")), "web/kustomization.yaml": "helmCharts: [{name: shop, releaseName: shop}]",
		"web/charts/shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "web/charts/shop/templates/a.yaml": configMap("a", ""),
	}
	reads := func(env apps.Env) int64 {
		files := counting{env.Files, new(atomic.Int64)}
		env.Files = files
		walkFrom(t, s.entry, env).has("web", "shop/a")
		return files.n.Load()
	}
	testkit.Equal(t, "reads", reads(s.env(r)), reads(r.env()))
}

func TestReadingAloneFindsNoDifferenceInWhatFluxSpellsOtherwise(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// Flux sends a built-in object as its Go type writes it, and with the protocols of its ports.
	objects := func(service, deployment, container string) string {
		return object("v1", "Service", "web", "spec: {ports: [{port: 80, "+service+"}]}") + object("apps/v1", "Deployment", "web",
			"spec: {selector: {matchLabels: {a: b}}, "+deployment+"template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b, "+container+"}]}}}")
	}
	s.put("kustomize-controller", objects("protocol: TCP, targetPort: 0", "strategy: {}, minReadySeconds: 3, ",
		"ports: [{containerPort: 80, protocol: TCP}], env: [{name: E}], resources: {limits: {cpu: 500m, memory: 1Gi}}"))
	const container = `ports: [{containerPort: 80}], env: [{name: E, value: ""}], resources: {limits: {cpu: 0.5, memory: 1024Mi}}`
	for text, want := range map[string]string{
		objects("", "minReadySeconds: 3, ", container):                                 "",
		objects("", "", container):                                                     "-  minReadySeconds: 3",
		objects("", "minReadySeconds: 3, ", strings.Replace(container, "0.5", "2", 1)): "-            cpu: 500m +            cpu: 2",
	} {
		env := s.env(repo{"cluster/apps.yaml": kustomization("web", "targetNamespace: $NS"), "web/a.yaml": text})
		_, hunks := summary(testkit.Must(apps.Plan(t.Context(), s.entry, env, apps.PlanOptions{Apply: apply.Options{DryRun: apply.DryRunClient}})))
		changed := slices.DeleteFunc(strings.Split(hunks, "\n"), func(line string) bool { return !strings.HasPrefix(line, "- ") && !strings.HasPrefix(line, "+ ") })
		testkit.Equal(t, "lines", strings.Join(changed, " "), want)
	}
}
