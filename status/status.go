// Package status says whether an object is ready and, if not, why, and waits
// for objects to become ready, meet a condition or go away.
package status

import (
	"fmt"
	"maps"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
)

// State is how far an object has come. The values are stable and appear in JSON.
type State string

const (
	// Ready means that the cluster has made the object's spec true.
	Ready State = "ready"
	// Updating means that the object is not ready and may yet become so.
	Updating State = "updating"
	// Failed means that the object is not expected to become ready unless someone acts.
	Failed State = "failed"
	// Terminating means that the object is being deleted.
	Terminating State = "terminating"
	// Absent means that the object does not exist.
	Absent State = "absent"
	// Unknown means that the object or its status could not be read.
	Unknown State = "unknown"
)

// Status is an object's state with the reason for it.
type Status struct {
	State State `json:"state"`
	// Reason is for people; its wording may change. It may be empty for a ready object.
	Reason string `json:"reason,omitempty"`
}

// String returns the state, followed by the reason if there is one.
func (s Status) String() string {
	if s.Reason == "" {
		return string(s.State)
	}
	return string(s.State) + ": " + s.Reason
}

// Of judges an object from its own fields, without a request. A nil object is Absent.
//
// The rules are those of kstatus, except that a Job must complete, a failed Pod
// has failed, a crashing or unschedulable Pod may still recover, an APIService
// must be available, and a condition from an older generation does not count.
// An object that reports nothing, such as a ConfigMap or a custom resource
// without a status, is Ready. An object that is being deleted is not, but for
// a Job that deletes itself on completing.
//
// Whether an unbound claim is only waiting for its first consumer stands in its
// StorageClass. Of calls such a claim Updating; [Check] and [Wait] look the class up.
func Of(obj *unstructured.Unstructured) Status {
	if obj == nil {
		return Status{Absent, "does not exist"}
	}
	if obj.GetDeletionTimestamp() != nil {
		if deletesItself(obj) && ofJob(obj).State != Updating {
			return ofJob(obj)
		}
		return terminating(obj)
	}
	switch obj.GroupVersionKind().GroupKind() {
	case builtin.Pod:
		return ofPod(obj)
	case builtin.Job:
		return ofJob(obj)
	case builtin.PersistentVolumeClaim:
		return ofClaim(obj)
	case builtin.APIService:
		return ofAPIService(obj)
	case builtin.ResourceQuota:
		return ofQuota(obj)
	}
	if behind, ok := unobserved(obj); ok {
		return behind
	}
	if s, ok := ofUpdatedOnDelete(obj); ok {
		return s
	}
	if c, _ := findCondition(obj, "Released"); obj.GroupVersionKind().Group == "helm.fluxcd.io" && c.status != "True" {
		// Flux v1's HelmRelease is older than the convention of a Ready condition.
		if c.status == "False" {
			return Status{Failed, c.text()}
		}
		return Status{Updating, joined("not released", c.text())}
	}
	result, err := kstatus.Compute(withCurrentConditions(obj))
	if err != nil {
		return Status{Unknown, "its status cannot be read: " + err.Error()}
	}
	switch result.Status {
	case kstatus.CurrentStatus:
		return Status{Ready, rolloutReason(obj, "")}
	case kstatus.FailedStatus:
		return Status{Failed, failureReason(result)}
	default:
		reason := result.Message
		if reason == "" && len(result.Conditions) > 0 {
			reason = result.Conditions[0].Reason
		}
		if reason == "" {
			reason = "its controller reports that it is not ready"
		}
		return Status{Updating, rolloutReason(obj, reason)}
	}
}

// unobserved reports an object whose status describes an older spec.
func unobserved(obj *unstructured.Unstructured) (Status, bool) {
	behind := Status{Updating, fmt.Sprintf("its controller has not seen generation %d yet", obj.GetGeneration())}
	if seen, ok := integer(obj.Object, "status", "observedGeneration"); ok && seen < obj.GetGeneration() {
		return behind, true
	}
	for _, c := range conditionsOf(obj) {
		// Dropping a stale Ready would leave an object that reports nothing, which counts as ready.
		if c.kind == "Ready" && c.olderThan(obj) {
			return behind, true
		}
	}
	all := conditionsOf(obj)
	for _, c := range all {
		if !c.olderThan(obj) {
			return Status{}, false
		}
	}
	_, tracked := integer(obj.Object, "status", "observedGeneration")
	return behind, len(all) > 0 && !tracked && !isBuiltInGroup(obj.GroupVersionKind().Group)
}

// isBuiltInGroup names the groups whose controllers renew a condition's
// generation only when the condition itself changes.
func isBuiltInGroup(group string) bool {
	return !strings.Contains(group, ".") || group == "apiextensions.k8s.io"
}

// withCurrentConditions hides from kstatus the verdicts of older generations,
// and an observedGeneration that unobserved has dealt with: kstatus gives up on
// one that is not an integer, and some controllers store text.
func withCurrentConditions(obj *unstructured.Unstructured) *unstructured.Unstructured {
	reported, ok := obj.Object["status"].(map[string]any)
	if !ok {
		return obj
	}
	status := maps.Clone(reported)
	if _, isInteger := status["observedGeneration"].(int64); !isInteger {
		delete(status, "observedGeneration")
	}
	if _, isList := status["conditions"].([]any); isList {
		var current []any
		for _, c := range conditionsOf(obj) {
			if !c.olderThan(obj) || (c.kind != "Stalled" && c.kind != "Reconciling") {
				current = append(current, map[string]any{"type": c.kind, "status": c.status, "reason": c.reason, "message": c.message})
			}
		}
		status["conditions"] = current
	}
	object := maps.Clone(obj.Object)
	object["status"] = status
	return &unstructured.Unstructured{Object: object}
}

func failureReason(result *kstatus.Result) string {
	if result.Message == "" && len(result.Conditions) > 0 {
		return result.Conditions[0].Reason
	}
	return result.Message
}

// terminating says what holds a deleted object back.
func terminating(obj *unstructured.Unstructured) Status {
	var holds []string
	if obj.GroupVersionKind().GroupKind() == builtin.Namespace {
		for _, c := range conditionsOf(obj) {
			if c.status == "True" {
				holds = append(holds, c.kind+": "+c.text())
			}
		}
	}
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		holds = append(holds, "held by finalizer "+strings.Join(finalizers, ", "))
	}
	if len(holds) == 0 {
		return Status{Terminating, "being deleted"}
	}
	return Status{Terminating, strings.Join(holds, "; ")}
}
