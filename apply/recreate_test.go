package apply_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestImmutableFieldsNeedRecreating(t *testing.T) {
	change := func(document, from, to string) [2]string {
		return [2]string{document, strings.Replace(document, from, to, 1)}
	}
	for object, states := range map[string][2]string{
		"deployment/web":  {deploymentDoc("", ""), withOtherSelector(deploymentDoc("", ""))},
		"daemonset/web":   {workloadDoc("DaemonSet", "web", "", ""), withOtherSelector(workloadDoc("DaemonSet", "web", "", ""))},
		"statefulset/web": change(workloadDoc("StatefulSet", "web", "serviceName: first,", ""), "first", "second"),
		"job/a":           change(jobDoc("a", "suspend: true,", "first"), "first", "second"),
		"job/labelled":    change(strings.Replace(jobDoc("labelled", "", "a"), "template: {", "template: {metadata: {labels: {a: b}}, ", 1), "metadata: {labels: {a: b}}, ", ""),
		"pod/a":           change(podDoc("a", "image: registry.invalid/a, args: [first]"), "first", "second"),
		"secret/a":        change(secretDoc("a", "type: first, stringData: {k: v}"), "first", "second"),
		"configmap/a":     change(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, immutable: true, data: {k: first}}`, "first", "second"),
		"service/a":       change(serviceDoc("a", "ports: [{port: 80}]"), "ports", "clusterIP: None, ports"),
		"rolebinding/a": change(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a},
		  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}}`, "view", "edit"),
		"storageclass/$NS":  change(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: a.invalid/b, parameters: {k: first}}`, "first", "second"),
		"priorityclass/$NS": change(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 7}`, "7", "8"),
	} {
		t.Run(object, func(t *testing.T) {
			s := newScene(t)
			neighbour := namespaceDoc("$NS-neighbour")
			s.run(asSet(), neighbour, states[0])
			old := s.uid(object)
			s.is(s.refusal(asSet(), []string{"is immutable"}, neighbour, states[1]), apply.ErrImmutable)
			if s.uid(object) != old {
				t.Fatal("recreated unasked")
			}
			result := s.planAndRun(asSet(recreating), neighbour, states[1])
			s.did(result, "namespace/$NS-neighbour unchanged", object+" recreated")
			if now := s.uid(object); now == old || now != result.Changes[1].UID {
				t.Errorf("the UID was %s, is %s, and is reported as %s", old, now, result.Changes[1].UID)
			}
			if body := string(s.proxy.Requests(faultproxy.Verb("delete"))[0].Body); !strings.Contains(body, string(old)) {
				t.Errorf("the delete does not carry the UID: %s", body)
			}
			s.did(s.run(asSet(recreating), neighbour, states[1]), "namespace/$NS-neighbour unchanged", object+" unchanged")
		})
	}
}

func TestRulesOfADefinitionMakeFieldsImmutable(t *testing.T) {
	s := newScene(t)
	definition := widgetDefinitionDoc(`x-kubernetes-validations: [{rule: "self.tier == oldSelf.tier", message: "the tier is for life"}], properties: {
	  zone: {type: string, x-kubernetes-validations: [{rule: "self == oldSelf", message: "pick once"}, {rule: "self != 'bad'"}]}, tier: {type: string},
	  size: {type: integer, x-kubernetes-validations: [{rule: "self >= oldSelf", message: "cannot shrink"}]}}`)
	s.run(apply.Options{}, definition, widgetDoc("one", "zone: a, tier: a, size: 2"))
	options := apply.Options{Recreate: apply.RecreateOnChange}
	s.refused(options, []string{"cannot shrink"}, definition, widgetDoc("one", "zone: b, tier: a, size: 1"))
	s.refused(options, []string{"self != 'bad'"}, definition, widgetDoc("one", "zone: bad, tier: a, size: 2"))
	s.wroteNothing()
	if n := s.planAndRun(options, definition, widgetDoc("one", "zone: a, tier: b, size: 2")).Count(apply.Recreated); n != 1 {
		t.Errorf("%d objects were recreated", n)
	}
	s.eventually("the published schema has the rule", func() bool {
		result, _ := s.try(options, widgetDoc("one", "zone: c, tier: b, size: 2"))
		return result.Count(apply.Recreated) == 1
	})
}

