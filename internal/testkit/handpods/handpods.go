// Package handpods decides how a test's pods end. They name a scheduler that does not
// exist, so no node takes them, and their status is set here by the name of their image.
package handpods

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/live"
)

// The images. A pod with any other, such as "held", stays pending until it is released.
const (
	Succeeds = "ok"
	Fails    = "fails"
	Ready    = "ready"
	// Slow succeeds after a moment, in which a second run of it would be seen.
	Slow = "slow"
)

var statuses = map[string]string{
	Succeeds: `{"phase": "Succeeded"}`,
	Fails:    `{"phase": "Failed"}`,
	Ready:    `{"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}`,
}

func spec(name, image, restart string) string {
	return fmt.Sprintf(`{schedulerName: by-hand, restartPolicy: %s, containers: [{name: %s, image: "registry.invalid/%s"}]}`, restart, name, image)
}

// Pod returns a Pod in YAML's flow style. Annotations are the entries of a flow map.
func Pod(name, image, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: %s}`, name, annotations, spec(name, image, "Never"))
}

// Job is like [Pod], for a Job that tries once.
func Job(name, image, annotations string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {%s}}, spec: {backoffLimit: 0, template: {spec: %s}}}`,
		name, annotations, spec(name, image, "Never"))
}

// Deployment is like [Pod], for a Deployment.
func Deployment(name, image, annotations string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, annotations: {%s}}, spec: {selector: {matchLabels: {app: %[1]s}},
	  template: {metadata: {labels: {app: %[1]s}}, spec: %[3]s}}}`, name, annotations, spec(name, image, "Always"))
}

// Pods tends those of one namespace. A pod goes by the name that was given to [Pod], [Job] or [Deployment].
type Pods struct {
	t    testing.TB
	pods thole.Resource[corev1.Pod]

	mu       sync.Mutex
	runs     []string
	seen     map[types.UID]bool
	pending  map[types.UID]*corev1.Pod
	released map[string]string
	overlaps []string
}

// Tend tends the pods in the client's namespace until the test ends.
func Tend(t testing.TB, c *thole.Client) *Pods {
	p := &Pods{t: t, pods: thole.For[corev1.Pod](c), seen: map[types.UID]bool{}, pending: map[types.UID]*corev1.Pod{}, released: map[string]string{}}
	ctx, stop := context.WithCancel(context.WithoutCancel(t.Context()))
	synced := make(chan struct{})
	listed := sync.OnceFunc(func() { close(synced) })
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer listed()
		for event, err := range live.Watch(ctx, p.pods) {
			if event.Type == live.Synced {
				listed()
			} else if err == nil && event.Object != nil && event.Object.Spec.SchedulerName == "by-hand" {
				p.saw(ctx, event.Object, event.Type == live.Removed)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		watcher.Wait()
	})
	<-synced
	return p
}

func nameOf(pod *corev1.Pod) string { return pod.Spec.Containers[0].Name }

func (p *Pods) saw(ctx context.Context, pod *corev1.Pod, gone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.seen[pod.UID] {
		p.seen[pod.UID], p.runs = true, append(p.runs, nameOf(pod))
		for _, other := range p.pending {
			if nameOf(other) == nameOf(pod) {
				p.overlaps = append(p.overlaps, nameOf(pod))
			}
		}
	}
	if delete(p.pending, pod.UID); !gone && pod.Status.Phase == corev1.PodPending {
		p.pending[pod.UID] = pod
		p.settle(ctx, pod)
	}
}

func (p *Pods) settle(ctx context.Context, pod *corev1.Pod) {
	end := func(status string) {
		patch := fmt.Sprintf(`{"metadata": {"uid": %q}, "status": %s}`, pod.UID, status)
		_, _ = p.pods.Status().Patch(ctx, pod.Name, types.MergePatchType, []byte(patch)) // It may be gone.
	}
	image := strings.TrimPrefix(pod.Spec.Containers[0].Image, "registry.invalid/")
	if status := cmp.Or(statuses[image], statuses[p.released[nameOf(pod)]]); status != "" {
		end(status)
	} else if image == Slow {
		time.AfterFunc(200*time.Millisecond, func() { end(statuses[Succeeds]) })
	}
}

// Release makes the held pods of that name, and those to come, end as that image's do. With "" they are held again.
func (p *Pods) Release(name, image string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released[name] = image
	for _, pod := range p.pending {
		if nameOf(pod) == name {
			p.settle(p.t.Context(), pod)
		}
	}
}

// Runs returns the names of the pods that have been created, in order.
func (p *Pods) Runs() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.runs)
}

// Overlaps returns the names of those that were created while another of the name had not ended.
func (p *Pods) Overlaps() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.overlaps)
}

// Await waits until a pod of that name is being held.
func (p *Pods) Await(name string) {
	p.t.Helper()
	testkit.Eventually(p.t, name+" has started", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, pod := range p.pending {
			if nameOf(pod) == name {
				return true
			}
		}
		return false
	})
}
