package status

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestMeaningOfNames(t *testing.T) {
	for want, names := range map[meaning][]string{
		neutral: {"", "open", "LiveMigratable", "NotPaused", "MemoryPressure", "Terraform", "Unmanaged"},
		good:    {"Ready", "NoErrors", "ErrorFree", "ProvisioningSucceeded", "Cluster in healthy state", "HEALTH_OK", "TLSReady", "0 errors", "version 1.0 deployed"},
		busy:    {"Pending", "InProgress", "WaitingForReady", "rolling-update", "OutOfSync", "Paused"},
		bad:     {"NotReady", "NoPodReady", "not_found", "Unhealthy", "HEALTH_ERR", "CompletedWithErrors", "DNSError", "TimedOut", "CrashLoopBackOff", "ImagePullBackOff", "UpgradingFailed", "red"},
	} {
		for _, name := range names {
			if got := meaningOf(name); got != want {
				t.Errorf("%q %q: got meaning %d, want %d", name, words(name), got, want)
			}
		}
	}
}

func TestOfReadsWhatAControllerReports(t *testing.T) {
	const ready, ended = "{type: Ready, status: 'True'}", "completionTime: '2026-01-01T00:00:00Z', "
	for _, c := range []struct {
		status string
		state  State
		reason string
	}{
		{"conditions: [{type: Available, status: 'False', reason: NoPodReady}, {type: Reconciled, status: 'True'}]", Updating, "Available is False: NoPodReady"},
		{"conditions: [{type: Available, status: Degraded}]", Updating, "Available is Degraded"},
		{"conditions: [{type: Available, status: 'True'}, {type: Degraded, status: 'False'}, {type: UpgradeAvailable, status: 'False'}]", Ready, ""},
		{"conditions: [{type: Available, status: 'True'}, {type: Degraded, status: 'True'}]", Updating, "Degraded is True"},
		{"conditions: [{type: Accepted, status: 'True', observedGeneration: 2}, {type: Programmed, status: 'True', observedGeneration: 1}]", Updating, "generation 2"},
		{"conditions: [{type: Accepted, status: Unknown, reason: Pending}]", Updating, "Accepted is Unknown"},
		{"conditions: [{type: ComparisonError, message: no such path}]", Updating, "ComparisonError: no such path"},
		{"conditions: [{type: NotReady, status: 'True'}]", Updating, "NotReady"},
		{"conditions: [{type: Progressing, status: 'True', reason: NewReplicaSetAvailable}]", Ready, ""},
		{"conditions: [{type: Progressing, status: 'True', reason: RollOut}]", Updating, "Progressing"},
		{"conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]", Updating, "ProgressDeadlineExceeded"},
		{"conditions: [{type: Running, status: 'False'}, {type: Succeeded, status: 'True'}]", Ready, ""},
		{"conditions: [{type: RouteReady, status: 'False', severity: Info}]", Ready, ""},
		{"conditions: {Installed: {status: 'False'}}", Updating, "Installed is False"},
		{"conditions: [{type: Synced, status: 'True', lastTransitionTime: '2026-01-02T00:00:00Z'}, {type: Synced, status: 'False', lastTransitionTime: '2026-01-01T00:00:00Z'}]", Ready, ""},
		{"replicas: 0, conditions: [{type: Available, status: 'False'}, {type: Progressing, status: 'True', reason: Complete}]", Ready, ""},
		{"replicas: 0, conditions: [{type: Available, status: 'False', reason: StatefulSetNotFound}]", Updating, "StatefulSetNotFound"},

		{"conditions: [" + ready + ", {type: Synced, status: 'False', message: denied}]", Updating, "Synced is False: denied"},
		{"conditions: [" + ready + ", {type: HasErrors, status: 'True'}]", Updating, "HasErrors"},
		{"conditions: [" + ready + ", {type: Degraded, status: 'True', observedGeneration: 1}]", Ready, ""},
		{"conditions: [" + ready + ", {type: Warning, status: 'True'}, {type: LastBackupSucceeded, status: 'False', reason: Failed}]", Ready, ""},
		{"conditions: [" + ready + "], runs: [{status: failed}]", Ready, ""},
		{"conditions: [" + ready + "], phase: Failed", Updating, "phase is Failed"},
		{"conditions: [{type: Ready, status: maybe}]", Updating, "not ready"},

		{"phase: Running", Ready, ""},
		{"phase: SomethingOfItsOwn", Ready, ""},
		{"phase: Provisioning", Updating, "phase is Provisioning"},
		{"phase: Paused", Updating, "Paused"},
		{"clusterState: ConfigError, message: no licence", Updating, "clusterState is ConfigError: no licence"},
		{"phase: Ready, health: red", Updating, "health is red"},
		{"phase: Ready, storage: {health: HEALTH_ERR}", Updating, "storage: health is HEALTH_ERR"},
		{"phase: Ready, desiredState: Stopped, lastBackupStatus: Failed", Ready, ""},
		{"phase: Succeeded, steps: [{phase: Failed}, {phase: Succeeded}]", Ready, ""},
		{"steps: [{name: b, phase: Failed}]", Updating, "steps b: phase is Failed"},
		{"history: [{phase: Failed}]", Ready, ""},
		{"state: 2, reason: no such upstream", Updating, "no such upstream"},
		{"state: 1", Ready, ""},
		{"readyToUse: false", Updating, "readyToUse is false"},
		{"error: {message: quota}", Updating, "error: quota"},
		{"validationErrors: [bad name]", Updating, "bad name"},
		{"errMsg: '', errors: [], errorCount: 0, errorPagesURL: /errors", Ready, ""},
		{"message: failed to reach the bucket", Updating, "bucket"},
		{"desiredNumberScheduled: 5, numberAvailable: 3", Updating, "3 of 5 ready"},
		{"containerState: {waiting: {reason: ImagePullBackOff}}", Updating, "ImagePullBackOff"},
		{"containerState: {terminated: {exitCode: 137}}", Updating, "exit code 137"},
		{"containerState: {terminated: {exitCode: 0}}", Ready, ""},
		{"replicas: 3, readyReplicas: 1", Updating, "1 of 3 ready"},
		{"listeners: [{name: https, conditions: [{type: ResolvedRefs, status: 'False', reason: InvalidCertificateRef}]}]", Updating, "listeners https: ResolvedRefs is False"},
		{"listeners: [{conditions: [{type: Conflicted, status: 'False'}, {type: Accepted, status: 'True'}]}]", Ready, ""},
		{"ancestors: [{conditions: [{type: Accepted, status: 'True', observedGeneration: 1}]}]", Updating, "generation 2"},

		{ended + "phase: Failed", Failed, "phase is Failed"},
		{ended + "conditions: [{type: Succeeded, status: 'False', message: step 2}]", Failed, "step 2"},
		{"phase: Failed", Updating, "phase is Failed"},
	} {
		if got := Of(parse(t, "{"+aWidget+"status: {"+c.status+"}}")); got.State != c.state || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s:\n got %q, want %s with %q", c.status, got, c.state, c.reason)
		}
	}
}

