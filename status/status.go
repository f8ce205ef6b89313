// Package status says whether an object is ready and, if not, why, and waits
// for objects to become ready, meet a condition or go away.
package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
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
// Kubernetes' own kinds each have a rule. Any other is judged by what its controller has
// written: conditions, phases and errors, nested ones too. What speaks of an older generation
// does not count. An object that is being deleted is not ready, but for a Job that deletes
// itself on completing.
//
// An object that reports nothing is Ready here, and an unbound claim is Updating. Whether that
// is right stands in the CRD or the StorageClass, which [Check] and [Wait] look up.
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
	kind := obj.GroupVersionKind().GroupKind()
	switch kind {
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
	case builtin.CRD:
		return ofCRD(obj)
	}
	switch {
	case builtin.Is(kind, builtin.AlwaysReady), isOCIHelmRepository(obj):
		return Status{State: Ready}
	case isBehind(obj):
		return notSeen(obj)
	case slices.Contains(rolloutKinds, kind):
		return ofRollout(obj, time.Now())
	case kind == builtin.HorizontalPodAutoscaler:
		return ofAutoscaler(obj)
	case kind.Group == "helm.fluxcd.io":
		return ofFluxV1Release(obj)
	case kind.Group == "operators.coreos.com" && kind.Kind == "Subscription":
		return ofSubscription(obj)
	case isRoute(obj):
		return ofRoute(obj)
	}
	return ofReport(obj)
}

func notSeen(obj *unstructured.Unstructured) Status {
	return Status{Updating, fmt.Sprintf("its controller has not seen generation %d yet", obj.GetGeneration())}
}

// isBehind reports whether an object's status describes an older spec.
func isBehind(obj *unstructured.Unstructured) bool {
	seen, tracked := nested.Integer(obj.Object, "status", "observedGeneration")
	if tracked && seen < obj.GetGeneration() {
		return true
	}
	if isBuiltInGroup(obj.GroupVersionKind().Group) {
		return false
	}
	for _, summary := range []string{"Ready", "Available", "Programmed"} {
		if c, found := findCondition(obj, summary); found {
			return c.olderThan(obj)
		}
	}
	all := conditionsOf(obj)
	return !tracked && len(all) > 0 && !slices.ContainsFunc(all, func(c condition) bool { return !c.olderThan(obj) })
}

// isBuiltInGroup names the groups whose controllers renew a condition's
// generation only when the condition itself changes.
func isBuiltInGroup(group string) bool {
	return !strings.Contains(group, ".") || group == "apiextensions.k8s.io"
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
