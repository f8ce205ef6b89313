package apps_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/sops"
	"github.com/thole-dev/thole/status"
)

// declared returns the application that a document declares.
func declared(t *testing.T, document string) *apps.Application {
	t.Helper()
	e, err := apps.Expand(t.Context(), apps.Entry("cluster", "ops", "root"), repo{"cluster/apps.yaml": document}.env())
	testkit.Check(t, err)
	return e.Children[0]
}

// traits lists what is set of the fields that say how an application is deployed.
func traits(a *apps.Application) string {
	var all []string
	for _, trait := range []struct {
		name string
		set  bool
	}{
		{"wait", a.Wait}, {"suspend", a.Suspend}, {"manual", a.Manual}, {"heal", a.SelfHeal}, {"prune", a.Prune}, {"delete", a.DeleteOnRemoval},
		{"force", a.Force}, {"rollback", a.Rollback}, {"test", a.Test}, {"create", a.CreateNamespace},
	} {
		if trait.set {
			all = append(all, trait.name)
		}
	}
	return strings.Join(all, " ")
}

func TestADeclarationSaysHowToDeploy(t *testing.T) {
	t.Parallel()
	argo := "source: " + folder("web", "") + ", "
	const finalizer = "a, finalizers: [resources-finalizer.argocd.argoproj.io]"
	for _, c := range [][2]string{
		{kustomization("a", ""), "heal"},
		{kustomization("a", "prune: true, wait: true, force: true"), "wait heal prune delete force"},
		{kustomization("a", "prune: true, deletionPolicy: Orphan"), "heal prune"},
		{kustomization("a", "deletionPolicy: Delete"), "heal delete"},
		{kustomization("a", "deletionPolicy: WaitForTermination, suspend: true"), "suspend heal"},
		{kustomization("a, annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}", "prune: true"), "heal prune"},
		{kustomization("a, annotations: {kustomize.toolkit.fluxcd.io/reconcile: disabled}", "prune: true"), "suspend heal prune"},
		{kustomization("a, labels: {kustomize.toolkit.fluxcd.io/ssa: Ignore}", "prune: true"), "suspend heal prune"},
		{kustomization("a, annotations: {thole.dev/ignore: 'true'}", "prune: true"), "suspend heal prune"},
		{kustomization("a, annotations: {thole.dev/ignore: 'false'}", "prune: true"), "heal prune delete"},
		{application(finalizer+", annotations: {argocd.argoproj.io/skip-reconcile: 'true'}", argo+"syncPolicy: {automated: {}}"), "suspend"},
		{helmRelease("a", ""), "wait prune delete"},
		{helmRelease("a", "install: {createNamespace: true, disableWait: true}, driftDetection: {mode: enabled}, test: {enable: true}"), "heal prune delete test create"},
		{helmRelease("a", "upgrade: {remediation: {retries: -1}}, driftDetection: {mode: warn}"), "wait prune delete rollback"},
		{helmRelease("a", "upgrade: {remediation: {remediateLastFailure: true}}, suspend: true"), "wait suspend prune rollback"},
		{helmRelease("a", "upgrade: {remediation: {retries: 3}, strategy: {name: RetryOnFailure}}, install: {remediation: {retries: 3}}"), "wait prune delete"},
		{application("a", argo), "manual"},
		{application("a", argo+"syncPolicy: {automated: {enabled: false, prune: true}}"), "manual"},
		{application("a", argo+"syncPolicy: {automated: {}}"), ""},
		{application(finalizer, argo+"syncPolicy: {automated: {prune: true, selfHeal: true}, syncOptions: [CreateNamespace=true, Force=true]}"), "heal prune delete force create"},
		{application(finalizer, argo+"syncPolicy: {automated: {prune: true}, syncOptions: [Prune=confirm, Delete=false]}"), ""},
	} {
		a := declared(t, c[0])
		testkit.Check(t, a.Err)
		testkit.Equal(t, c[0], traits(a), c[1])
	}
}

