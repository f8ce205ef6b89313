package status

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole/internal/wire/owners"
)

// severity orders troubles by how much they tell, so that the most telling of many pods is shown.
type severity int

const (
	untroubled severity = iota
	slow                // may be nothing but time; a warning event tells more
	blocked
	crashing
)

// trouble is what a pod's own status says against it.
type trouble struct {
	severity severity
	text     string
	// badImage is an image reference that no node can ever pull.
	badImage string
	// crashed names the container whose last lines would help, and previous
	// whether they are those of the run before its current one.
	crashed  string
	previous bool
	restarts int32
}

func troubleOf(pod *corev1.Pod) trouble {
	if pod.Status.Phase == corev1.PodSucceeded || (pod.Status.Phase != corev1.PodFailed && owners.PodIsReady(pod)) {
		return trouble{}
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			// The scheduler goes on to list the remedies that it tried.
			message, _, _ := strings.Cut(c.Message, " preemption: ")
			return trouble{severity: blocked, text: joined("unschedulable", strings.TrimSuffix(message, " no new claims to deallocate,"))}
		}
	}
	var worst trouble
	for i, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		isInit := i < len(pod.Status.InitContainerStatuses)
		if t := containerTrouble(pod, container, isInit); t.severity > worst.severity {
			worst = t
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		if why := joined(pod.Status.Reason, pod.Status.Message); why != "" {
			return trouble{severity: crashing, text: why}
		}
		if worst.severity < crashing {
			return trouble{severity: crashing, text: "the pod failed"}
		}
	}
	return worst
}

func containerTrouble(pod *corev1.Pod, c corev1.ContainerStatus, isInit bool) trouble {
	name := "container " + c.Name
	if isInit {
		name = "init " + name
	}
	if c.Ready {
		return trouble{}
	}
	crash := func(end *corev1.ContainerStateTerminated, previous bool) trouble {
		text := fmt.Sprintf("%s exited with code %d", name, end.ExitCode)
		if end.Reason != "" && end.Reason != "Error" && end.Reason != "Completed" {
			text += " (" + end.Reason + ")"
		}
		if c.RestartCount > 0 || previous {
			text = fmt.Sprintf("crash loop: %s (restarts: %d)", text, c.RestartCount)
		}
		if end.Reason == "StartError" || end.Reason == "ContainerCannotRun" {
			text = joined(text, rootCause(end.Message))
		}
		return trouble{severity: crashing, text: text, crashed: c.Name, previous: previous, restarts: c.RestartCount}
	}
	last := c.LastTerminationState.Terminated
	switch waiting := c.State.Waiting; {
	case c.State.Terminated != nil:
		meantToEnd := isInit || pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
		if c.State.Terminated.ExitCode == 0 && meantToEnd {
			return trouble{}
		}
		return crash(c.State.Terminated, false)
	case waiting == nil && last != nil:
		return crash(last, true)
	case waiting == nil && isInit:
		return trouble{severity: slow, text: name + " is still running"}
	case waiting == nil:
		return trouble{severity: slow, text: name + " is running, but not ready"}
	default:
		image := imageOf(pod, c)
		switch waiting.Reason {
		case "", "ContainerCreating", "PodInitializing":
			return trouble{}
		case "InvalidImageName":
			if c.Image != image {
				return trouble{} // the spec has been corrected since
			}
			return trouble{severity: crashing, text: fmt.Sprintf("%s: %q is not a valid image name", name, image), badImage: image}
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull":
			return trouble{severity: blocked, text: joined(name, "cannot pull image "+image, rootCause(waiting.Message))}
		case "CrashLoopBackOff":
			if last != nil {
				return crash(last, true)
			}
		}
		return trouble{severity: blocked, text: joined(name, waiting.Reason, rootCause(waiting.Message))}
	}
}

// layers matches what the kubelet and the runtime put before a cause on its way up.
var layers = regexp.MustCompile(`^(?:(?:(?:Back-off pulling image|failed to pull and unpack image|failed to resolve (?:reference|image))(?: "[^"]*")?|` +
	`ErrImagePull|failed to create (?:containerd|shim) task|(?:OCI runtime|runc) create failed)(?:: |$)|rpc error: code = \w+ desc = )+`)

func rootCause(message string) string { return layers.ReplaceAllString(message, "") }

// imageOf prefers the spec's spelling of an image to the runtime's.
func imageOf(pod *corev1.Pod, status corev1.ContainerStatus) string {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c.Name == status.Name {
			return c.Image
		}
	}
	return status.Image
}
