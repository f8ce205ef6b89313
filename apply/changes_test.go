package apply_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// settled checks that the documents are now unchanged, and that finding this out writes nothing.
func (s *scene) settled(o apply.Options, documents ...string) {
	s.Helper()
	if result := s.run(o, documents...); result.Count(apply.Unchanged) != len(documents) {
		s.Fatalf("a second run did %q", actionsOf(result))
	}
	s.wroteNothing()
}

func withPod(document, spec string) string {
	return strings.Replace(document, "nodeSelector:", spec+", nodeSelector:", 1)
}

func TestChangesThatAServerSideApplyGetsWrong(t *testing.T) {
	const pod, container = "spec.template.spec.", "spec.template.spec.containers.0."
	web := func(container string) string { return deploymentDoc("replicas: 0,", container) }
	for _, c := range []struct{ name, object, before, edit, after, path, want string }{
		{"a dropped account", "deployment/web", withPod(web(""), "serviceAccountName: a"), "", web(""), pod + "serviceAccountName", "<nil>"},
		{"a dropped alias", "deployment/web", withPod(web(""), "serviceAccount: a"), "", web(""), pod + "serviceAccountName", "<nil>"},
		{"a changed alias", "deployment/web", withPod(web(""), "serviceAccount: a"), "", withPod(web(""), "serviceAccount: b"), pod + "serviceAccountName", "b"},
		{"a dropped policy", "service/a", serviceDoc("a", "ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]"), "", serviceDoc("a", "ports: [{port: 80}]"), "spec.ipFamilyPolicy", "SingleStack"},
		{"an emptied section", "deployment/web", web("securityContext: {runAsUser: 1},"), "", web("securityContext: {},"), container + "securityContext", "map[]"},
		{"a variable set twice", "deployment/web", web("env: [{name: A, value: a}],"), "", web(`env: [{name: A, value: a}, {name: A, value: "$(A)b"}],`), container + "env", "[map[name:A value:a] map[name:A value:$(A)b]]"},
		{"a variable no longer set twice", "deployment/web", web("env: [{name: A, value: a}, {name: A, value: b}],"), "", web("env: [{name: B, value: b}],"), container + "env", "[map[name:B value:b]]"},
		{
			"a port under two names", "deployment/web", web("ports: [{containerPort: 80, name: a}, {containerPort: 80, name: b}],"), "",
			web("ports: [{containerPort: 80, name: a}, {containerPort: 80, name: c}],"), container + "ports", "[map[containerPort:80 name:a protocol:TCP] map[containerPort:80 name:c protocol:TCP]]",
		},
		{
			"a value against a reference", "deployment/web", web("env: [{name: A, value: a}],"), `[{"op":"replace","path":"/spec/template/spec/containers/0/env","value":[{"name":"A","value":"b"},{"name":"THEIRS"}]}]`,
			web("env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}],"), container + "env", "[map[name:A valueFrom:map[fieldRef:map[apiVersion:v1 fieldPath:metadata.name]]] map[name:THEIRS]]",
		},
		{
			"an edited list key", "service/a", serviceDoc("a", "ports: [{name: a, port: 80}]"), `{"spec":{"ports":[{"name":"a","port":81},{"name":"theirs","port":90}]}}`,
			serviceDoc("a", "ports: [{name: a, port: 80}]"), "spec.ports", "[map[name:a port:80 protocol:TCP targetPort:80] map[name:theirs port:90 protocol:TCP targetPort:90]]",
		},
		{
			"an injected field in a dropped section", "deployment/web", web("livenessProbe: {tcpSocket: {port: 80}},"),
			`[{"op":"add","path":"/spec/template/spec/containers/0/livenessProbe/initialDelaySeconds","value":5}]`, web(""), container + "livenessProbe", "<nil>",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			s.planAndRun(asSet(), c.before)
			s.settled(asSet(), c.before)
			options := asSet()
			if c.edit != "" {
				s.patch("x", c.object, c.edit)
				options = asSet(forcing)
			}
			s.did(s.planAndRun(options, c.after), c.object+" updated")
			s.has(c.object, c.path, c.want)
			s.settled(asSet(), c.after)
			s.settled(apply.Options{}, c.after)
		})
	}
}

func TestOverwritingRespectsOtherManagers(t *testing.T) {
	s := newScene(t)
	web := func(tag string) string {
		return deploymentDoc("replicas: 0,", "image: registry.invalid/web:"+tag+", env: [{name: A, value: a}, {name: A, value: b}],")
	}
	s.run(asSet(), web("1"))
	s.patch("painter", "deployment/web", `[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"other"},{"op":"add","path":"/spec/paused","value":true}]`)
	s.refused(asSet(), []string{`spec.template.spec.containers[name="app"].image is owned by "painter"`}, web("2"))
	s.did(s.planAndRun(asSet(forcing), web("2")), "deployment/web updated")
	s.has("deployment/web", "spec.paused", "true")
	s.did(s.run(asSet(), accountDoc), "serviceaccount/new created", "deployment/web pruned")
}

