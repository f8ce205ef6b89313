package gitops_test

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

const asTenant = "serviceAccountName: tenant"

// tenantMay lets the account "tenant" do anything to the resources in one namespace.
func tenantMay(namespace, resources string) string {
	return strings.NewReplacer("WHERE", namespace, "WHAT", resources).Replace(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tenant, namespace: WHERE}, rules: [{apiGroups: [""], resources: [WHAT], verbs: ["*"]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: WHERE},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}, subjects: [{kind: ServiceAccount, name: tenant, namespace: $NS}]}
`)
}

func TestATenantAndItsChildrenAreHeldToItsAccount(t *testing.T) {
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}}"
	s := newAppScene(t, withChart(`(lookup "v1" "Secret" .Release.Namespace "private").data.k`, files{
		entry:           tenantMay("$NS", "configmaps") + flux("team", asTenant),
		"team/all.yaml": configMap("team", "1") + flux("child"), "child/all.yaml": configMap("child", "1"),
	}))
	s.create("other", "{apiVersion: v1, kind: Secret, metadata: {name: private}, stringData: {k: hunter2}}")
	r := s.start()
	s.awaitStates(r, "team", "synced", "child", "synced")
	r.stop()
	for _, change := range []files{
		{"team/more.yaml": role},
		{"child/more.yaml": role},
		{"team/more.yaml": helmRelease("looks")},
		{"team/more.yaml": helmRelease("values", "valuesFrom: [{kind: Secret, name: private, valuesKey: k, targetPath: k}]")},
		{"team/more.yaml": flux("vars", "path: ./child", "postBuild: {substituteFrom: [{kind: Secret, name: private}]}")},
	} {
		s.push(change)
		s.fails(s.try(), "system:serviceaccount:$NS:tenant")
		for name := range change {
			s.push(files{name: ""})
		}
	}
	s.push(files{"team/more.yaml": flux("other", "path: ./child", "serviceAccountName: admin")})
	s.fails(s.try(), "may not declare")
	_, err := thole.For[rbacv1.ClusterRole](s.admin).Get(t.Context(), s.admin.Namespace())
	testkit.Equal(t, "the ClusterRole is absent", apierrors.IsNotFound(err), true)
	s.expect("team", "1", "child", "1", "looks", absent, "values", absent)

	// It is removed with its own rights, which go only after it.
	s.push(files{entry: configMap("rest", "1")})
	s.sync()
	s.expect("team", absent, "child", absent)
	for _, request := range s.proxy.Requests(faultproxy.Verb("delete"), faultproxy.Path("/configmaps/team")) {
		testkit.Equal(t, "the user", request.Header.Get("Impersonate-User"), s.expand("system:serviceaccount:$NS:tenant"))
	}
	testkit.Equal(t, "bindings", len(testkit.Must(thole.For[rbacv1.RoleBinding](s.admin).List(t.Context())).Items), 0)
}

func TestATenantCannotKeepWhatItMayNotWrite(t *testing.T) {
	const grant = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: grant}}"
	s := newAppScene(t, files{entry: tenantMay("$NS", "configmaps") + flux("admin") + flux("team", asTenant), "admin/all.yaml": configMap("admin", "1"), "team/all.yaml": configMap("team", "1")})
	for _, text := range []string{grant, "# ServiceAccount grant\n{{{"} {
		s.push(files{"admin/grant.yaml": grant})
		_ = s.try() // The tenant may still be broken.
		testkit.Must(thole.For[corev1.ServiceAccount](s.admin).Get(t.Context(), "grant"))
		s.push(files{"admin/grant.yaml": "", "team/grant.yaml": text})
		s.fails(s.try(), "Kustomization $NS/team")
		_, err := thole.For[corev1.ServiceAccount](s.admin).Get(t.Context(), "grant")
		testkit.Equal(t, "it is pruned in spite of "+text, apierrors.IsNotFound(err), true)
	}

	// What it is given the right to in the same commit does move.
	s.push(files{"admin/grant.yaml": grant, "team/grant.yaml": ""})
	s.sync()
	uid := testkit.Must(thole.For[corev1.ServiceAccount](s.admin).Get(t.Context(), "grant")).UID
	s.push(files{entry: tenantMay("$NS", "configmaps, serviceaccounts") + flux("admin") + flux("team", asTenant), "admin/grant.yaml": "", "team/grant.yaml": grant})
	s.sync()
	testkit.Equal(t, "the UID", testkit.Must(thole.For[corev1.ServiceAccount](s.admin).Get(t.Context(), "grant")).UID, uid)
}

func TestARenameRunsNoDeleteHookAndAReleaseKeepsItsSet(t *testing.T) {
	repository := withChart("randAlphaNum 12", files{entry: flux("web"), "web/all.yaml": helmRelease("web", "releaseName: web")})
	repository["chart/templates/hook.yaml"] = configMap("farewell", "1", "annotations: {helm.sh/hook: pre-delete}")
	s := newAppScene(t, repository)
	hooks := func() int {
		return s.proxy.Count(faultproxy.Writes, func(r faultproxy.Request) bool { return strings.Contains(string(r.Body), `"name":"farewell"`) })
	}
	s.sync()
	password, uid := s.value("web"), s.object("web").UID
	for _, name := range []string{"renamed", "web"} {
		s.push(files{entry: flux(name, "path: ./web")})
		s.sync()
		testkit.Equal(t, "hooks", hooks(), 0)
		s.expect("web", password)
		s.expectMember("web", uid, "web.helmrelease")
	}
	s.push(files{"web/all.yaml": helmRelease("other", "releaseName: web")})
	s.sync()
	s.expectMember("web", uid, "other")
	s.expect("web", password)
	testkit.Equal(t, "hooks", hooks(), 0)
	s.push(files{entry: configMap("rest", "1")})
	s.sync()
	testkit.Equal(t, "the hook has run", hooks() > 0, true)
}

func TestATenantNeedsNoRightsWhereItIsDeclared(t *testing.T) {
	s := newAppScene(t, files{
		entry:           "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-team}}\n" + tenantMay("$NS-team", "configmaps") + flux("team", asTenant, "targetNamespace: $NS-team"),
		"team/all.yaml": configMap("team", "1") + configMap("old", "1"),
	})
	r := s.start()
	s.awaitStates(r, "team", "synced")
	s.awaitCommit(r, s.push(files{"team/all.yaml": configMap("team", "2")}))
	testkit.Equal(t, "ConfigMaps", len(testkit.Must(thole.For[corev1.ConfigMap](s.admin).In(s.expand("$NS-team")).List(t.Context())).Items), 1)
}

func writeChart(t *testing.T, chart files) string {
	dir := t.TempDir()
	for name, text := range chart {
		name = filepath.Join(dir, name)
		testkit.Check(t, os.MkdirAll(filepath.Dir(name), 0o700))
		testkit.Check(t, os.WriteFile(name, []byte(text), 0o600))
	}
	return filepath.Join(dir, "chart")
}

func TestOneRunBringsUpARepositoryWithASecretARegistrysChartAndATenant(t *testing.T) {
	registry, key := registrytest.Start(t), sopstest.NewKey()
	chart := writeChart(t, withChart(`printf "%s %s %s" .Chart.Version .Values.password (randAlphaNum 12)`, files{}))
	registry.PushChart(t, chart, "charts")
	s := newAppScene(t, files{
		entry: flux("secrets", "decryption: {provider: sops, secretRef: {name: keys}}") + flux("infra", dependsOn("secrets"), "wait: true") +
			flux("tenants", dependsOn("infra")) + flux("broken") + flux("behind", dependsOn("broken")),
		"secrets/db.yaml": key.Encrypt(t, "db.yaml", "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  password: hunter2\n", sopstest.DataOnly),
		"infra/all.yaml": `{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts}, spec: {type: oci, insecure: true, url: "oci://` + registry.Host + `/charts"}}
