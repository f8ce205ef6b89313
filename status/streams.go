package status

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/owners"
	"github.com/thole-dev/thole/internal/wire/pager"
	"github.com/thole-dev/thole/live"
)

// fewTargets of one kind are watched by name, which costs no more than asking how many objects there are.
const fewTargets = 3

// affordable is how many objects a watch may carry for the sake of n targets.
func affordable(n int) int { return 4*n + 50 }

// scope is the part of a kind that one watch covers.
type scope struct {
	namespace string // empty for the whole cluster
	name      string
	labels    labels.Set
}

// stream is one watch and the items that it serves.
type stream struct {
	scope
	items  map[types.NamespacedName][]*item
	open   int
	cancel context.CancelFunc
}

// release ends the watch when its last item no longer needs it.
func (s *stream) release() {
	if s == nil {
		return
	}
	if s.open--; s.open == 0 {
		s.cancel()
	}
}

func (it *item) key() types.NamespacedName {
	return types.NamespacedName{Namespace: it.result.Target.Namespace, Name: it.result.Target.Name}
}

// watchKind covers items of one kind with the widest watch that is affordable:
// the cluster, each namespace, the labels that they share, or each name.
func (w *waiter) watchKind(items []*item) {
	byNamespace := map[string][]*item{}
	for _, it := range items {
		byNamespace[it.key().Namespace] = append(byNamespace[it.key().Namespace], it)
	}
	perNamespace := func() {
		for namespace, items := range byNamespace {
			w.tryScope(items, namespace, func() { w.watchNames(items) })
		}
	}
	if len(byNamespace) == 1 || len(w.client.AllowedNamespaces()) > 0 {
		perNamespace()
		return
	}
	w.tryScope(items, "", perNamespace)
}

func (w *waiter) tryScope(items []*item, namespace string, narrower func()) {
	if len(items) <= fewTargets {
		narrower()
		return
	}
	kind, limit, shared := items[0].kind, affordable(len(items)), sharedLabels(items)
	w.spawn(func() {
		s := scope{namespace: namespace}
		fits, err := holdsAtMost(w.work, w.client, kind, s, limit)
		if err == nil && !fits && len(shared) > 0 {
			s.labels = shared
			fits, _ = holdsAtMost(w.work, w.client, kind, s, limit)
		}
		// On an error the narrower watches will say what is wrong, if it concerns them.
		w.post(func() {
			if fits {
				w.watch(items, s, narrower)
			} else {
				narrower()
			}
		})
	})
}

func (w *waiter) watchNames(items []*item) {
	for _, it := range items {
		w.watch([]*item{it}, scope{namespace: it.key().Namespace, name: it.key().Name}, func() { w.readOnce(it) })
	}
}

func sharedLabels(items []*item) labels.Set {
	objects := make([]*unstructured.Unstructured, len(items))
	for i, it := range items {
		objects[i] = it.result.Target.Object
	}
	return owners.SharedLabels(objects)
}

// holdsAtMost asks the server about the size of a scope. Without a selector,
// one item and the count of the rest is all that it sends.
func holdsAtMost(ctx context.Context, c *thole.Client, kind thole.Kind, s scope, limit int) (bool, error) {
	req, size := conn.Request{Kind: kind, Namespace: s.namespace}, 1
	if len(s.labels) > 0 {
		req.Query, size = url.Values{"labelSelector": {s.labels.String()}}, limit
	}
	_, list, err := pager.First[metav1.PartialObjectMetadata](ctx, (*conn.Conn)(c).Do, req, int64(size))
	rest := list.RemainingItemCount
	return err == nil && (list.Continue == "" || rest != nil && *rest < int64(limit)), err
}

