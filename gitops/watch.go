package gitops

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/live"
)

// watches follows the metadata of a set's members, with one stream per kind where rights allow.
type watches struct {
	client  *thole.Client
	members labels.Selector
	log     *slog.Logger
	ledger  watcher
	group   *sync.WaitGroup
	running map[watchKey]*watch
	// narrow, if set, is asked about each watch that has failed. If it says that other keys will now be wanted, follow must be called.
	narrow func(watchKey, error) bool
}

// watcher says what to watch, and is told what is seen. It is one set's ledger, or a router to many.
type watcher interface {
	watchKeys() map[watchKey]bool
	saw(id apply.ID, o *metav1.ObjectMeta)
	sawRemoved(id apply.ID, o *metav1.ObjectMeta)
	sawAll(inScope func(apply.ID) bool)
	forget(inScope func(apply.ID) bool)
}

type watchKey struct {
	kind       schema.GroupVersionKind
	namespaces string // sorted, with commas between
}

type watch struct {
	stop func()
	done chan struct{}
	// fault is the reason why it ended. It is read once done is closed.
	fault error
}

func (l *ledger) watchKeys() map[watchKey]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	namespaces := map[schema.GroupKind]map[string]bool{}
	versions := map[schema.GroupKind]string{}
	for id, m := range l.members {
		if m.uid == "" {
			continue
		}
		kind := id.GroupKind()
		if namespaces[kind] == nil {
			namespaces[kind] = map[string]bool{}
		}
		namespaces[kind][id.Namespace] = true
		versions[kind] = max(versions[kind], schema.FromAPIVersionAndKind(m.apiVersion, id.Kind).Version)
	}
	keys := map[watchKey]bool{}
	for kind, in := range namespaces {
		keys[watchKey{kind.WithVersion(versions[kind]), strings.Join(slices.Sorted(maps.Keys(in)), ",")}] = true
	}
	return keys
}

// follow makes the watches match the members. With retry, those that have failed start again.
func (w *watches) follow(ctx context.Context, retry bool) {
	wanted := w.ledger.watchKeys()
	for key, running := range w.running {
		if !wanted[key] {
			running.stop()
			<-running.done
			delete(w.running, key)
		}
	}
	for key := range wanted {
		before := w.running[key]
		if before != nil && (!retry || !before.ended()) {
			continue
		}
		warned := before != nil && before.fault != nil
		watching, stop := context.WithCancel(ctx)
		next := &watch{stop: stop, done: make(chan struct{})}
		w.running[key] = next
		w.group.Go(func() {
			defer close(next.done)
			defer stop()
			next.fault = w.watchKind(watching, key)
			if next.fault != nil && (w.narrow == nil || !w.narrow(key, next.fault)) && !warned {
				w.log.Warn("cannot watch; drift is repaired only on the interval", "kind", key.kind.GroupKind().String(), "error", next.fault.Error())
			}
		})
	}
}

// failed returns the kinds that are not being watched.
func (w *watches) failed() (kinds []schema.GroupKind) {
	for key, running := range w.running {
		if running.ended() {
			kinds = append(kinds, key.kind.GroupKind())
		}
	}
	return kinds
}

func (w *watch) ended() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (w *watches) watchKind(ctx context.Context, key watchKey) error {
	namespaces := strings.Split(key.namespaces, ",")
	if len(namespaces) == 1 {
		return w.stream(ctx, key.kind, namespaces[0])
	}
	if err := w.stream(ctx, key.kind, ""); !apierrors.IsForbidden(err) {
		return err
	}
	// The first to fail ends them all, so that they are tried again together.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var each sync.WaitGroup
	var once sync.Once
	var first error
	for _, namespace := range namespaces {
		each.Go(func() {
			err := w.stream(ctx, key.kind, namespace)
			once.Do(func() { first = err })
			cancel()
		})
	}
	each.Wait()
	return first
}

// stream watches one namespace or, given none, all. It returns nil when ctx ends.
func (w *watches) stream(ctx context.Context, kind schema.GroupVersionKind, namespace string) error {
	objects := thole.ForGVK[metav1.PartialObjectMetadata](w.client, kind).AllNamespaces()
	if namespace != "" {
		objects = objects.In(namespace)
	}
	inScope := func(id apply.ID) bool {
		return id.GroupKind() == kind.GroupKind() && (namespace == "" || id.Namespace == namespace)
	}
	defer w.ledger.forget(inScope)
	for event, err := range live.Watch(ctx, objects, thole.LabelSelector(w.members)) {
		id := apply.ID{Group: kind.Group, Kind: kind.Kind, Namespace: event.Namespace, Name: event.Name}
		switch {
		case live.IsPassing(err):
			w.log.Debug("watch interrupted", "kind", kind.GroupKind().String(), "error", err.Error())
		case err != nil:
			return err
		case event.Type == live.Synced:
			w.ledger.sawAll(inScope)
		case event.Type == live.Removed:
			w.ledger.sawRemoved(id, &event.Object.ObjectMeta)
		default:
			w.ledger.saw(id, &event.Object.ObjectMeta)
		}
	}
	return nil
}
