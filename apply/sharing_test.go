package apply_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func takingOver(managers ...string) func(*apply.Options) {
	return func(o *apply.Options) { o.TakeOver = managers }
}

func TestConflictNamesManagerAndField(t *testing.T) {
	s := newScene(t)
	web := func(meta string) string {
		return workloadDoc("Deployment", "web, labels: {a.example/b: x}"+meta, "", "ports: [{containerPort: 80, name: http}],")
	}
	s.run(asSet(), web(""))
	s.patch("painter", "deployment/web", `[{"op":"replace","path":"/metadata/labels/a.example~1b","value":"z"},
		{"op":"replace","path":"/spec/template/spec/containers/0/ports/0/name","value":"other"}]`)
	err := s.refusal(asSet(), []string{`"painter"`, "a.example/b"}, web(""))

	// Each field can be yielded as the error spells it.
	conflict, _ := errors.AsType[*apply.ConflictError](err)
	var paths []string
	for _, c := range conflict.Conflicts {
		paths = append(paths, c.Field)
	}
	s.run(asSet(), web(fmt.Sprintf(", annotations: {thole.dev/yield: %q}", strings.Join(paths, ", "))))
	s.has("deployment/web", "spec.template.spec.containers.0.ports.0.name", "other")

	s.did(s.planAndRun(asSet(forcing), web("")), "deployment/web updated")
	s.has("deployment/web", "spec.template.spec.containers.0.ports.0.name", "http")
}

func TestForceMembersLeavesOtherObjects(t *testing.T) {
	s := newScene(t)
	members := asSet(func(o *apply.Options) { o.Force = apply.ForceMembers })
	s.run(members, configMapDoc("mine", ""))
	s.patch("x", "configmap/mine", `{"data":{"key":"edited"},"metadata":{"labels":null}}`)
	s.create("x", configMapDoc("theirs", "key: other"))
	result, _ := s.try(members, configMapDoc("mine", ""), configMapDoc("theirs", ""))
	s.did(result, "configmap/mine updated", "configmap/theirs failed")
}

func TestOurOwnMarksNeverConflict(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.patch("kubectl-rollout", "configmap/a", `{"metadata":{"annotations":{"thole.dev/digest":"older"}}}`)
	s.did(s.planAndRun(asSet(), configMapDoc("a", "key: new")), "configmap/a updated")
}

func TestYieldedFieldsStayWithTheirOwnerEvenUnderForce(t *testing.T) {
	s := newScene(t)
	options := asSet(forcing, func(o *apply.Options) {
		o.Yield = func(*unstructured.Unstructured) []string {
			return []string{"spec.template.spec.containers[name=app].resources", "spec.template.spec.containers[0].args[1]"}
		}
	})
	web := func(cpu, memory string) string {
		return deploymentDoc("", "args: [a, b], resources: {requests: {cpu: "+cpu+", memory: "+memory+"}},")
	}
	const container = "spec.template.spec.containers.0."
	s.run(options, web("1m", "1Mi"))
	s.run(options, web("2m", "1Mi"))
	s.has("deployment/web", container+"resources.requests", "map[cpu:2m memory:1Mi]")

	s.patch("tuner", "deployment/web", `[{"op":"replace","path":"/spec/template/spec/containers/0/resources/requests/cpu","value":"9m"}]`)
	s.did(s.run(options, web("2m", "1Mi")), "deployment/web unchanged")
	s.askedNothing()
	s.patch("tuner", "deployment/web", `[{"op":"replace","path":"/spec/template/spec/containers/0/args/1","value":"tuned"}]`)
	s.planAndRun(options, web("3m", "2Mi"))
	s.has("deployment/web", container+"resources.requests", "map[cpu:9m memory:2Mi]")
	s.has("deployment/web", container+"args", "[a tuned]")
}

func TestFieldTakenDuringTheWriteIsStillYielded(t *testing.T) {
	s := newScene(t)
	const name = `a, annotations: {thole.dev/yield: data.x}`
	s.run(asSet(), configMapDoc(name, "x: ours, z: a"))
	for _, options := range []apply.Options{asSet(forcing), asSet()} {
		s.run(asSet(forcing), configMapDoc("a", "x: ours, z: a"))
		s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { s.patch("x", "configmap/a", `{"data":{"x":"theirs"}}`) }), faultproxy.Verb("apply"), faultproxy.First(1))
		s.run(options, configMapDoc(name, "x: ours, z: b"))
		s.has("configmap/a", "data", "map[x:theirs z:b]")
	}
}

