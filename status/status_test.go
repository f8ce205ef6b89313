package status

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/testkit/property"
)

func parse(t testing.TB, text string) *unstructured.Unstructured {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	obj := &unstructured.Unstructured{}
	if err := obj.UnmarshalJSON(data); err != nil {
		t.Fatal(err)
	}
	return obj
}

const (
	aWidget     = "apiVersion: example.com/v1, kind: Widget, metadata: {generation: 2}, "
	aJob        = "apiVersion: batch/v1, kind: Job, "
	aSet        = "apiVersion: apps/v1, kind: StatefulSet, "
	aPod        = "apiVersion: v1, kind: Pod, spec: {restartPolicy: Always, containers: [{name: app, image: 'Bad'}]}, "
	aDeployment = "apiVersion: apps/v1, kind: Deployment, metadata: {generation: 2}, spec: {replicas: 2, progressDeadlineSeconds: 60}, "
	deleted     = "deletionTimestamp: '2026-01-01T00:00:00Z'"
)

// rolledBack is a Deployment whose spec was written, and whose deadline was found exceeded, at these times.
func rolledBack(written, exceeded string) string {
	return `apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1, progressDeadlineSeconds: 60},
		metadata: {managedFields: [{time: '` + written + `', fieldsV1: {'f:spec': {}}}, {time: '3000-01-01T00:00:00Z', fieldsV1: {'f:status': {}}}]},
		status: {replicas: 2, updatedReplicas: 1, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded, lastUpdateTime: '` + exceeded + `'}]}`
}