func TestWhatRunsOnceIsReplacedWhenItChanges(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), podDoc("a", "image: registry.invalid/a:1"))
	s.did(s.run(asSet(), podDoc("a", "image: registry.invalid/a:2")), "pod/a updated")
	s.did(s.planAndRun(asSet(), podDoc("a, annotations: {thole.dev/recreate: on-change}", "image: registry.invalid/a:3")), "pod/a recreated")

	job := jobDoc("a, annotations: {thole.dev/recreate: always}", "", "a")
	waiting := apply.Options{Wait: true}
	old := s.run(waiting, job).Changes[0].UID
	if diff := s.plan(waiting, job).Changes[0].Diff(); diff != "" {
		t.Errorf("an unchanged Job differs from its replacement:\n%s", diff)
	}
	s.did(s.run(waiting, job), "job/a recreated")
	s.eventually("the old Job's pod is gone", func() bool {
		pods, err := thole.ForKind[unstructured.Unstructured](s.admin, "pods").List(t.Context(), thole.Labels("controller-uid="+string(old)))
		return err == nil && len(pods.Items) == 0
	})

	s.run(apply.Options{}, configMapDoc("a", ""), configMapDoc("b", ""))
	s.did(s.run(apply.Options{RecreateIf: func(u *unstructured.Unstructured) apply.Recreate {
		return map[string]apply.Recreate{"b": apply.RecreateAlways}[u.GetName()]
	}}, configMapDoc("a", ""), configMapDoc("b", "")), "configmap/a unchanged", "configmap/b recreated")
}

func TestInvalidReplacementKeepsTheOldObject(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), deploymentDoc("", ""), serviceDoc("a", "ports: [{port: 80}]"), serviceDoc("b", "ports: [{port: 80}]"))
	taken := s.get("service/b").Object["spec"].(map[string]any)["clusterIP"].(string)
	options := apply.Options{Recreate: apply.RecreateOnChange}
	s.refused(options, []string{"70000"}, withOtherSelector(deploymentDoc("", "ports: [{containerPort: 70000}],")))
	s.wroteNothing()
	s.refused(options, []string{"already allocated"}, serviceDoc("a", "clusterIP: "+taken+", ports: [{port: 80}]"))
	s.wroteNothing()
	s.refused(options, []string{"203.0.113.7", "range"}, serviceDoc("a", "clusterIP: 203.0.113.7, ports: [{port: 80}]"))
	s.wroteNothing()
	s.refused(apply.Options{Recreate: apply.RecreateAlways}, []string{"replcas"}, deploymentDoc("replcas: 1,", ""))
	s.wroteNothing()
}

func TestRefusalsThatTheOldObjectCausesAreDiscounted(t *testing.T) {
	s := newScene(t)
	always := apply.Options{Recreate: apply.RecreateAlways}
	spec := s.run(always, serviceDoc("a", "type: NodePort, ports: [{port: 80}]")).Objects()[0].Object["spec"].(map[string]any)
	held := fmt.Sprintf("type: NodePort, clusterIP: %s, ports: [{port: 80, nodePort: %d}]", spec["clusterIP"], spec["ports"].([]any)[0].(map[string]any)["nodePort"])
	s.refused(always, []string{"sessionAffinity"}, serviceDoc("a", "sessionAffinity: Wrong, "+held))
	s.did(s.planAndRun(always, serviceDoc("a", held)), "service/a recreated")

	pod := func(cpu string) string {
		return podDoc("a", "image: registry.invalid/a, resources: {requests: {cpu: "+cpu+"}}")
	}
	s.run(apply.Options{Wait: true}, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 1, requests.cpu: 500m}}}`)
	s.has("resourcequota/q", "status.hard.pods", "1")
	s.eventually("admission has seen the quota", func() bool {
		_, err := apply.NewPlan(t.Context(), s.client, s.load(pod("600m")), always)
		return err != nil && strings.Contains(err.Error(), "exceeded quota")
	})
	s.run(always, pod("100m"))
	s.refused(always, []string{"exceeded quota"}, pod("600m"))
	s.wroteNothing()
	s.did(s.planAndRun(always, pod("500m")), "pod/a recreated")

	// A quota that has not counted the old object gets nothing back from it.
	quotas, name := s.resource("resourcequota/q")
	_, err := quotas.Status().Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":{"used":{"pods":"0","requests.cpu":"0"}}}`))
	s.must(err)
	s.refused(always, []string{"exceeded quota"}, pod("600m"))
	s.wroteNothing()
}

