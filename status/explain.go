package status

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/live"
)

// Nobody reads hundreds of causes, so their cost is bounded.
const (
	maxNamespaces = 12 // watched for pods and events at a time
	maxLogs       = 20 // targets whose containers' logs are read
	logLines      = 10
	maxLineBytes  = 500
	// maxValues keeps a merged selector within the length of a URL.
	maxValues = 100
)

// beneath holds the pods and warning events of one namespace that may explain its targets.
type beneath struct {
	ctx      context.Context
	cancel   context.CancelFunc
	pods     map[string]*corev1.Pod
	warnings map[types.UID]*corev1.Event // the latest, by the object that it is about
	// claims is nil until a pod is found that may be waiting for one.
	claims map[string]*unstructured.Unstructured
}

// explain watches what lies beneath the targets that lag or have failed, and updates their causes.
func (w *waiter) explain() {
	if !w.changed {
		return
	}
	w.changed = false
	lagging := map[string][]*item{}
	failing := map[string]bool{}
	for _, it := range w.items {
		switch {
		case it.result.Met || it.object == nil:
		case it.kind.GroupKind() == builtin.Namespace:
			w.explainNamespace(it)
		case it.kind.Namespaced && w.options.For.mode != forDeletion:
			namespace := it.key().Namespace
			lagging[namespace] = append(lagging[namespace], it)
			failing[namespace] = failing[namespace] || it.settled
		}
	}
	for namespace, b := range w.beneath {
		if len(lagging[namespace]) == 0 {
			b.cancel()
			delete(w.beneath, namespace)
		}
	}
	logsLeft := w.maxLogs
	for _, namespace := range slices.Sorted(maps.Keys(lagging)) {
		if w.beneath[namespace] == nil {
			if n := len(w.beneath); n >= 2*maxNamespaces || (n >= maxNamespaces && !failing[namespace]) {
				continue
			}
			w.watchWarnings(namespace)
		}
		b := w.beneath[namespace]
		w.watchPods(b, namespace, lagging[namespace])
		for _, it := range lagging[namespace] {
			w.explainItem(it, b, &logsLeft)
		}
	}
}

// watchWarnings and watchPods ignore errors: a user who may not read pods or events still gets the reason.
func (w *waiter) watchWarnings(namespace string) {
	ctx, cancel := context.WithCancel(w.work)
	b := &beneath{ctx: ctx, cancel: cancel, pods: map[string]*corev1.Pod{}, warnings: map[types.UID]*corev1.Event{}}
	w.beneath[namespace] = b
	events := live.Watch(ctx, thole.For[corev1.Event](w.client).In(namespace), thole.Fields("type=Warning"))
	follow(ctx, w, events, func(event live.Event[corev1.Event], _ error) {
		e := event.Object
		// These warnings about DNS settings come with every pod of some clusters, and hold none back.
		if e == nil || event.Type == live.Removed || e.Reason == "DNSConfigForming" || e.Reason == "MissingClusterDNS" {
			return
		}
		if last := b.warnings[e.InvolvedObject.UID]; last == nil || !lastSeen(e).Before(lastSeen(last)) {
			b.warnings[e.InvolvedObject.UID], w.changed = e, true
		}
	})
}

func (w *waiter) watchPods(b *beneath, namespace string, items []*item) {
	var selectors []labels.Selector
	for _, it := range items {
		if selector := podsOf(it.object); selector != nil && it.coveredBy != b {
			it.coveredBy = b
			selectors = append(selectors, selector)
		}
	}
	for _, selector := range merged(selectors) {
		mirror(w, b, live.Watch(b.ctx, thole.For[corev1.Pod](w.client).In(namespace), thole.LabelSelector(selector)), b.pods)
	}
}

// mirror keeps the objects of a watch in a map, by name.
func mirror[T any](w *waiter, b *beneath, events iter.Seq2[live.Event[T], error], objects map[string]*T) {
	follow(b.ctx, w, events, func(event live.Event[T], _ error) {
		if event.Object == nil {
			return
		}
		objects[event.Name], w.changed = event.Object, true
		if event.Type == live.Removed {
			delete(objects, event.Name)
		}
	})
}

// podsOf returns the selector of an object that runs pods. A Service or a monitor only points at them.
func podsOf(obj *unstructured.Unstructured) labels.Selector {
	_, hasTemplate, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", "template")
	if !hasTemplate && nested.Text(obj.Object, "status", "selector") == "" {
		return nil
	}
	selector, _ := owners.PodSelector(obj)
	return selector
}

// merged returns few selectors that match at least what the given ones do:
// those that fix the same label become one, as in "app in (web, db)".
func merged(selectors []labels.Selector) []labels.Selector {
	var result []labels.Selector
	for len(selectors) > 1 {
		values := map[string][]string{}
		for _, selector := range selectors {
			requirements, _ := selector.Requirements()
			for _, r := range requirements {
				if value, ok := selector.RequiresExactMatch(r.Key()); ok && !slices.Contains(values[r.Key()], value) {
					values[r.Key()] = append(values[r.Key()], value)
				}
			}
		}
		// The label with the most values tells the workloads apart best, and so matches the fewest strangers.
		key := ""
		for _, candidate := range slices.Sorted(maps.Keys(values)) {
			if len(values[candidate]) > len(values[key]) {
				key = candidate
			}
		}
		if key == "" {
			break
		}
		for chunk := range slices.Chunk(values[key], maxValues) {
			if in, err := labels.NewRequirement(key, selection.In, chunk); err == nil {
				result = append(result, labels.NewSelector().Add(*in))
			}
		}
		selectors = slices.DeleteFunc(slices.Clone(selectors), func(selector labels.Selector) bool {
			_, ok := selector.RequiresExactMatch(key)
			return ok
		})
	}
	return append(result, selectors...)
}