func TestChangesThatNeedANewObject(t *testing.T) {
	indexed := func(n int) string {
		return jobDoc("a", fmt.Sprintf("suspend: true, completionMode: Indexed, parallelism: 2, completions: %d,", n), "a")
	}
	pod := func(spec string) string { return withPod(podDoc("a", "image: registry.invalid/a"), spec) }
	for name, c := range map[string][3]string{
		"no longer headless":  {"service/a", serviceDoc("a", "clusterIP: None, ports: [{port: 80}]"), serviceDoc("a", "ports: [{port: 80}]")},
		"headless to a port":  {"service/a", serviceDoc("a", "clusterIPs: [None], clusterIP: None, ports: [{port: 80}]"), serviceDoc("a", "type: NodePort, ports: [{port: 80}]")},
		"completions":         {"job/a", indexed(4), indexed(6)},
		"tolerations":         {"pod/a", pod("tolerations: [{key: a}]"), pod("tolerations: [{key: b}]")},
		"a longer deadline":   {"pod/a", pod("activeDeadlineSeconds: 900"), pod("activeDeadlineSeconds: 990")},
		"another gate":        {"pod/a", pod("schedulingGates: [{name: a}]"), pod("schedulingGates: [{name: b}]")},
		"a gated pod's nodes": {"pod/a", pod("schedulingGates: [{name: a}]"), strings.Replace(pod("schedulingGates: [{name: a}]"), "absent: node", "absent: other", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), c[1])
			s.is(s.refusal(asSet(), nil, c[2]), apply.ErrImmutable)
			s.did(s.planAndRun(asSet(recreating), c[2]), c[0]+" recreated")
			s.settled(asSet(recreating), c[2])
		})
	}
}

func TestEmptyAndNullValuesOfCustomResources(t *testing.T) {
	s := newScene(t)
	s.run(apply.Options{}, widgetDefinitionDoc(`properties: {size: {type: integer}, backup: {type: object, properties: {days: {type: integer}}},
	  values: {type: object, x-kubernetes-preserve-unknown-fields: true}}`))
	for _, step := range [][2]string{
		{"size: 1, backup: null", "map[size:1]"},
		{"backup: {days: 7}, values: {a: {b: 1}}", "map[backup:map[days:7] values:map[a:map[b:1]]]"},
		{"backup: {}, values: {a: {}}", "map[backup:map[] values:map[a:map[]]]"},
		{"size: null, backup: {days: null}, values: {a: null}", "map[backup:map[] values:map[a:<nil>]]"},
		{"", "map[]"},
	} {
		s.planAndRun(asSet(), widgetDoc("one", step[0]))
		s.has(theWidget, "spec", step[1])
		s.settled(asSet(), widgetDoc("one", step[0]))
	}
}

// versionedDoc takes the properties of the spec in each version, as in "v1: size: {type: integer}". The first is stored.
func versionedDoc(versions ...string) string {
	for i, version := range versions {
		name, properties, _ := strings.Cut(version, ": ")
		versions[i] = fmt.Sprintf(`{name: %s, served: true, storage: %v, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object,
		  properties: {spec: {type: object, properties: {%s}}, status: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}`, name, i == 0, properties)
	}
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example},
	  spec: {group: $NS.example, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [` + strings.Join(versions, ", ") + `]}}`
}

func TestInstancesFollowTheirCRD(t *testing.T) {
	const size, mode = "size: {type: integer}", ", mode: {type: string}"
	at := func(version, spec string) string {
		return strings.Replace(widgetDoc("one", spec), "/v1", "/"+version, 1)
	}
	t.Run("a version that owns fields is removed", func(t *testing.T) {
		s := newScene(t)
		s.run(asSet(), versionedDoc("v1: "+size, "v1alpha1: "+size), at("v1alpha1", "size: 1"))
		widgets, name := s.resource("widgets.v1alpha1.$NS.example/one")
		_, err := widgets.Status().Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":{"seen":1}}`), thole.FieldManager("operator"))
		s.must(err)
		s.run(asSet(), versionedDoc("v1: "+size), at("v1", "size: 2"))
		s.eventually("the version is gone", func() bool {
			_, err := widgets.Get(t.Context(), name)
			return err != nil
		})
		s.planAndRun(asSet(), versionedDoc("v1: "+size), at("v1", "size: 3"))
		s.has(theWidget, "spec", "map[size:3]")
		s.has(theWidget, "status", "map[seen:1]")
	})
	t.Run("the new version has a new default", func(t *testing.T) {
		s := newScene(t)
		crd := versionedDoc("v1: "+size, "v2: "+size+", mode: {type: string, default: safe}")
		s.run(asSet(), crd, at("v1", "size: 1"))
		s.planAndRun(asSet(), crd, at("v2", "size: 2"))
		s.has(theWidget, "spec.size", "2")
		s.settled(asSet(), crd, at("v2", "size: 2"))
	})
	t.Run("a field changes its type", func(t *testing.T) {
		s := newScene(t)
		s.run(asSet(), versionedDoc("v1: "+size), at("v1", "size: 1"))
		documents := []string{versionedDoc("v1: size: {type: object, properties: {min: {type: integer}}}"), at("v1", "size: {min: 1}")}
		s.planAndRun(asSet(), documents...)
		s.has(theWidget, "spec", "map[size:map[min:1]]")
		s.settled(asSet(), documents...)
	})
	t.Run("a lost field comes back", func(t *testing.T) {
		s := newScene(t)
		widget := at("v1", "size: 1, mode: safe")
		s.run(apply.Options{}, versionedDoc("v1: "+size+mode))
		s.run(asSet(), widget)
		s.run(apply.Options{}, versionedDoc("v1: "+size))
		s.eventually("it is lost", func() bool { return fmt.Sprint(s.get(theWidget).Object["spec"]) == "map[size:1]" })
		s.refused(asSet(), []string{"mode"}, widget)
		s.patch("x", theWidget, `{"metadata":{"labels":{"touched":"yes"}}}`)
		s.run(apply.Options{}, versionedDoc("v1: "+size+mode))
		s.eventually("it is applied again", func() bool {
			_, err := s.try(asSet(), widget)
			return err == nil
		})
		s.has(theWidget, "spec.mode", "safe")
	})
}