func TestFailedCreateSaysThatTheObjectIsGone(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("apply"))
	_, err := s.try(apply.Options{Recreate: apply.RecreateAlways}, configMapDoc("a", ""))
	s.is(err, apply.ErrGone)
}

func TestRecreatingKeepsData(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), claimDoc("data", "slow"))
	old := s.uid("pvc/data")
	err := s.refusal(asSet(recreating), []string{"a volume's data"}, claimDoc("data", "fast"))
	s.is(err, apply.ErrDataLoss)
	s.is(err, apply.ErrHoldsData)
	if s.uid("pvc/data") != old {
		t.Fatal("the claim was deleted")
	}
	s.did(s.run(asSet(recreating, losingData), claimDoc("data", "fast")), "persistentvolumeclaim/data recreated")

	s.run(apply.Options{}, widgetDefinitionDoc(""), widgetDoc("one", "a: 1"))
	again := strings.Replace(widgetDefinitionDoc(""), "example}", "example, annotations: {thole.dev/recreate: always}}", 1)
	s.is(s.refusal(apply.Options{}, []string{"widget.$NS.example/one"}, again), apply.ErrDataLoss)
	s.did(s.planAndRun(apply.Options{AllowDataLoss: true}, again, widgetDoc("one", "a: 1")), "customresourcedefinition/widgets.$NS.example recreated", "widget/one created")
}

func TestExplicitDeletions(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("replaced", ""), configMapDoc("member", ""))
	s.create("", claimDoc("named", "slow"))
	options := asSet(func(o *apply.Options) {
		for _, name := range []string{"replaced", "member", "absent", "absent"} {
			o.Delete = append(o.Delete, apply.ID{Kind: "ConfigMap", Name: name})
		}
		o.Delete = append(o.Delete, apply.ID{Kind: "PersistentVolumeClaim", Name: "named"})
	})
	s.did(s.planAndRun(options, configMapDoc("replaced", "")),
		"configmap/replaced recreated", "persistentvolumeclaim/named deleted", "configmap/member deleted", "configmap/absent absent")
	s.refused(apply.Options{Delete: []apply.ID{{Kind: "Namespace", Name: s.ns}}}, []string{"which is to be applied"}, configMapDoc("a", ""))
}

func TestContentsOfATerminatingNamespaceAreAppliedAgain(t *testing.T) {
	s := newScene(t)
	documents := []string{namespaceDoc("$NS-b"), configMapDoc("a, namespace: $NS-b", "")}
	s.run(asSet(), documents...)
	s.remove("namespace/$NS-b")
	s.did(s.run(asSet(), documents...), "namespace/$NS-b created", "configmap/a created")
}

func TestObjectBeingDeletedIsNotTakenForApplied(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.patch("x", "configmap/a", `{"metadata":{"finalizers":["example.invalid/hold"]}}`)
	s.remove("configmap/a")
	s.says(s.run(asSet(), configMapDoc("a", "")).Changes[0].Note, "being deleted")
	s.did(s.run(asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if strings.Contains(e.Reason, "example.invalid/hold") {
				s.patch("x", "configmap/a", `{"metadata":{"finalizers":null}}`)
			}
		}
	}), configMapDoc("a", "")), "configmap/a created")
}