func TestAutoscaledReplicas(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet", "ReplicaSet"} {
		object := kind + "/web"
		workload := func(spec, tag string) string {
			return workloadDoc(kind, "web", spec, "image: registry.invalid/web:"+tag+",")
		}
		t.Run(kind+" keeps them when the manifest drops them", func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), workload("replicas: 3,", "1"))
			for _, tag := range []string{"1", "2"} {
				s.planAndRun(asSet(), workload("", tag), autoscalerDoc("v2", kind))
				s.has(object, "spec.replicas", "3")
			}
		})
		t.Run(kind+" yields them to an autoscaler outside the input", func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), workload("replicas: 2,", "1"))
			s.scale("scaler", object, 3)
			s.refused(asSet(), []string{"spec.replicas", "scaler"}, workload("replicas: 2,", "1"))
			s.create("", autoscalerDoc("v1", kind))
			s.run(asSet(), workload("replicas: 2,", "1"))
			s.askedNothing()
			s.did(s.planAndRun(asSet(forcing), workload("replicas: 2,", "2")), strings.ToLower(object)+" updated")
			s.has(object, "spec.replicas", "3")
		})
	}
	t.Run("without an autoscaler dropped replicas are the default", func(t *testing.T) {
		s := newScene(t)
		s.run(asSet(), deploymentDoc("replicas: 3,", ""))
		s.run(asSet(), deploymentDoc("", ""))
		s.has("deployment/web", "spec.replicas", "1")
	})
	t.Run("a custom resource yields the field that it scales by", func(t *testing.T) {
		s := newScene(t)
		definition := strings.Replace(widgetDefinitionDoc(""), "status: {}}", "status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}", 1)
		scaler := strings.NewReplacer("apps/v1", "$NS.example/v1", "name: web", "name: one").Replace(autoscalerDoc("v2", "Widget"))
		s.run(apply.Options{}, definition, widgetDoc("one", "size: 1"), scaler)
		s.scale("scaler", theWidget, 4)
		s.run(apply.Options{}, widgetDoc("one", "size: 1, more: x"))
		s.has(theWidget, "spec", "map[more:x size:4]")
	})
}

func TestFieldsThatAControllerFillsInYield(t *testing.T) {
	s := newScene(t)
	const role = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: `
	documents := []string{
		role + `{name: $NS}, rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: $NS}}]}}`,
		role + `{name: $NS-part, labels: {part: $NS}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`,
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $NS, annotations: {cert-manager.io/inject-ca-from: a/b}},
		  webhooks: [{name: a.example.invalid, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {caBundle: Cg==, service: {namespace: a, name: b}}}]}`,
	}
	s.run(asSet(), documents...)
	s.patch("cainjector", "validatingwebhookconfiguration/$NS", `[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":"YQ=="}]`)
	s.eventually("the rules are aggregated", func() bool { return s.get("clusterrole/$NS").Object["rules"] != nil })
	s.run(asSet(forcing), documents...)
	s.askedNothing()
}

func TestTakingOver(t *testing.T) {
	const lastApplied = `, annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}`
	for _, c := range []struct {
		name, manager, marks, owner string
		serverSide, silent          bool
	}{
		{name: "client-side kubectl", manager: "kubectl-client-side-apply", silent: true},
		{name: "old kubectl", manager: "kubectl", marks: lastApplied, silent: true},
		{name: "server-side kubectl", manager: "kubectl", serverSide: true, silent: true},
		{name: "Helm", manager: "helm", owner: `Helm release "shop/web"`, marks: ", annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: shop}"},
		{name: "Flux", manager: "kustomize-controller", serverSide: true, owner: `Flux Kustomization "apps"`, marks: ", labels: {kustomize.toolkit.fluxcd.io/name: apps}"},
		{name: "Argo CD", manager: "argocd-controller", owner: `Argo CD application "shop"`, marks: `, annotations: {argocd.argoproj.io/tracking-id: "shop:apps/Deployment:a/web"}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			const container = "env: [{name: A, value: a}], ports: [{containerPort: 80}],"
			theirs := []string{workloadDoc("Deployment", "web"+c.marks, "minReadySeconds: 5,", container), secretDoc("db"+c.marks, "stringData: {kept: a, dropped: b}")}
			if c.serverSide {
				s.applyAs(c.manager, theirs...)
			} else {
				s.create(c.manager, theirs...)
			}
			if c.marks == lastApplied { // loading drops the annotation
				for _, object := range []string{"deployment/web", "secret/db"} {
					s.patch(c.manager, object, `{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{}"}}}`)
				}
			}
			s.patch("bystander", "deployment/web", `{"spec":{"paused":true}}`)
			template := func() any { return s.get("deployment/web").Object["spec"].(map[string]any)["template"] }
			before, ours := template(), []string{secretDoc("db", "stringData: {kept: a}"), deploymentDoc("", container)}

			options := asSet()
			if c.owner != "" {
				foreign, _ := errors.AsType[*apply.ClaimedError](s.refusal(asSet(forcing), []string{c.owner}, ours...))
				s.says(fmt.Sprint(foreign.Managers), "["+c.manager+"]")
				s.wroteNothing()
			}
			if !c.silent {
				options.TakeOver = []string{c.manager}
			}
			change := s.plan(options, ours...).Changes[1]
			if s.says(change.Diff(), "-  minReadySeconds: 5"); !change.Local || strings.Contains(change.Diff(), "-      ") {
				t.Errorf("local: %v, diff:\n%s", change.Local, change.Diff())
			}
			s.did(s.planAndRun(options, ours...), "secret/db updated", "deployment/web updated")
			s.has("deployment/web", "spec.minReadySeconds", "<nil>")
			s.has("deployment/web", "spec.paused", "true")
			s.has("secret/db", "data", "map[kept:YQ==]")
			if !reflect.DeepEqual(before, template()) {
				t.Errorf("the pods would restart: %v became %v", before, template())
			}
			s.run(asSet(), ours...)
			s.askedNothing()
		})
	}
}

