package status

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/owners"
)

func ofJob(job *unstructured.Unstructured) Status {
	for _, c := range conditionsOf(job) {
		switch {
		case c.status != "True":
		case c.kind == "Complete":
			return Status{Ready, "completed"}
		case c.kind == "Failed":
			return Status{Failed, joined(c.reason, c.message)}
		}
	}
	if suspended, _, _ := unstructured.NestedBool(job.Object, "spec", "suspend"); suspended {
		return Status{Updating, "suspended"}
	}
	wanted, ok := nested.Integer(job.Object, "spec", "completions")
	if !ok {
		wanted = 1
	}
	succeeded, _ := nested.Integer(job.Object, "status", "succeeded")
	reason := fmt.Sprintf("%d of %d completed", succeeded, wanted)
	if failed, _ := nested.Integer(job.Object, "status", "failed"); failed > 0 {
		reason += fmt.Sprintf(", %d failed", failed)
	}
	return Status{Updating, reason}
}

func deletesItself(obj *unstructured.Unstructured) bool {
	_, hasTTL := nested.Integer(obj.Object, "spec", "ttlSecondsAfterFinished")
	return hasTTL && obj.GroupVersionKind().GroupKind() == builtin.Job
}

func ofAPIService(service *unstructured.Unstructured) Status {
	c, _ := findCondition(service, "Available")
	if c.status == "True" {
		return Status{State: Ready}
	}
	return Status{Updating, joined("not available", c.text())}
}

// ofQuota looks at the status, since admission enforces the limits that stand there.
func ofQuota(quota *unstructured.Unstructured) Status {
	wanted, _, _ := unstructured.NestedStringMap(quota.Object, "spec", "hard")
	enforced, _, _ := unstructured.NestedStringMap(quota.Object, "status", "hard")
	if maps.Equal(wanted, enforced) {
		return Status{State: Ready}
	}
	return Status{Updating, "its limits are not in force yet"}
}

func ofPod(obj *unstructured.Unstructured) Status {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
		return Status{Unknown, "its status cannot be read: " + err.Error()}
	}
	trouble := troubleOf(&pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return Status{Ready, "completed"}
	case pod.Status.Phase == corev1.PodFailed, trouble.badImage != "":
		return Status{Failed, trouble.text}
	case owners.PodIsReady(&pod):
		if seen := pod.Status.ObservedGeneration; seen != 0 && seen < pod.Generation {
			return Status{Updating, fmt.Sprintf("its node has not seen generation %d yet", pod.Generation)}
		}
		return Status{Ready, "running"}
	case trouble.text != "":
		return Status{Updating, trouble.text}
	case pod.Status.Phase == corev1.PodRunning:
		return Status{Updating, "running, but not ready"}
	}
	return Status{Updating, "starting"}
}

func ofCRD(crd *unstructured.Unstructured) Status {
	if c, _ := findCondition(crd, "NamesAccepted"); c.status == "False" {
		return Status{Failed, c.text()}
	}
	if c, _ := findCondition(crd, "Established"); c.status == "True" {
		return Status{State: Ready}
	}
	return Status{Updating, "not established yet"}
}

// ofAutoscaler asks that it has found its target and can scale it. Missing metrics are only
// mentioned: they come a while after the pods, and many clusters for testing serve none.
func ofAutoscaler(autoscaler *unstructured.Unstructured) Status {
	conditions := conditionsOf(autoscaler)
	// Version v1 has no field for conditions, and shows them in an annotation.
	var listed []any
	if json.Unmarshal([]byte(autoscaler.GetAnnotations()["autoscaling.alpha.kubernetes.io/conditions"]), &listed) == nil {
		conditions = conditionsIn(map[string]any{"conditions": listed})
	}
	s := Status{Updating, "its controller has not looked for its target yet"}
	var remark string
	for _, c := range conditions {
		switch {
		case c.is("AbleToScale", "False"), c.is("ScalingActive", "False") && strings.HasSuffix(c.reason, "Selector"):
			return Status{Updating, joined(c.reason, c.message)}
		case c.is("ScalingActive", "False"):
			remark = joined("not scaling", c.text())
		case c.is("AbleToScale", "True"):
			s.State = Ready
		}
	}
	if s.State == Ready {
		s.Reason = remark
	}
	return s
}

// ofFluxV1Release judges a HelmRelease that is older than the convention of a Ready condition.
func ofFluxV1Release(release *unstructured.Unstructured) Status {
	c, _ := findCondition(release, "Released")
	switch c.status {
	case "True":
		return Status{State: Ready}
	case "False":
		return Status{Failed, c.text()}
	}
	return Status{Updating, joined("not released", c.text())}
}

// ofSubscription judges OLM's request for an operator. Once that is installed, it does not
// matter that the next version waits for approval, or that the install plan has been cleaned up.
func ofSubscription(subscription *unstructured.Unstructured) Status {
	installed := nested.Text(subscription.Object, "status", "installedCSV")
	for _, c := range conditionsOf(subscription) {
		harmless := installed != "" && (c.reason == "RequiresApproval" || c.kind == "InstallPlanMissing")
		if !harmless && (report{subscription}).objects(c) {
			return Status{Updating, c.String()}
		}
	}
	if installed == "" {
		return Status{Updating, "no operator is installed yet"}
	}
	return Status{Ready, installed + " is installed"}
}