// watch serves the items from one watch, and calls forbidden if the server refuses it.
func (w *waiter) watch(items []*item, over scope, forbidden func()) {
	ctx, cancel := context.WithCancel(w.work)
	s := &stream{scope: over, items: map[types.NamespacedName][]*item{}, cancel: cancel}
	for _, it := range items {
		if !it.settled {
			it.stream = s
			s.items[it.key()] = append(s.items[it.key()], it)
			s.open++
		}
	}
	if s.open == 0 {
		cancel()
		return
	}
	listed := map[*item]bool{}
	each := func(key types.NamespacedName, act func(*item)) {
		for _, it := range s.items[key] {
			if it.stream == s && !it.settled {
				act(it)
			}
		}
	}
	all := func(act func(*item)) {
		for key := range s.items {
			each(key, act)
		}
	}
	gone := func(it *item) {
		if len(s.labels) == 0 {
			w.missed(it)
			return
		}
		// It may only have lost a label.
		w.watchNames([]*item{it})
		s.release()
	}
	follow(ctx, w, w.events(ctx, items[0].kind, over), func(event live.Event[unstructured.Unstructured], err error) {
		key := types.NamespacedName{Namespace: event.Namespace, Name: event.Name}
		w.fault = nil
		switch {
		case live.IsPassing(err):
			w.fault = err
			all(func(it *item) {
				if it.result.State == Unknown {
					w.record(it, verdict{Status: Status{Unknown, err.Error()}})
				}
			})
		case apierrors.IsForbidden(err):
			forbidden()
		case err != nil:
			all(func(it *item) { w.unreadable(it, err) })
		case event.Type == live.Synced:
			all(func(it *item) {
				if !listed[it] {
					gone(it)
				}
			})
		case event.Type == live.Removed:
			each(key, func(it *item) {
				if event.Object != nil && deletesItself(event.Object) && w.options.For.mode != forDeletion {
					w.saw(it, event.Object)
				}
				if !it.settled {
					gone(it)
				}
			})
		default:
			each(key, func(it *item) {
				listed[it] = true
				w.saw(it, event.Object)
			})
		}
	})
}

// readOnce is for a user who may get an object and not watch it: it may have met the goal already.
func (w *waiter) readOnce(it *item) {
	resource, key := thole.ForGVK[unstructured.Unstructured](w.client, it.kind.GroupVersionKind()), it.key()
	refusal := apierrors.NewForbidden(it.kind.GroupResource(), key.Name, errNoWatch)
	w.spawn(func() {
		obj, err := resource.In(key.Namespace).Get(w.work, key.Name)
		w.post(func() {
			switch {
			case err == nil:
				w.saw(it, obj)
			case apierrors.IsNotFound(err):
				w.missed(it)
			default:
				w.unreadable(it, err)
			}
			w.unreadable(it, refusal)
		})
	})
}

var errNoWatch = errors.New("waiting for it takes the rights to list and watch it")

// events watches a scope, and fetches no more than metadata where that settles the goal.
func (w *waiter) events(ctx context.Context, kind thole.Kind, s scope) iter.Seq2[live.Event[unstructured.Unstructured], error] {
	resource := thole.ForGVK[unstructured.Unstructured](w.client, kind.GroupVersionKind()).AllNamespaces()
	if s.namespace != "" {
		resource = resource.In(s.namespace)
	}
	var options []thole.Option
	if s.name != "" {
		options = append(options, thole.FieldSelector(fields.OneTermEqualSelector("metadata.name", s.name)))
	}
	if len(s.labels) > 0 {
		options = append(options, thole.LabelSelector(s.labels.AsSelector()))
	}
	mode := w.options.For.mode
	needsContent := mode == forCondition || mode == forPath || mode == forReady && w.options.Rule != nil
	if needsContent || !builtin.Is(kind.GroupKind(), builtin.AlwaysReady) || kind.GroupKind() == builtin.Namespace {
		return live.Watch(ctx, resource, options...)
	}
	return func(yield func(live.Event[unstructured.Unstructured], error) bool) {
		for event, err := range live.Watch(ctx, resource.Metadata(), options...) {
			whole := live.Event[unstructured.Unstructured]{Type: event.Type, Namespace: event.Namespace, Name: event.Name}
			if err == nil && event.Object != nil {
				whole.Object = owners.FromMetadata(kind.GroupVersionKind(), event.Object)
			}
			if !yield(whole, err) {
				return
			}
		}
	}
}

// follow hands a watch's events to the waiter's goroutine. It counts as loading until its first list is complete.
func follow[T any](ctx context.Context, w *waiter, events iter.Seq2[live.Event[T], error], handle func(live.Event[T], error)) {
	w.loading++
	w.goroutines.Go(func() {
		loaded := sync.OnceFunc(func() { w.post(func() { w.loading-- }) })
		defer loaded()
		for event, err := range events {
			w.post(func() {
				if ctx.Err() == nil {
					handle(event, err)
				}
			})
			if err == nil && event.Type == live.Synced {
				loaded()
			}
		}
	})
}