const twice = "env: [{name: A, value: a}, {name: A, value: b}],"

func TestListsThatOnlyAPlainWriteTakes(t *testing.T) {
	s := newScene(t)
	always := apply.Options{Recreate: apply.RecreateAlways}
	for _, web := range []string{deploymentDoc("", twice), withPod(deploymentDoc("", ""), "imagePullSecrets: [null]")} {
		s.planAndRun(asSet(), web)
		s.settled(asSet(), web)
		s.did(s.planAndRun(always, web), "deployment/web recreated")
		s.remove("deployment/web")
	}

	web := deploymentDoc("", twice)
	s.run(asSet(), web)
	scaler, name := s.resource("deployment/web")
	_, err := scaler.Apply(t.Context(), map[string]any{"metadata": map[string]any{"name": name}, "spec": map[string]any{"replicas": 0}}, thole.FieldManager("x"))
	s.must(err)
	s.patch("x", "deployment/web", `[{"op":"add","path":"/spec/template/spec/containers/0/env/-","value":{"name":"A","value":"edited"}}]`)
	s.did(s.planAndRun(asSet(forcing), web), "deployment/web updated")
	s.has("deployment/web", "spec.template.spec.containers.0.env", "[map[name:A value:a] map[name:A value:b]]")
}

func TestCreateThatDiesHalfwayLeavesNoOrphan(t *testing.T) {
	s := newScene(t)
	rule := s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("patch"))
	if _, err := s.try(asSet(), deploymentDoc("", twice)); err == nil {
		t.Fatal("the managed fields were put right")
	}
	rule.Remove()
	s.did(s.run(asSet(), accountDoc), "serviceaccount/new created", "deployment/web pruned")
}

func TestForceClearsNoMoreThanItTakes(t *testing.T) {
	s := newScene(t)
	web := func(cpu string) string {
		return deploymentDoc("replicas: 0,", "resources: {requests: {cpu: "+cpu+"}},")
	}
	s.run(asSet(), withPod(web("1"), "volumes: [{name: v}]"))
	s.patch("x", "deployment/web", `[{"op":"add","path":"/spec/template/spec/containers/0/resources/limits","value":{"cpu":2,"memory":"1Gi"}},
		{"op":"add","path":"/spec/template/spec/containers/-","value":{"name":"sidecar","image":"a","volumeMounts":[{"name":"v","mountPath":"/v"}]}}]`)
	s.says(s.planAndRun(asSet(forcing), web("3")).Changes[0].Note, "limits.cpu", "volumeMounts")
	s.has("deployment/web", "spec.template.spec.containers.0.resources.limits", "map[memory:1Gi]")
	s.has("deployment/web", "spec.template.spec.containers.1.name", "sidecar")
}

func TestInvalidManifestTakesNothingOver(t *testing.T) {
	s := newScene(t)
	s.create("helm", workloadDoc("Deployment", "web, annotations: {meta.helm.sh/release-name: web}", "", ""))
	s.refused(apply.Options{TakeOver: []string{"helm"}}, []string{"spec.replicas"}, deploymentDoc("replicas: -1,", ""))
	s.wroteNothing()
}
