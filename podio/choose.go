package podio

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/thole-dev/thole/internal/wire/owners"
)

// fitness ranks pods for a call that needs only one.
type fitness int

const (
	notStarted fitness = iota
	finished
	terminating
	running
	ready
)

func fitnessOf(pod *corev1.Pod) fitness {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return finished
	case pod.Status.Phase != corev1.PodRunning:
		return notStarted
	case pod.DeletionTimestamp != nil:
		return terminating
	case owners.PodIsReady(pod):
		return ready
	}
	return running
}

// fittest returns the best pod, or nil if there is none. Among equals the
// newest wins, since in a rollout it is the one that stays.
func fittest(pods []*corev1.Pod) *corev1.Pod {
	if len(pods) == 0 {
		return nil
	}
	return slices.MaxFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(fitnessOf(a), fitnessOf(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(b.Name, a.Name))
	})
}

// choose returns the fittest pod of the set, and its container as [chooseContainer] finds it.
func (s *podSet) choose(ctx context.Context, container string) (*corev1.Pod, string, error) {
	pods, err := s.list(ctx)
	if err != nil {
		return nil, "", err
	}
	pod := fittest(pods)
	if pod == nil {
		return nil, "", s.errNoPod("exists")
	}
	container, err = chooseContainer(pod, container)
	return pod, container, err
}

// containerNames lists a pod's containers in the order in which they start.
func containerNames(pod *corev1.Pod) []string {
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	return names
}

// chooseContainer checks the name, or without one picks a container as kubectl does.
func chooseContainer(pod *corev1.Pod, name string) (string, error) {
	names := containerNames(pod)
	if name == "" {
		name = pod.Annotations["kubectl.kubernetes.io/default-container"]
		if !slices.Contains(names, name) && len(pod.Spec.Containers) > 0 {
			name = pod.Spec.Containers[0].Name
		}
	}
	if !slices.Contains(names, name) {
		return "", fmt.Errorf("pod %s has no container %q; it has %s", pod.Name, name, strings.Join(names, ", "))
	}
	return name, nil
}

// servicePort maps a port of the Service, by number or name, to its target port.
func servicePort(service *corev1.Service, port string) (corev1.ServicePort, error) {
	var known []string
	for _, p := range service.Spec.Ports {
		if !isTCP(p.Protocol) {
			continue
		}
		if number := strconv.Itoa(int(p.Port)); port == number || port == p.Name {
			if p.TargetPort == (intstr.IntOrString{}) {
				p.TargetPort = intstr.FromInt32(p.Port)
			}
			return p, nil
		}
		known = append(known, describePort(p.Name, p.Port))
	}
	return corev1.ServicePort{}, errNoPort("service "+service.Name, port, known)
}

// podPort returns the number of a pod's port. A number need not be declared.
func podPort(pod *corev1.Pod, port string) (int, error) {
	if number, err := strconv.Atoi(port); err == nil {
		if number < 1 || number > 65535 {
			return 0, fmt.Errorf("port %s is not between 1 and 65535", port)
		}
		return number, nil
	}
	var known []string
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, p := range container.Ports {
			if !isTCP(p.Protocol) {
				continue
			}
			if p.Name == port {
				return int(p.ContainerPort), nil
			}
			known = append(known, describePort(p.Name, p.ContainerPort))
		}
	}
	return 0, errNoPort("pod "+pod.Name, port, known)
}

func isTCP(p corev1.Protocol) bool { return p == "" || p == corev1.ProtocolTCP }

func describePort(name string, number int32) string {
	if name == "" {
		return strconv.Itoa(int(number))
	}
	return fmt.Sprintf("%d (%s)", number, name)
}

func errNoPort(owner, port string, known []string) error {
	return fmt.Errorf("%s has no TCP port %q; it declares %s", owner, port, cmp.Or(strings.Join(known, ", "), "none"))
}