---
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: infra}, spec: {interval: 10m,
  chart: {spec: {chart: chart, version: 1.x, sourceRef: {kind: HelmRepository, name: charts}}}, valuesFrom: [{kind: Secret, name: db, valuesKey: password, targetPath: password}]}}`,
		"tenants/all.yaml": tenantMay("$NS", "configmaps") + flux("team", asTenant), "team/all.yaml": configMap("team", "1"),
		"broken/all.yaml": "kind: [", "behind/all.yaml": configMap("behind", "1"),
	})
	testkit.Must(thole.For[corev1.Secret](s.admin).Create(t.Context(), testkit.FromYAML[corev1.Secret]("{metadata: {name: keys}, stringData: {age.agekey: "+key.Identity+"}}")))
	s.fails(s.try(), "broken/all.yaml")
	s.expect("team", "1", "behind", absent)
	testkit.Equal(t, "applied", s.order("apply", "db", "infra", "team"), "db infra team")
	first := s.value("infra")
	testkit.Equal(t, "the chart's ConfigMap", first[:len(first)-12], "1.0.0 hunter2 ")

	// A restart makes up no new value, and a new version in the registry is found.
	s.proxy.Forget()
	r := s.start()
	s.eventually("the tenant is in sync", func() bool {
		return strings.Contains(r.metrics(), s.expand(`in_sync{application="$NS/team",kind="Kustomization",set="$NS/s"} 1`))
	})
	s.expectNoWrites()
	registry.PushChart(t, chart, "charts", "--version", "1.1.0")
	s.eventually("the chart is upgraded", func() bool { return strings.HasPrefix(s.value("infra"), "1.1.0 hunter2") })
}

func TestAChartsFailedTestHoldsUpItsDependants(t *testing.T) {
	repository := withChart("1", files{entry: helmRelease("db", "test: {enable: true}") + helmRelease("web", dependsOn("db"))})
	repository["chart/templates/test.yaml"] = configMap("test", "1", `annotations: {helm.sh/hook: test}`, `labels: {"not valid": x}`)
	s := newAppScene(t, repository)
	s.fails(s.try(), "HelmRelease $NS/db", "not valid")
	s.expect("db", "1", "web", absent)
	s.push(files{"chart/templates/test.yaml": configMap("test", "1", `annotations: {helm.sh/hook: test}`)})
	s.sync()
	s.expect("test", "1", "web", "1")
	s.sync()
	s.expectNoWrites()
}

func TestTakingOverChangesNoPodTemplate(t *testing.T) {
	deployment := func(name, marks, more string) string {
		return "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: " + name + ", " + marks + "}\nspec:\n  selector: {matchLabels: {a: b}}\n" +
			"  template:\n    metadata: {labels: {a: b}}\n    spec:\n      containers:\n      - name: c\n        image: registry.invalid/c:1\n" + more
	}
	repository := withChart("1", files{"flux/all.yaml": deployment("flux", "", ""), "argo/all.yaml": deployment("argo", "", "")})
	repository["chart/templates/pods.yaml"] = deployment("helm", "", "        args: [{{ randAlpha 12 }}]\n")
	s := newAppScene(t, repository)
	s.push(files{entry: flux("flux") + s.argo("argo", "syncPolicy: {automated: {}}") + helmRelease("helm", "install: {disableWait: true}", "values: {a: b}")})
	s.create("kustomize-controller", deployment("flux", "labels: {kustomize.toolkit.fluxcd.io/name: flux, kustomize.toolkit.fluxcd.io/namespace: $NS}", ""))
	s.create("argocd-controller", deployment("argo", `annotations: {argocd.argoproj.io/tracking-id: "argo:apps/Deployment:$NS/argo"}`, ""))
	testkit.Helm(t, "install", "helm", writeChart(t, repository), "--set", "a=b", "--kubeconfig", sandboxtest.Kubeconfig(t))
	deployments := thole.For[appsv1.Deployment](s.admin)
	before := testkit.Must(deployments.List(t.Context())).Items

	s.fails(s.try(), "Flux Kustomization", "Argo CD application", "HelmRelease $NS/helm")
	s.sync(func(o *gitops.Options) { o.Apps.TakeOver = true })
	for i, after := range testkit.Must(deployments.List(t.Context())).Items {
		testkit.Equal(t, "the set", after.Annotations["thole.dev/set"], s.expand("$NS/"+after.Name))
		testkit.Equal(t, "the UID", after.UID, before[i].UID)
		testkit.Equal(t, after.Name+" has the same spec", reflect.DeepEqual(after.Spec, before[i].Spec), true)
	}
	testkit.Equal(t, "Helm's records", len(testkit.Must(thole.For[corev1.Secret](s.admin).List(t.Context(), thole.Labels("owner=helm"))).Items), 0)
	testkit.Equal(t, "the first revision", testkit.Must(apply.History(t.Context(), s.admin, "", "helm"))[0].Source.Chart, "chart")
	s.sync()
	s.expectNoWrites()
}

func TestTheSyncNeedsNoRightToListATenantsObjects(t *testing.T) {
	account := func(name string) string {
		return "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + name + "}}\n"
	}
	rights := tenantMay("$NS", "serviceaccounts, configmaps")
	s := newAppScene(t, files{entry: rights + flux("team", asTenant, "prune: false", "deletionPolicy: Delete"), "team/all.yaml": account("left") + account("deleted")})
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("serviceaccounts"), func(r faultproxy.Request) bool { return r.Header.Get("Impersonate-User") == "" })
	s.sync()
	for _, change := range []files{{"team/all.yaml": account("deleted")}, {entry: rights}} {
		s.push(change)
		s.sync()
	}
	accounts := thole.For[corev1.ServiceAccount](s.admin)
	testkit.Must(accounts.Get(t.Context(), "left"))
	_, err := accounts.Get(t.Context(), "deleted")
	testkit.Equal(t, "the other is deleted", apierrors.IsNotFound(err), true)
}