func (w *waiter) explainItem(it *item, b *beneath, logsLeft *int) {
	cause, pod, trouble := b.causeOf(it.object)
	if pod != nil {
		cause = joined(cause, w.unboundClaimOf(pod, b))
	}
	next := it.result
	// A Job that gives up deletes its running pods, and what they said is still the cause.
	if it.kind.GroupKind() != builtin.Job || pod != nil || next.Cause == "" {
		next.Cause = cause
		if trouble.crashed == "" {
			next.Log = nil
		}
	}
	if trouble.crashed != "" && *logsLeft > 0 {
		*logsLeft--
		next.Log = w.lastLines(it, pod, trouble)
	}
	w.publish(it, next)
	if w.options.For.mode == forReady && trouble.badImage != "" && usesImage(it.object, trouble.badImage) {
		w.record(it, verdict{Status: Status{Failed, next.Reason}, hopeless: true})
	}
}

// unboundClaimOf says which claim keeps a pod from being scheduled, and why. The scheduler names neither.
func (w *waiter) unboundClaimOf(pod *corev1.Pod, b *beneath) string {
	for _, volume := range pod.Spec.Volumes {
		if pod.Spec.NodeName != "" || volume.PersistentVolumeClaim == nil {
			continue
		}
		if b.claims == nil {
			b.claims = map[string]*unstructured.Unstructured{}
			claims := thole.ForGVK[unstructured.Unstructured](w.client, builtin.PersistentVolumeClaim.WithVersion("v1")).In(pod.Namespace)
			mirror(w, b, live.Watch(b.ctx, claims), b.claims)
		}
		claim := b.claims[volume.PersistentVolumeClaim.ClaimName]
		if claim == nil {
			continue
		}
		s := ofClaim(claim)
		if class := unboundClass(claim); class != "" {
			s = w.ofUnbound(claim, class)
		}
		if s.State != Ready {
			cause, _, _ := b.causeOf(claim)
			return joined("claim "+claim.GetName(), s.Reason, cause)
		}
	}
	return ""
}

// causeOf returns the most telling thing that lies beneath obj, with the pod that it comes from, if any.
func (b *beneath) causeOf(obj *unstructured.Unstructured) (string, *corev1.Pod, trouble) {
	warning := func(uid types.UID) string {
		if e := b.warnings[uid]; e != nil && !strings.Contains(Of(obj).Reason, strings.TrimSpace(e.Message)) {
			return joined(e.Reason, e.Message)
		}
		return ""
	}
	if obj.GroupVersionKind().GroupKind() == builtin.Pod {
		var pod corev1.Pod
		if runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod) == nil {
			if t := troubleOf(&pod); t.severity > slow {
				return "", &pod, t // the reason says it already
			}
		}
		return warning(obj.GetUID()), nil, trouble{}
	}
	pods := b.laggingPods(obj)
	for _, pod := range pods {
		if t := troubleOf(pod); t.severity > slow {
			return joined("pod "+pod.Name, t.text), pod, t
		}
	}
	for _, pod := range pods {
		if text := warning(pod.UID); text != "" {
			return joined("pod "+pod.Name, text), pod, trouble{}
		}
	}
	for _, pod := range pods {
		if t := troubleOf(pod); t.severity == slow {
			return joined("pod "+pod.Name, t.text), pod, t
		}
	}
	return warning(obj.GetUID()), nil, trouble{}
}

// laggingPods returns obj's pods that are not ready, newest first: those are of the latest spec.
func (b *beneath) laggingPods(obj *unstructured.Unstructured) []*corev1.Pod {
	selector := podsOf(obj)
	if selector == nil {
		return nil
	}
	isJob := obj.GroupVersionKind().GroupKind() == builtin.Job
	var pods []*corev1.Pod
	for _, pod := range b.pods {
		// Other workloads replace a failed pod and leave it lying about.
		over := pod.Status.Phase == corev1.PodSucceeded || (pod.Status.Phase == corev1.PodFailed && !isJob)
		if !over && !owners.PodIsReady(pod) && pod.DeletionTimestamp == nil && selector.Matches(labels.Set(pod.Labels)) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(x, y *corev1.Pod) int {
		return cmp.Or(y.CreationTimestamp.Compare(x.CreationTimestamp.Time), cmp.Compare(x.Name, y.Name))
	})
	return pods
}

func usesImage(workload *unstructured.Unstructured, image string) bool {
	for _, list := range []string{"initContainers", "containers"} {
		for _, container := range nested.Maps(workload.Object, builtin.PodSpec(workload.GroupVersionKind().GroupKind(), list)...) {
			if container["image"] == image {
				return true
			}
		}
	}
	return false
}

func lastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.UTC(), e.EventTime.UTC(), e.CreationTimestamp.UTC())
}