func TestFluxsDefaultsAndNames(t *testing.T) {
	t.Parallel()
	for document, want := range map[string]time.Duration{
		kustomization("a", ""): 570 * time.Second, kustomization("a", "timeout: 1s"): 30 * time.Second, helmRelease("a", ""): 5 * time.Minute, helmRelease("a", "timeout: 1s"): time.Second,
	} {
		testkit.Equal(t, document, declared(t, document).Timeout, want)
	}
	// The long name is from the tests of Flux's helm-controller.
	for spec, want := range map[string]apps.Release{
		"":                      {"a", "ops", "ops"},
		"targetNamespace: shop": {"shop-a", "shop", "ops"},
		"targetNamespace: shop, releaseName: web, storageNamespace: store":                 {"web", "shop", "store"},
		"releaseName: release-name-with-very-long-name-which-is-longer-than-53-characters": {"release-name-with-very-long-name-which-i-788ca0d0d7b0", "ops", "ops"},
	} {
		testkit.Equal(t, spec, *declared(t, helmRelease("a", spec)).Release, want)
	}
	a := declared(t, kustomization("a", `serviceAccountName: team, dependsOn: [{name: b}, {name: c, namespace: other}], healthChecks: [{kind: Deployment, name: web, namespace: shop},
  {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: db}, {apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, name: git}]`))
	testkit.Equal(t, "references", fmt.Sprint(a.Account.User(), a.DependsOn, a.HealthChecks, a.WaitFor),
		"system:serviceaccount:ops:team[Kustomization ops/b Kustomization other/c] [{apps/v1 Deployment shop web}] [HelmRelease ops/db]")
}

func TestAFieldThatIsNotImplementedFailsItsApplicationByName(t *testing.T) {
	t.Parallel()
	argo, set := "source: "+folder("web", "")+", ", "template: {metadata: {name: x}}, "
	git := func(spec string) string {
		return kustomization("a", "path: ./web, sourceRef: {kind: GitRepository, name: git}") + source("GitRepository", "git", fmt.Sprintf("url: %q, ", ownURL)+spec)
	}
	for field, document := range map[string]string{
		"spec.kubeConfig":                             kustomization("a", "kubeConfig: {secretRef: {name: other}}"),
		"spec.dependsOn[0].readyExpr":                 kustomization("a", "dependsOn: [{name: fine, readyExpr: 'true'}]"),
		"spec.decryption.serviceAccountName":          kustomization("a", "decryption: {provider: sops, serviceAccountName: kms}"),
		"spec.targetnamespace":                        kustomization("a", "targetnamespace: shop"),
		`spec.sourceRef.kind: "Bucket"`:               kustomization("a", "sourceRef: {kind: Bucket, name: b}"),
		"spec.verify":                                 git("verify: {mode: HEAD, secretRef: {name: keys}}"),
		"spec.recurseSubmodules":                      git("recurseSubmodules: true"),
		"spec.chart.spec.verify":                      helmRelease("a", "chart: {spec: {chart: x, "+fromItself+", verify: {provider: cosign}}}"),
		"spec.upgrade.preserveValues":                 helmRelease("a", "upgrade: {preserveValues: true}"),
		"spec.test.filters":                           helmRelease("a", "test: {enable: true, filters: [{name: x}]}"),
		`spec.destination.server: "https://far.away"`: application("a", argo+`destination: {server: "https://far.away"}`),
		`spec.destination.name: "edge"`:               application("a", argo+`destination: {name: edge}`),
		"spec.source.plugin":                          application("a", "source: "+folder("web", "plugin: {}")),
		"spec.sources[1].directory.jsonnet":           application("a", "sources: ["+folder("web", "")+", "+folder("web", "directory: {jsonnet: {libs: [x]}}")+"]"),
		"spec.sourceHydrator":                         application("a", argo+"sourceHydrator: {}"),
		`"PrunePropagationPolicy=orphan"`:             application("a", argo+"syncPolicy: {syncOptions: [PrunePropagationPolicy=orphan]}"),
		`jqPathExpressions: ".a | length"`:            application("a", argo+`ignoreDifferences: [{kind: X, jqPathExpressions: [".a | length"]}]`),
		"spec.signatureKeys":                          application("a", argo+"project: p") + object("argoproj.io/v1alpha1", "AppProject", "p", "spec: {signatureKeys: [{keyID: A}]}"),
		"spec.generators[0].clusters":                 applicationSet("a", set+"generators: [{clusters: {}}]"),
		`spec.strategy.type: "RollingSync"`:           applicationSet("a", set+"strategy: {type: RollingSync}"),
	} {
		o := walk(t, repo{"cluster/apps.yaml": document + application("fine", argo+"info: [{name: a}], sourceHydrator: null"), "web/all.yaml": configMap("web", "")})
		if err := o.failure("a", field+" is not supported", "cluster/apps.yaml:"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: %v is not marked as unsupported", field, err)
		}
		o.has("fine", "shop/web")
	}
}

