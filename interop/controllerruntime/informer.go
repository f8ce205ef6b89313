package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/live"
)

// informer is a view of one kind, in one form, in one namespace or all.
type informer struct {
	subject  subject
	kind     discovery.Kind
	handle   conn.Handle
	config   cache.Config
	resync   time.Duration
	codec    *objectCodec
	contents *contents
	shared   sharedObjects
	synced   *milestone
	doubt    atomic.Pointer[doubt] // nearly always nil
	stop     context.CancelFunc    // the cache's lock guards it
	workers  sync.WaitGroup

	mu      sync.Mutex
	running context.Context // nil before it runs
	stopped bool
	onError toolscache.WatchErrorHandlerWithContext
	// announced is the state that the handlers' events lead to. It follows the watch alone, so readers may be ahead of it.
	announced stored.Objects
	version   string
	listeners map[*listener]struct{}
}

func newInformer(c *conn.Conn, kind discovery.Kind, s subject, namespace string, config cache.Config, onError toolscache.WatchErrorHandlerWithContext) *informer {
	i := &informer{
		subject: s, kind: kind, config: config, onError: onError, handle: c.HandleOn(kind).AllNamespaces(),
		codec: newObjectCodec(s, config.Transform), listeners: map[*listener]struct{}{},
		synced: newMilestone(fmt.Sprintf("informer %s", s.goType)),
		// Informers that start together should not resync together.
		resync: time.Duration(float64(*config.SyncPeriod) * (0.9 + rand.Float64()/5)),
	}
	i.contents, i.shared.codec = newContents(i.codec), i.codec
	if namespace == cache.AllNamespaces {
		// A selector for one namespace then needs rights in that one only.
		namespace, _ = config.FieldSelector.RequiresExactMatch(namespaceField)
	}
	if namespace != cache.AllNamespaces {
		i.handle = i.handle.In(namespace)
	}
	return i
}

// run returns when ctx has ended and every handler has returned.
func (i *informer) run(ctx context.Context) {
	ctx = logr.NewContext(ctx, logger)
	i.mu.Lock()
	i.running = ctx
	for l := range i.listeners {
		i.startListener(l)
	}
	i.mu.Unlock()

	view := live.NewView((*thole.Client)(i.handle.Conn()))
	live.Track(view, thole.Resource[stored.Entry](i.handle), func(o *conn.Options) {
		o.Keeper, o.NoBookmarks = keeper{i}, !*i.config.EnableWatchBookmarks
		o.Labels, o.Fields = i.config.LabelSelector, i.config.FieldSelector
	})
	i.workers.Go(func() {
		for conn.Sleep(ctx, time.Minute) == nil {
			i.shared.age()
		}
	})
	_ = view.Run(ctx) // It fails only if it is called twice.

	i.mu.Lock()
	i.stopped = true
	i.mu.Unlock()
	i.workers.Wait()
}

// awaitList waits for the first list.
func (i *informer) awaitList(ctx context.Context) error {
	if !i.synced.wait(ctx) {
		return apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for %s Informer to sync", i.subject.goType), 0)
	}
	return nil
}

// doubt lasts from a write whose result the server could not be asked for, until the kind has been listed again.
type doubt struct {
	reason  error
	settled *milestone
}

// doubtPatience bounds a read's wait, since most reconciles have no deadline.
const doubtPatience = 10 * time.Second

// awaitWrites returns once reads include the client's writes. A stale answer could have a controller repeat one.
func (i *informer) awaitWrites(ctx context.Context) error {
	d := i.doubt.Load()
	if err := i.awaitList(ctx); err != nil || d == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, doubtPatience)
	defer cancel()
	if !d.settled.wait(ctx) {
		return apierrors.NewTimeoutError(fmt.Sprintf("the cached %s may be missing a write until they are listed again: %v", i.kind.Plural, d.reason), 0)
	}
	return nil
}

// report tells the operator of a fault. It is called only while the informer runs.
func (i *informer) report(err error) {
	i.mu.Lock()
	ctx, onError := i.running, i.onError
	i.mu.Unlock()
	if onError == nil {
		onError = toolscache.DefaultWatchErrorHandler
	}
	// This reflector is never run. A handler asks it what is being watched.
	options := toolscache.ReflectorOptions{Name: i.synced.name}
	if i.subject.form == asUnstructured {
		options.TypeDescription = i.subject.gvk.String()
	}
	onError(ctx, toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, reflect.New(i.subject.goType.Elem()).Interface(), nil, options), err)
}

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.stopped {
		return nil, fmt.Errorf("handler %v was not added to shared informer because it has stopped already", handler)
	}
	l := newListener(i, handler, options)
	i.listeners[l] = struct{}{}
	if i.HasSynced() {
		l.push(event{kind: firstList, all: i.announced})
	}
	if i.running != nil {
		i.startListener(l)
	}
	return l, nil
}

// startListener needs the lock.
func (i *informer) startListener(l *listener) {
	ctx, stop := context.WithCancel(i.running)
	l.stop = stop
	i.workers.Go(func() { l.run(ctx) })
}

func (i *informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	l, ok := registration.(*listener)
	if !ok {
		return foreignRegistration(registration)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if _, registered := i.listeners[l]; !registered {
		return nil
	}
	if delete(i.listeners, l); l.stop != nil {
		l.stop()
	} else {
		close(l.finished)
	}
	return nil
}

func foreignRegistration(registration toolscache.ResourceEventHandlerRegistration) error {
	return fmt.Errorf("this informer did not make the registration, which is a %T", registration)
}

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	if i.IsStopped() {
		return errors.New("indexer was not added because it has stopped already")
	}
	return i.contents.addIndexes(indexers)
}

func (i *informer) HasSynced() bool                          { return i.synced.reached() }
func (i *informer) HasSyncedChecker() toolscache.DoneChecker { return i.synced }

func (i *informer) IsStopped() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.stopped
}
