package podio

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// An instance is one run of a container, as its pod's status tells it.
type instance struct {
	id       string // empty until the container first starts
	restarts int
	exitCode *int  // nil while it runs
	lastExit *int  // of the run before
	waiting  error // why it has not started
}

// instanceOf returns the run whose log the node serves as the current one.
func instanceOf(pod *corev1.Pod, container string) instance {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
	i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container })
	if i < 0 {
		return instance{waiting: whyWaiting(pod, nil)}
	}
	status := statuses[i]
	in := instance{restarts: int(status.RestartCount)}
	last := status.LastTerminationState.Terminated
	if last != nil {
		in.lastExit = new(int(last.ExitCode))
	}
	switch now := status.State; {
	case now.Running != nil:
		in.id = status.ContainerID
	case now.Terminated != nil:
		in.id, in.exitCode = cmp.Or(now.Terminated.ContainerID, status.ContainerID), new(int(now.Terminated.ExitCode))
	case last != nil:
		in.id, in.exitCode = cmp.Or(last.ContainerID, status.ContainerID), in.lastExit
	default:
		return instance{waiting: whyWaiting(pod, now.Waiting)}
	}
	in.id = cmp.Or(in.id, strconv.Itoa(in.restarts))
	return in
}

func whyWaiting(pod *corev1.Pod, state *corev1.ContainerStateWaiting) error {
	switch {
	case state != nil && state.Message != "":
		return fmt.Errorf("the container has not started: %s: %s", state.Reason, state.Message)
	case state != nil && state.Reason != "":
		return fmt.Errorf("the container has not started: %s", state.Reason)
	case pod.Spec.NodeName == "":
		return errors.New("the container has not started: the pod has no node yet")
	}
	return errors.New("the container has not started")
}