func TestRouteMustBeAcceptedByEachParent(t *testing.T) {
	entry := func(parent, accepted, generation string) string {
		return "{parentRef: {name: " + parent + "}, conditions: [{type: Accepted, status: '" + accepted + "', reason: Why, observedGeneration: " + generation + "}]},"
	}
	a := entry("a", "True", "2")
	for parents, want := range map[string]string{
		"":                           "updating: Gateway a: has not accepted it yet",
		a:                            "updating: Gateway b: has not accepted it yet",
		a + entry("b", "True", "1"):  "updating: Gateway b: has not accepted it yet",
		a + entry("b", "False", "2"): "updating: Gateway b: Accepted is False: Why",
		a + entry("b", "True", "2") + entry("dropped", "False", "1"): "ready: accepted",
	} {
		route := parse(t, `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {namespace: shop, generation: 2},
			spec: {parentRefs: [{name: a, namespace: shop}, {name: b, kind: Gateway}]}, status: {parents: [`+parents+`]}}`)
		if got := Of(route).String(); got != want {
			t.Errorf("%s: got %q, want %q", parents, got, want)
		}
	}
}

func TestOfAgreesWithArgoCDsLabels(t *testing.T) {
	data := testkit.Must(os.ReadFile(filepath.Join(testkit.Corpus(t), "health.jsonl")))
	type sample struct {
		Label  string
		Object *unstructured.Unstructured
	}
	all, ready := map[string]int{}, map[string]int{}
	for line := range bytes.Lines(data) {
		var s sample
		if err := json.Unmarshal(line, &s); err != nil {
			t.Fatal(err)
		}
		if all[s.Label]++; Of(s.Object).State == Ready {
			ready[s.Label]++
		}
	}
	t.Logf("ready are %d of %d degraded and %d of %d healthy", ready["Degraded"], all["Degraded"], ready["Healthy"], all["Healthy"])
	if all["Degraded"] == 0 || 100*ready["Degraded"] > 25*all["Degraded"] || 100*ready["Healthy"] < 97*all["Healthy"] {
		t.Error("want at most 25% of the degraded and at least 97% of the healthy")
	}
}