func TestOf(t *testing.T) {
	for _, c := range []struct {
		name, object string
		state        State
		reason       string
	}{
		{"an object that reports nothing", aWidget, Ready, ""},
		{"a current condition", aWidget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]}", Ready, ""},
		{"an older Ready", aWidget + "status: {observedGeneration: 2, conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}", Updating, "generation 2"},
		{"only older conditions", aWidget + "status: {conditions: [{type: Available, status: 'True', observedGeneration: 1}]}", Updating, "generation 2"},
		{"an older Stalled", aWidget + "status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 1}, {type: Ready, status: 'False', reason: Busy, observedGeneration: 2}]}", Updating, "Busy"},
		{"a current Stalled", aWidget + "status: {conditions: [{type: Stalled, status: 'True', message: no licence}]}", Failed, "no licence"},
		{"a generation stored as text", aWidget + "status: {observedGeneration: '1'}", Updating, "generation 2"},
		{"a hash for a generation", aWidget + "status: {observedGeneration: abc}", Ready, ""},
		{"a boolean for a status", aWidget + "status: {conditions: [7, {type: Ready, status: false}]}", Updating, "not ready"},
		{"conditions that are no list", aWidget + "status: {conditions: fine}", Unknown, "cannot be read"},
		{"a running Job", aJob + "status: {startTime: '2026-01-01T00:00:00Z', active: 1, failed: 2}", Updating, "0 of 1 completed, 2 failed"},
		{"a failed Job", aJob + "status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}", Failed, "DeadlineExceeded"},
		{"a Job that deletes itself", aJob + "metadata: {" + deleted + "}, spec: {ttlSecondsAfterFinished: 0}, status: {conditions: [{type: Complete, status: 'True'}]}", Ready, "completed"},
		{"a Job that someone deletes", aJob + "metadata: {" + deleted + "}, status: {conditions: [{type: Complete, status: 'True'}]}", Terminating, ""},
		{"a finalizer", "apiVersion: v1, kind: ConfigMap, metadata: {finalizers: [a.example/b], " + deleted + "}", Terminating, "a.example/b"},
		{"a stuck Namespace", "apiVersion: v1, kind: Namespace, metadata: {" + deleted + "}, status: {conditions: [{type: NamespaceDeletionDiscoveryFailure, status: 'True', message: metrics}]}", Terminating, "NamespaceDeletionDiscoveryFailure: metrics"},
		{"a dead APIService", "apiVersion: apiregistration.k8s.io/v1, kind: APIService, status: {conditions: [{type: Available, status: 'False', message: no endpoints}]}", Updating, "no endpoints"},
		{"a new ResourceQuota", "apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: '1'}}", Updating, "not in force"},
		{"a changed ResourceQuota", "apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: '1'}}, status: {hard: {pods: '2'}}", Updating, "not in force"},
		{"a ResourceQuota in force", "apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: '1'}}, status: {hard: {pods: '1'}}", Ready, ""},
		{"a ResourceQuota without limits", "apiVersion: v1, kind: ResourceQuota, spec: {hard: {}}", Ready, ""},
		{"an evicted Pod", aPod + "status: {phase: Failed, reason: Evicted, message: low on memory}", Failed, "Evicted: low on memory"},
		{"a crash loop", aPod + "status: {phase: Running, containerStatuses: [{name: app, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]}", Updating, "crash loop: container app exited with code 137 (OOMKilled) (restarts: 4)"},
		{"a crashing init container", aPod + "status: {phase: Pending, initContainerStatuses: [{name: a, state: {terminated: {exitCode: 0}}}, {name: b, state: {terminated: {exitCode: 2}}}]}", Updating, "init container b exited with code 2"},
		{"an impossible image", aPod + "status: {phase: Pending, containerStatuses: [{name: app, image: Bad, state: {waiting: {reason: InvalidImageName}}}]}", Failed, "not a valid image name"},
		{"an image that was corrected", aPod + "status: {phase: Pending, containerStatuses: [{name: app, image: Old, state: {waiting: {reason: InvalidImageName}}}]}", Updating, "starting"},
		{"a failing pull", aPod + `status: {containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff, message: 'Back-off pulling image "a:1": ErrImagePull: rpc error: code = NotFound desc = failed to pull and unpack image "a:1": denied'}}}]}`, Updating, "container app: cannot pull image Bad: denied"},
		{"no node", aPod + "status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: no room}]}", Updating, "unschedulable: no room"},
		{"a rollout half way", aDeployment + "status: {observedGeneration: 2, replicas: 3, updatedReplicas: 1, readyReplicas: 2}", Updating, "1 of 2 updated"},
		{"old pods left", aDeployment + "status: {observedGeneration: 2, replicas: 3, updatedReplicas: 2, readyReplicas: 2}", Updating, "1 old still running"},
		{"a quota", aDeployment + "status: {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: exceeded quota}]}", Updating, "0 of 2 ready: exceeded quota"},
		{"a missed deadline", aDeployment + "status: {observedGeneration: 2, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}", Failed, "deadline"},
		{"the previous rollout's deadline", aDeployment + "status: {observedGeneration: 1, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}", Updating, "generation 2"},
		{"pods to be updated by hand", "apiVersion: apps/v1, kind: DaemonSet, spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1, desiredNumberScheduled: 2, numberReady: 2, numberAvailable: 2}", Ready, "2 of 2 ready"},
		{"such pods not ready", "apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 2, updateStrategy: {type: OnDelete}}, status: {observedGeneration: 1, readyReplicas: 1}", Updating, "1 of 2 ready"},
		{"a deadline from before the spec", rolledBack("2999-01-01T00:00:05Z", "2999-01-01T00:00:05Z"), Updating, "1 old still running"},
		{"a deadline from after the spec", rolledBack("2999-01-01T00:00:05Z", "2999-01-01T00:00:06Z"), Failed, "deadline"},
		{"a spec that has had its own deadline", rolledBack("2001-01-01T00:00:05Z", "2001-01-01T00:00:00Z"), Failed, "deadline"},
		{"paused and complete", aDeployment + "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 2, conditions: [{type: Progressing, status: Unknown, reason: DeploymentPaused}]}", Ready, "2 of 2 ready"},
		{"a StatefulSet whose pods are not available", aSet + "spec: {replicas: 2}, status: {replicas: 2, updatedReplicas: 2, readyReplicas: 2, availableReplicas: 1}", Updating, "not yet available"},
		{"the same, updated by hand", aSet + "spec: {replicas: 1, updateStrategy: {type: OnDelete}}, status: {replicas: 1, readyReplicas: 1}", Updating, "not yet available"},
		{"a partition that is done", aSet + "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}}, status: {replicas: 3, updatedReplicas: 1, readyReplicas: 3, availableReplicas: 3}", Ready, "3 of 3"},
		{"a partition that is not", aSet + "spec: {replicas: 3, updateStrategy: {rollingUpdate: {partition: 1}}}, status: {replicas: 3, updatedReplicas: 1, readyReplicas: 3, availableReplicas: 3}", Updating, "1 of 3 updated"},
		{"a new DaemonSet", "apiVersion: apps/v1, kind: DaemonSet, metadata: {generation: 1}", Updating, "generation 1"},
		{"a new ReplicationController", "apiVersion: v1, kind: ReplicationController, spec: {replicas: 1}, status: {replicas: 0}", Updating, "0 of 1 ready"},
		{"a new autoscaler", "apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler", Updating, "its target"},
		{"an autoscaler without metrics", "apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, status: {conditions: [{type: AbleToScale, status: 'True'}, {type: ScalingActive, status: 'False', reason: FailedGetResourceMetric}]}", Ready, "not scaling"},
		{"a budget that allows no disruption", "apiVersion: policy/v1, kind: PodDisruptionBudget, status: {conditions: [{type: DisruptionAllowed, status: 'False', reason: InsufficientPods}]}", Ready, ""},
		{"a CRD whose names are taken", "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, status: {conditions: [{type: NamesAccepted, status: 'False', message: in use}]}", Failed, "in use"},
		{"a pause that the spec asks for", aWidget + "spec: {suspend: true}, status: {phase: Suspended}", Ready, ""},
		{"an operator whose upgrade waits for approval", "apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, status: {installedCSV: a.v1, conditions: [{type: InstallPlanPending, status: 'True', reason: RequiresApproval}]}", Ready, "a.v1"},
		{"one whose first install does", "apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, status: {conditions: [{type: InstallPlanPending, status: 'True', reason: RequiresApproval}]}", Updating, "RequiresApproval"},
		{"an OCI HelmRepository", "apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {generation: 1}, spec: {type: oci}, status: {observedGeneration: -1}", Ready, ""},
		{"a failed release of Flux v1", "apiVersion: helm.fluxcd.io/v1, kind: HelmRelease, status: {conditions: [{type: Released, status: 'False', message: no chart}]}", Failed, "no chart"},
		{"a new StatefulSet of no replicas", "apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 0}", Ready, "0 of 0 ready"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := Of(parse(t, "{"+c.object+"}"))
			if got.State != c.state || !strings.Contains(got.Reason, c.reason) {
				t.Errorf("got %q, want %s with %q", got, c.state, c.reason)
			}
		})
	}
}

