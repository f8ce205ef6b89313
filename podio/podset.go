package podio

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/live"
)

// pollInterval is how often pods are read for a user who may not watch them.
const pollInterval = 2 * time.Second

// A podSet is a Target after its object has been read.
type podSet struct {
	client   *thole.Client
	target   Target
	pods     thole.Resource[corev1.Pod]
	named    *corev1.Pod // the target itself, if it is a pod
	selector labels.Selector
	service  *corev1.Service
	isJob    bool
	cronJob  types.UID
	ownJobs  map[types.UID]bool // whether each Job seen so far belongs to cronJob
}

func resolve(ctx context.Context, c *thole.Client, t Target) (*podSet, error) {
	if t.namespace == "" {
		t.namespace = c.Namespace()
	}
	s := &podSet{client: c, target: t, pods: thole.For[corev1.Pod](c).In(t.namespace)}
	var err error
	switch {
	case t.kind == "" && t.name == "":
		if t.allNamespaces {
			s.pods = s.pods.AllNamespaces()
		}
		if s.selector, err = labels.Parse(t.selector); err != nil {
			err = fmt.Errorf("%s: %w", t, err)
		}
	case t.allNamespaces:
		err = fmt.Errorf("%s has one namespace: only a selector can span them all", t)
	case t.kind == "pod":
		s.named, err = s.pods.Get(ctx, t.name)
	default:
		err = s.readObject(ctx)
	}
	return s, err
}

func (s *podSet) readObject(ctx context.Context) error {
	t := s.target
	object, err := thole.ForKind[unstructured.Unstructured](s.client, t.kind).In(t.namespace).Get(ctx, t.name)
	if err != nil {
		return err
	}
	switch object.GroupVersionKind().GroupKind() {
	case builtin.Pod:
		s.named = new(corev1.Pod)
		return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, s.named)
	case builtin.CronJob:
		s.cronJob, s.ownJobs = object.GetUID(), map[types.UID]bool{}
		s.selector, err = labels.Parse("job-name")
		return err
	case builtin.Job:
		s.isJob = true
	case builtin.Service:
		s.service = new(corev1.Service)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, s.service); err != nil {
			return err
		}
	}
	if s.selector, err = owners.PodSelector(object); err != nil {
		return fmt.Errorf("find the pods of %s: %w", t, err)
	}
	return nil
}

// includes reports whether a pod that matches the selector is the target's.
// A CronJob has no selector, so its pods are known by their owners.
func (s *podSet) includes(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if s.cronJob == "" {
		return true, nil
	}
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return false, nil
	}
	if own, known := s.ownJobs[owner.UID]; known {
		return own, nil
	}
	job, err := thole.For[batchv1.Job](s.client).In(pod.Namespace).Metadata().Get(ctx, owner.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	own := false
	if err == nil {
		parent := metav1.GetControllerOf(job)
		own = parent != nil && parent.UID == s.cronJob
	}
	s.ownJobs[owner.UID] = own
	return own, nil
}

// list returns the pods as they are now; a named pod, as resolve found it.
func (s *podSet) list(ctx context.Context) ([]*corev1.Pod, error) {
	if s.named != nil {
		return []*corev1.Pod{s.named}, nil
	}
	var pods []*corev1.Pod
	for pod, err := range s.pods.All(ctx, thole.LabelSelector(s.selector)) {
		if err != nil {
			return nil, err
		}
		included, err := s.includes(ctx, pod)
		if err != nil {
			return nil, err
		}
		if included {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

func (s *podSet) errNoPod(state string) error {
	where := "namespace " + s.target.namespace
	if s.target.allNamespaces {
		where = "any namespace"
	}
	return fmt.Errorf("%w of %s %s in %s", ErrNoPod, s.target, state, where)
}

// jobFinished reports whether the target is a Job that will start no more pods.
func (s *podSet) jobFinished(ctx context.Context) bool {
	job, err := thole.For[batchv1.Job](s.client).In(s.target.namespace).Get(ctx, s.target.name)
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue {
			return true
		}
	}
	return false
}

type podEvent = live.Event[corev1.Pod]

// watch yields the pods and their changes until ctx ends. An error is the last item.
func (s *podSet) watch(ctx context.Context) iter.Seq2[podEvent, error] {
	return func(yield func(podEvent, error) bool) {
		events := live.Watch(ctx, s.pods, thole.LabelSelector(s.selector))
		if s.named != nil {
			events = live.WatchObject(ctx, s.pods, s.named.Name, nil)
		}
		known := map[types.UID]*corev1.Pod{}
		synced := false
		emit := func(event podEvent) bool {
			switch {
			case event.Type == live.Synced && synced:
				return true
			case event.Type == live.Synced:
				synced = true
			case event.Type == live.Removed:
				delete(known, event.Object.UID)
			default:
				known[event.Object.UID] = event.Object
			}
			return yield(event, nil)
		}
		for event, err := range events {
			if live.IsPassing(err) {
				continue
			}
			if apierrors.IsForbidden(err) {
				if err = s.poll(ctx, known, emit); err == nil {
					return
				}
			}
			included := true
			if err == nil && event.Object != nil {
				included, err = s.includes(ctx, event.Object)
			}
			if err != nil {
				yield(podEvent{}, err)
				return
			}
			if included && !emit(event) {
				return
			}
		}
	}
}

// poll stands in for a watch, since the right to read a pod's log or to
// forward to it often comes without the right to watch it.
func (s *podSet) poll(ctx context.Context, known map[types.UID]*corev1.Pod, emit func(podEvent) bool) error {
	for ok := true; ok; ok = pause(ctx, pollInterval, nil) {
		pods, err := s.reread(ctx)
		if hopeless(err) {
			return err
		}
		if err != nil {
			continue
		}
		var events []podEvent
		present := map[types.UID]bool{}
		for _, pod := range pods {
			present[pod.UID] = true
		}
		for uid, pod := range known {
			if !present[uid] {
				events = append(events, podEvent{Type: live.Removed, Object: pod})
			}
		}
		for _, pod := range pods {
			if old := known[pod.UID]; old == nil || old.ResourceVersion != pod.ResourceVersion {
				events = append(events, podEvent{Type: live.Updated, Object: pod})
			}
		}
		for _, event := range append(events, podEvent{Type: live.Synced}) {
			if !emit(event) {
				return nil
			}
		}
	}
	return nil
}

func (s *podSet) reread(ctx context.Context) ([]*corev1.Pod, error) {
	if s.named == nil {
		return s.list(ctx)
	}
	pod, err := s.pods.Get(ctx, s.named.Name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return []*corev1.Pod{pod}, err
}

var errReplaced = errors.New("the pod was replaced by another of its name")