func TestTakeOverThatDiesHalfwayIsFinishedLater(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.patch("kubectl-client-side-apply", "configmap/a", `{"data":{"extra":"x"}}`)
	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Verb("apply"), faultproxy.Writes)
	if _, err := s.try(asSet(), configMapDoc("a", "")); err == nil {
		t.Fatal("the apply was not refused")
	}
	rule.Remove()
	s.run(asSet(), configMapDoc("a", ""))
	s.has("configmap/a", "data", "map[key:value]")
}

func TestTakeOverThatWouldConflictWritesNothing(t *testing.T) {
	s := newScene(t)
	s.create("helm", configMapDoc("a", "x: a, z: a"))
	s.patch("painter", "configmap/a", `{"data":{"z":"b"}}`)
	err := s.refusal(apply.Options{TakeOver: []string{"helm"}}, []string{"painter"}, configMapDoc("a", "x: c, z: c"))
	if s.wroteNothing(); strings.Contains(err.Error(), "helm") {
		t.Errorf("blames the manager that is being taken over: %v", err)
	}
	s.planAndRun(asSet(takingOver("helm", "painter")), configMapDoc("a", "x: c"))
	s.has("configmap/a", "data", "map[x:c]")
}

func TestDefaultsThatForbidAChangeAreCleared(t *testing.T) {
	volume := func(source string) string {
		return strings.Replace(deploymentDoc("", ""), "nodeSelector:", "volumes: [{name: v"+source+"}], nodeSelector:", 1)
	}
	definition := widgetDefinitionDoc(`x-kubernetes-validations: [{rule: "!(has(self.manual) && has(self.schedule))"}],
	  properties: {manual: {type: boolean}, schedule: {type: string}, size: {type: integer}}`)
	for _, c := range []struct{ name, object, before, after, path, want string }{
		{"strategy", "deployment/web", deploymentDoc("", ""), deploymentDoc("strategy: {type: Recreate},", ""), "spec.strategy", "map[type:Recreate]"},
		{
			"update strategy", "statefulset/web", workloadDoc("StatefulSet", "web", "", ""), workloadDoc("StatefulSet", "web", "updateStrategy: {type: OnDelete},", ""),
			"spec.updateStrategy", "map[type:OnDelete]",
		},
		{"volume source", "deployment/web", volume(""), volume(", secret: {secretName: s}"), "spec.template.spec.volumes.0.emptyDir", "<nil>"},
	} {
		for _, manager := range []string{"", "kubectl-client-side-apply", "kubectl-create"} {
			t.Run(c.name+" "+manager, func(t *testing.T) {
				s := newScene(t)
				options := asSet(recreating)
				if manager == "kubectl-create" {
					options.Force = apply.ForceAlways
				}
				if manager == "" {
					s.run(options, c.before)
				} else {
					s.create(manager, c.before)
				}
				s.did(s.planAndRun(options, c.after), c.object+" updated")
				s.has(c.object, c.path, c.want)
				s.run(options, c.after)
				s.askedNothing()
			})
		}
	}
	t.Run("a field that someone chose is no default", func(t *testing.T) {
		s := newScene(t)
		s.run(asSet(), definition, widgetDoc("one", "size: 1"))
		s.patch("someone", theWidget, `{"spec":{"schedule":"daily"}}`)
		s.refused(asSet(), []string{"failed rule"}, definition, widgetDoc("one", "size: 1, manual: true"))
		s.has(theWidget, "spec.schedule", "daily")
	})
}