func TestGoals(t *testing.T) {
	widget := parse(t, "{"+aWidget+`status: {phase: "a=b", count: 3, on_: true, items: [{ok: true}, {ok: false}], conditions: [
		{type: Synced, status: 'True', observedGeneration: 2}, {type: Old, status: 'True', observedGeneration: 1}, {type: Degraded, status: 'False'}]}}`)
	for text, met := range map[string]bool{
		"ready": true, "create": true, "delete": false,
		"condition=synced": true, "condition=Old": false, "condition=Degraded": false, "condition=Degraded=false": true, "condition=None": false,
		"jsonpath={.status.phase}=a=b": true, "jsonpath='{.status.count}'=3": true, "jsonpath=.status.on_=true": true, "jsonpath={.status.count}=4": false,
		"jsonpath={.status.count}": true, "jsonpath={.status.none}": false, "jsonpath={.status.items[*].ok}=true": false, "jsonpath={.status.items[5].ok}": false,
		`jsonpath={.status.conditions[?(@.type=="Synced")].status}=True`: true,
	} {
		goal, err := ParseGoal(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
			continue
		}
		if v := goal.judge(widget); v.met != met || (!met && v.Reason == "") {
			t.Errorf("%s: got %+v, want met: %t", text, v, met)
		}
		if again, err := ParseGoal(goal.String()); err != nil || again != goal {
			t.Errorf("%s reads back as %v, %v", goal, again, err)
		}
	}
	for _, text := range []string{"", "done", "condition=", "condition=A=", "jsonpath=", "jsonpath={.a", "jsonpath={.a[}", "jsonpath={.a}{.b}", "jsonpath={.a}=", "jsonpath={.a}==b"} {
		if _, err := ParseGoal(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestGoalDoesNotQuoteASecret(t *testing.T) {
	goal, _ := ParseGoal("jsonpath={.data.key}=other")
	if v := goal.judge(parse(t, "{apiVersion: v1, kind: Secret, data: {key: aHVudGVyMg==}}")); v.met || strings.Contains(v.Reason, "aHVudGVyMg") {
		t.Errorf("got %+v", v)
	}
}

func TestMergedSelectorsMissNoPod(t *testing.T) {
	set := rapid.MapOfN(rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom([]string{"1", "2", "3"}), 1, 3)
	property.Check(t, func(t *rapid.T) {
		sets := rapid.SliceOfN(set, 1, 12).Draw(t, "selectors")
		var selectors []labels.Selector
		for _, s := range sets {
			selectors = append(selectors, labels.SelectorFromSet(s))
		}
		few := merged(selectors)
		if len(few) > 3 {
			t.Fatalf("three labels need %d selectors: %v", len(few), few)
		}
		for _, pod := range sets {
			if !slices.ContainsFunc(few, func(s labels.Selector) bool { return s.Matches(labels.Set(pod)) }) {
				t.Fatalf("%v miss %v", few, pod)
			}
		}
	})
}
