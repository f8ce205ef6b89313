package status

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// define installs a CRD in the test's own group, and returns an object of it.
func (l *lab) define(kind, metadata, status, columns string) *unstructured.Unstructured {
	group, plural := l.admin.Namespace()+".example", strings.ToLower(kind)+"s"
	l.create(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {%s name: %s.%s},
		spec: {group: %[3]s, scope: Namespaced, names: {plural: %[2]s, kind: %[4]s}, versions: [{name: v1, served: true, storage: true,
		subresources: {status: {}}, additionalPrinterColumns: [%s], schema: {openAPIV3Schema: {type: object, properties: {
		status: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {%s}}}}}}]}}`, metadata, plural, group, kind, columns, status))
	text := fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: one}}", group, kind)
	_, err := l.admin.WaitForKind(l.Context(), parse(l, text).GroupVersionKind())
	testkit.Check(l, err)
	return l.create(text)
}

func TestDeclaredStatusIsWaitedFor(t *testing.T) {
	l := newLab(t)
	const phase = "phase: {type: string}"
	byColumn := l.define("Column", "", "", `{name: Up, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}`)
	bySchema := l.define("Schema", "", phase, "")
	monitor := l.define("Monitor", "", "bindings: {type: array, items: {type: string}}", "{name: State, type: string, jsonPath: .spec.state}")
	l.create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: narrow}, rules: [
		{apiGroups: [%s.example], resources: ['*'], verbs: [list, watch]}, {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}]}`, l.admin.Namespace()))

	var byColumns, bySchemas []*waiting
	for _, c := range []*thole.Client{l.client, l.as("Role", "narrow")} {
		l.start(c, WaitOptions{}, TargetOf(monitor)).succeeds()
		a, b := l.start(c, WaitOptions{}, TargetOf(byColumn)), l.start(c, WaitOptions{}, byName(bySchema))
		a.says("no controller has written its status yet")
		b.says("no controller has written its status yet")
		byColumns, bySchemas = append(byColumns, a), append(bySchemas, b)
		if a, b := Check(t.Context(), c, bySchema), Check(t.Context(), c, monitor); a.State != Updating || b.State != Ready {
			t.Errorf("got %v and %v", a, b)
		}
	}
	l.patch(l.handle(byColumn).Status(), "one", `{"status":{"conditions":[{"type":"Synced","status":"True"}]}}`)
	for _, w := range byColumns {
		w.says("has not reported the condition Ready")
	}
	l.patch(l.handle(byColumn).Status(), "one", `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
	l.patch(l.handle(bySchema).Status(), "one", `{"status":{"phase":"Running"}}`)
	for _, w := range append(byColumns, bySchemas...) {
		w.succeeds()
	}
}

func TestStatusCanBeDeclaredOptional(t *testing.T) {
	l := newLab(t)
	byCRD := l.define("Quiet", "annotations: {thole.dev/status: optional},", "phase: {type: string}", "")
	own := l.define("Loud", "", "phase: {type: string}", "")
	own = l.patch(l.handle(own), "one", `{"metadata":{"annotations":{"thole.dev/status":"optional"}}}`)
	l.start(l.client, WaitOptions{}, TargetOf(byCRD), TargetOf(own)).succeeds()
	if got := Check(t.Context(), l.client, l.patch(l.handle(own).Status(), "one", `{"status":{"phase":"Error"}}`)); got.State == Ready {
		t.Errorf("a status that was written does not count: %v", got)
	}
}

func TestUnreadableCRDIsNoEvidence(t *testing.T) {
	l := newLab(t)
	monitor := l.define("Monitor", "", "", "")
	outage := l.proxy.Inject(faultproxy.Refuse(500, 0), faultproxy.Resource("customresourcedefinitions"))
	w := l.start(l.client, WaitOptions{}, TargetOf(monitor))
	w.says("whether it should have one cannot be read")
	outage.Remove()
	w.succeeds()
}

func TestDeadlineOfTheLastRolloutDoesNotFailTheNext(t *testing.T) {
	l := newLab(t)
	web := l.create(deployment("web", runs))
	change := func(spec string) *waiting {
		return l.start(l.client, WaitOptions{}, TargetOf(l.patch(l.handle(web), "web", `{"spec":{`+spec+`}}`)))
	}
	l.start(l.client, WaitOptions{}, TargetOf(web)).succeeds()
	change(`"progressDeadlineSeconds":1,"template":{"spec":{"nodeSelector":{"absent":"yes"}}}`).fails(ErrFailed, "deadline")
	// A change that does not help leaves the condition as it is, and fails when its own time is up.
	change(`"progressDeadlineSeconds":2`).fails(ErrFailed, "deadline")
	w := change(`"progressDeadlineSeconds":600`)
	w.says("old still running")
	change(`"template":{"spec":{"nodeSelector":null}}`).succeeds()
	w.succeeds()
	change(`"paused":true`).succeeds()
	change(`"template":{"metadata":{"labels":{"next":"yes"}}}`).says("rollout paused")
}

func TestAutoscalerNeedsItsTarget(t *testing.T) {
	l := newLab(t)
	autoscaler := func(version, target string) *waiting {
		return l.start(l.client, WaitOptions{}, TargetOf(l.create(fmt.Sprintf(`{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: %[1]s-%s},
			spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %[2]s}}}`, version, target))))
	}
	l.create(deployment("web", runs))
	found, v1, v2 := autoscaler("v2", "web"), autoscaler("v1", "absent"), autoscaler("v2", "absent")
	v1.says("updating: FailedGetScale")
	v2.says("updating: FailedGetScale")
	found.succeeds()
}

func TestUnboundClaimIsNamedWithItsCause(t *testing.T) {
	l := newLab(t)
	l.create(fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: example.invalid/none}", l.admin.Namespace()))
	claim := func(name, spec string) Target {
		return TargetOf(l.create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
			spec: {%s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, spec)))
	}
	for want, target := range map[string]Target{
		`the StorageClass "typo" does not exist`:   claim("typo", "storageClassName: typo"),
		"names no StorageClass":                    claim("none", "storageClassName: ''"),
		"waits for the volume gone":                claim("named", "storageClassName: '', volumeName: gone"),
		"the provisioner example.invalid/none":     claim("external", "storageClassName: "+l.admin.Namespace()),
		"claim typo: not bound to a volume: the S": TargetOf(l.create(deployment("db", "volumes: [{name: data, persistentVolumeClaim: {claimName: typo}}],"))),
	} {
		l.start(l.client, WaitOptions{}, target).says(want)
	}
}

func TestExplainFindsCausesWithoutWaiting(t *testing.T) {
	l := newLab(t)
	stuck, settings := l.create(deployment("stuck", fitsNowhere)), l.create(configMap("settings", ""))
	if r := Explain(t.Context(), l.client, []*unstructured.Unstructured{settings}); !r[0].Met || l.proxy.Count() > 0 {
		t.Errorf("got %v after %v", r, l.proxy.Requests())
	}
	l.start(l.admin, WaitOptions{}, TargetOf(stuck)).says("unschedulable")
	stuck, err := l.handle(stuck).Get(t.Context(), "stuck")
	testkit.Check(l, err)
	r := Explain(t.Context(), l.client, []*unstructured.Unstructured{stuck, settings})
	if r[0].State != Updating || !strings.Contains(r[0].Cause, "unschedulable") || !r[1].Met {
		t.Errorf("got %v", r)
	}
	l.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Resource("pods", "events"))
	if r := Explain(t.Context(), l.client, []*unstructured.Unstructured{stuck}); r[0].State != Updating || r[0].Cause != "" {
		t.Errorf("without rights to pods: got %v", r)
	}
}