func TestAFaultOfADeclarationNamesTheField(t *testing.T) {
	t.Parallel()
	for want, document := range map[string]string{
		"spec.prune must be true or false":      kustomization("a", "prune: 'true'"),
		"spec.timeout must be a duration":       kustomization("a", "timeout: 5"),
		"spec.postBuild.substitute must be":     kustomization("a", "postBuild: {substitute: {A: 1}}"),
		"spec.sourceRef.kind is missing":        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "a", ""),
		"spec.path: the source has no folder a": kustomization("a", ""),
		"spec.path: ../up: the path leads out":  kustomization("a", "path: ../up"),
		"spec.healthCheckExprs":                 kustomization("a", "healthCheckExprs: [{apiVersion: a/v1, kind: A, current: 'a +'}]"),
		"exactly one of spec.chart and":         object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "a", "spec: {}"),
	} {
		walk(t, repo{"cluster/apps.yaml": document}).fails("a", want)
	}
}

func TestApplyOptionsFollowTheDeclaration(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": kustomization("web", `prune: true, timeout: 2m, healthCheckExprs: [{apiVersion: example.com/v1, kind: Thing, current: "status.up"}],
  ignore: [{paths: ["/spec/replicas", "/metadata/labels/a~1b"], target: {kind: Deploy.*}}]`) + kustomization("emptied", "prune: true") + kustomization("bare", "prune: true") + kustomization("wiped", "prune: true"),
		"wiped/a.yaml":     "",
		"web/all.yaml":     deployment("web", "nginx") + configMap("forced, annotations: {kustomize.toolkit.fluxcd.io/force: enabled}", ""),
		"emptied/a.yaml":   configMap("a", ""),
		"emptied/b.yaml":   "",
		"bare/README.text": "nothing",
	})
	options := o.of("web").ApplyOptions(apply.Options{Namespace: "other", FieldManager: "mine"})
	testkit.Equal(t, "options", fmt.Sprint(options.Namespace, " ", options.Set, " ", options.FieldManager, options.Prune, options.Timeout, options.Hooks == apply.HooksPlain), "ops web minetrue 2m0s true")
	web, forced := o.object("web", "web").Unstructured, o.object("web", "forced").Unstructured
	testkit.Equal(t, "recreation", [2]apply.Recreate{options.RecreateIf(web), options.RecreateIf(forced)}, [2]apply.Recreate{apply.RecreateNever, apply.RecreateOnChange})
	testkit.Equal(t, "yielded", fmt.Sprint(options.Yield(web), options.Yield(forced)), `[["spec"]["replicas"] ["metadata"]["labels"]["a/b"]] []`)
	judged, _ := options.Status(testkit.FromYAML[unstructured.Unstructured]("{apiVersion: example.com/v1, kind: Thing, status: {up: false}}"))
	testkit.Equal(t, "status", judged.State, status.Updating)
	for set, empty := range map[string]string{"emptied": "[emptied/b.yaml]", "bare": "[bare]", "wiped": "[wiped/a.yaml]"} {
		testkit.Equal(t, set, fmt.Sprint(o.of(set).Empty), empty)
		testkit.Equal(t, set+" prunes", o.of(set).ApplyOptions(apply.Options{}).Prune, false)
		testkit.Equal(t, set+" prunes if allowed", o.of(set).ApplyOptions(apply.Options{AllowEmpty: true}).Prune, true)
	}
}

func TestVariablesComeFromTheRepository(t *testing.T) {
	t.Parallel()
	from := func(references string) string { return "path: ./web, postBuild: {substituteFrom: [" + references + "]" }
	o := walk(t, repo{
		"cluster/apps.yaml": configMap("vars", "A: map, B: map, C: map") + secret("vars", "B: hunter2.example, C: secret") + secret("vars2, namespace: other", "A: x") +
			kustomization("known", from("{kind: ConfigMap, name: vars}, {kind: Secret, name: vars}, {kind: Secret, name: gone, optional: true}")+", substitute: {C: own}}") +
			kustomization("unknown", from("{kind: Secret, name: vars2}")+", substitute: {C: own}}") +
			kustomization("undefined", from("")+", substitute: {C: own}}"),
		"web/all.yaml": configMap("web", `a: "${A}", b: "${B/./-}", c: "${C}"`),
	})
	o.field("known", "web", "data", "{a: map, b: hunter2-example, c: own}")
	testkit.Equal(t, "shown", at(o.object("known", "web").Masked().Object, "data"), `{"a":"map","b":"(hidden)","c":"own"}`)
	testkit.Equal(t, "notes", len(o.of("known").Incomplete), 0)
	o.field("unknown", "web", "data.a", `"${A}"`)
	testkit.Equal(t, "notes", fmt.Sprint(o.of("unknown").Incomplete), "[its variables are not all known: Secret ops/vars2 is not in the repository, and there is no cluster to ask]")
	if err := o.failure("undefined", "web/all.yaml:", "variable A"); !errors.Is(err, manifest.ErrUndefined) {
		t.Error(err)
	}
}

func TestASecretsValueStaysHiddenInWhatIsMadeFromIt(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": secret("vars", "TOKEN: hunter2") + kustomization("outer", "postBuild: {substituteFrom: [{kind: Secret, name: vars}]}"),
		"outer/all.yaml":    helmRelease("shop", `values: {url: "https://${TOKEN}@db"}`) + kustomization("broken", `path: "./${TOKEN}"`) + helmRelease("plain", "values: {a: b}"),
	}.withChart())
	o.values("shop", "shop", `{colour: grey, url: "https://hunter2@db"}`)
	testkit.Equal(t, "shown", at(o.object("shop", "shop").Masked().Object, "data"), `{"namespace":"ops","values":"(hidden)"}`)
	testkit.Equal(t, "hidden without need", len(o.object("plain", "plain").Decrypted()), 0)
	if err := o.failure("broken", "(hidden)"); strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}

func TestASecretsValueStaysHiddenInAURL(t *testing.T) {
	t.Parallel()
	r := repo{"cluster/apps.yaml": secret("db", `password: "hunter2&<A b>"`) + helmRelease("shop", "valuesFrom: [{kind: Secret, name: db, valuesKey: password, targetPath: password}]")}.withChart()
	r["chart/templates/url.yaml"] = configMap("url", `url: "db://me:{{ .Values.password | urlquery }}@db"`)
	testkit.Equal(t, "shown", at(walk(t, r).object("shop", "url").Masked().Object, "data.url"), `"(hidden)"`)
}

func TestSOPSFilesAreDecryptedOrStoodInFor(t *testing.T) {
	t.Parallel()
	key := sopstest.NewKey()
	r := repo{
		"cluster/apps.yaml": kustomization("web", "targetNamespace: ops, decryption: {provider: sops, secretRef: {name: keys}}") +
			helmRelease("shop", "valuesFrom: [{kind: Secret, name: db, valuesKey: password, targetPath: password}]"),
		"web/kustomization.yaml": "{resources: [secret.yaml], secretGenerator: [{name: made, envs: [a.env], options: {disableNameSuffixHash: true}}]}",
		"web/secret.yaml":        key.Encrypt(t, "secret.yaml", secret("db", "password: hunter2"), "--encrypted-regex", "^stringData$"),
		"web/a.env":              key.Encrypt(t, "a.env", "A=b\n"),
	}.withChart()
	o := walk(t, r)
	o.has("web", "ops/db", "ops/made")
	testkit.Equal(t, "notes", fmt.Sprint(o.of("web").Incomplete), "[no key can decrypt its SOPS files, so their values are made up]")
	testkit.Equal(t, "a chart that needs the values is not expanded", errors.Is(o.failure("shop", "Secret ops/db is encrypted"), apps.ErrNotExpanded), true)

	env := r.env()
	env.Keys = testkit.Must(sops.FromSecret(key.Secret()))
	o = walkFrom(t, apps.Entry("cluster", "ops", "root"), env)
	o.field("web", "db", "stringData.password", "hunter2")
	o.field("web", "made", "data.A", "Yg==")
	o.values("shop", "shop", "{colour: grey, password: hunter2}")
}

func TestADecryptedConfigMapIsAsSecretAsASecret(t *testing.T) {
	t.Parallel()
	key := sopstest.NewKey()
	env := repo{
		"cluster/vars.yaml": key.Encrypt(t, "vars.yaml", configMap("vars", `A: hunter2, values: "{a: hunter3}"`), "--encrypted-regex", "^data$"),
		"cluster/apps.yaml": kustomization("web", "postBuild: {substituteFrom: [{kind: ConfigMap, name: vars}]}") + helmRelease("shop", "valuesFrom: [{kind: ConfigMap, name: vars, valuesKey: values}]"),
		"web/a.yaml":        configMap("web", `a: "${A}"`),
	}.withChart().env()
	env.Keys = testkit.Must(sops.FromSecret(key.Secret()))
	o := walkFrom(t, entry, env)
	testkit.Equal(t, "shown", at(o.object("web", "web").Masked().Object, "data.a")+at(o.object("shop", "shop").Masked().Object, "data.values"), `"(hidden)""(hidden)"`)
}

func TestAHelmReleasesValuesAreMergedAsFluxDoes(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{
		"cluster/apps.yaml": configMap("first", `values.yaml: "{a: first, b: first, c: first}", other: "{b: other, in: {x: late}}", number: "7", quoted: "'7'", list: "a,b"`) +
			helmRelease("shop", `values: {c: own, in: {x: own, path: own}, env: [{name: A}]}, valuesFrom: [{kind: ConfigMap, name: first},
  {kind: ConfigMap, name: first, valuesKey: number, targetPath: in.path}, {kind: ConfigMap, name: first, valuesKey: quoted, targetPath: "env[0].value"},
  {kind: ConfigMap, name: first, valuesKey: list, targetPath: text, literal: true}, {kind: ConfigMap, name: first, valuesKey: other},
  {kind: ConfigMap, name: first, valuesKey: absent, optional: true}, {kind: Secret, name: absent, optional: true}]`) +
			helmRelease("files", "chart: {spec: {chart: chart, "+fromItself+", valuesFiles: [./prod.yaml, absent.yaml], ignoreMissingValuesFiles: true}}") +
			helmRelease("nokey", "valuesFrom: [{kind: ConfigMap, name: first, valuesKey: absent}]") +
			helmRelease("away", "valuesFrom: [{kind: Secret, name: absent}]"),
		"prod.yaml": "{size: large}",
	}.withChart())
	o.values("shop", "shop", `{a: first, b: other, c: own, colour: grey, in: {x: own, path: 7}, env: [{name: A, value: "7"}], text: "a,b"}`)
	o.values("files", "files", "{size: large}")
	o.fails("nokey", "ConfigMap ops/first has no key absent")
	testkit.Equal(t, "not expanded", errors.Is(o.failure("away", "Secret ops/absent"), apps.ErrNotExpanded), true)
}

func TestPostRenderersAndCRDPolicies(t *testing.T) {
	t.Parallel()
	const renderers = `postRenderers: [{kustomize: {images: [{name: nginx, newTag: "2"}], patches: [{target: {name: .*}, patch: '[{"op": "add", "path": "/metadata/labels", "value": {"patched": "yes"}}]'}]}}]`
	r := repo{
		"cluster/apps.yaml": helmRelease("all", "targetNamespace: shop, commonMetadata: {labels: {team: a}}, "+renderers) +
			helmRelease("nohooks", "postRenderStrategy: nohooks, install: {crds: Skip}, "+renderers),
		"chart/crds/crd.yaml":       crd("example.com"),
		"chart/templates/web.yaml":  deployment("web", "nginx:1"),
		"chart/templates/hook.yaml": configMap("hook, annotations: {helm.sh/hook: pre-install}", ""),
	}.withChart()
	o := walk(t, r)
	o.has("all", "shop/hook", "shop/shop-all", "shop/web", "things.example.com")
	o.field("all", "web", "spec.template.spec.containers.0.image", "nginx:2")
	o.field("all", "web", "metadata.labels", `{patched: "yes", team: a}`)
	o.field("all", "hook", "metadata.labels.patched", `"yes"`)
	o.field("all", "things.example.com", "metadata.labels", "null")
	testkit.Equal(t, "source", o.object("all", "web").Source.File, "chart/templates/web.yaml")
	o.has("nohooks", "ops/hook", "ops/nohooks", "ops/web")
	o.field("nohooks", "hook", "metadata.labels", "null")
}

func TestAMisspeltDeclarationIsNoOrdinaryObject(t *testing.T) {
	t.Parallel()
	for text, meant := range map[string]string{
		strings.Replace(helmRelease("a", ""), "HelmRelease", "HelmRelase", 1):           "HelmRelease in helm.toolkit.fluxcd.io",
		strings.Replace(kustomization("a", ""), "kustomize.", "Kustomize.", 1):          "Kustomization in kustomize.toolkit.fluxcd.io",
		strings.Replace(applicationSet("a", ""), "ApplicationSet", "Applicationset", 1): "ApplicationSet in argoproj.io",
	} {
		walk(t, repo{"cluster/apps.yaml": text}).fails("root", "cluster/apps.yaml:2", "did you mean "+meant)
	}
	walk(t, repo{"cluster/apps.yaml": object("argoproj.io/v1alpha1", "Rollout", "a", "")}).has("root", "a")
}

func TestAnUndefinedVariableIsAsTheRepositorysOwnFluxHasIt(t *testing.T) {
	t.Parallel()
	const gate = ", args: ['--feature-gates=Other=true,StrictPostBuildSubstitutions="
	for container, lenient := range map[string]bool{
		"image: 'flux/kustomize-controller:v1.8.5'":                     true,
		"image: 'flux/kustomize-controller:v1.8.5'" + gate + "true']":   false,
		"image: 'flux/kustomize-controller:v1.10.0'":                    false,
		"image: 'flux/kustomize-controller:v1.10.0'" + gate + "false']": true,
		"image: 'flux/kustomize-controller@sha256:0'":                   false,
	} {
		env := repo{
			"cluster/apps.yaml": kustomization("all", "") + object("apps/v1", "Deployment", "kustomize-controller", "spec: {template: {spec: {containers: [{"+container+"}]}}}"),
			"all/apps.yaml":     kustomization("web", "postBuild: {substitute: {B: b}}"), "web/all.yaml": configMap("web", `k: "a${A}${B}${C:=c}"`),
		}.env()
		if !lenient {
			walkFrom(t, entry, env).fails("web", "variable A")
		}
		env.AllowUndefined = !lenient
		walkFrom(t, entry, env).field("web", "web", "data.k", "abc")
	}
}

func TestTheLabelOfKustomizeLacksThisProgramsVersion(t *testing.T) {
	t.Parallel()
	o := walk(t, repo{"cluster/apps.yaml": kustomization("web", ""), "web/kustomization.yaml": "{resources: [a.yaml], buildMetadata: [managedByLabel]}", "web/a.yaml": configMap("a", "")})
	o.field("web", "a", "metadata.labels", "{app.kubernetes.io/managed-by: kustomize-v5}")
}
