package controllerruntime

import (
	"context"
	"fmt"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/thole-dev/thole/internal/wire/stored"
)

type eventKind uint8

const (
	added eventKind = iota
	updated
	deleted
	vanished  // deleted unseen, so that the handler gets a tombstone
	firstList // each of all is added, after which the handler has synced
	resync    // each of all is updated to itself
)

// event waits for a handler. Its objects stay encoded until then, so a slow handler costs little memory.
type event struct {
	kind     eventKind
	old, new *stored.Entry
	all      stored.Objects
}

// shortestResync is client-go's limit.
const shortestResync = time.Second

// listener is a handler's registration. It calls the handler from a goroutine of its own, and holds up no other.
type listener struct {
	informer *informer
	handler  toolscache.ResourceEventHandler
	options  toolscache.HandlerOptions
	synced   *milestone
	finished chan struct{}
	wake     chan struct{}

	// The informer's lock guards these.
	queue []event
	stop  context.CancelFunc
}

func newListener(i *informer, handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) *listener {
	return &listener{
		informer: i, handler: handler, options: options, finished: make(chan struct{}), wake: make(chan struct{}, 1),
		synced: newMilestone(fmt.Sprintf("%s, handler %T", i.synced.name, handler)),
	}
}

func (l *listener) HasSynced() bool                          { return l.synced.reached() }
func (l *listener) HasSyncedChecker() toolscache.DoneChecker { return l.synced }

// ShutdownChan is closed when the handler will not be called again. Client-go's ShutDownEventHandler waits for it.
func (l *listener) ShutdownChan() <-chan struct{} { return l.finished }

// push needs the informer's lock.
func (l *listener) push(e event) {
	l.queue = append(l.queue, e)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *listener) run(ctx context.Context) {
	defer close(l.finished)
	i := l.informer
	var resyncs <-chan time.Time
	if period := ptr.Deref(l.options.ResyncPeriod, i.resync); period > 0 {
		resyncs = time.Tick(max(period, shortestResync))
	}
	for {
		var due bool
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-resyncs:
			due = true
		}
		i.mu.Lock()
		events := l.queue
		if l.queue = nil; due {
			events = append(events, event{kind: resync, all: i.announced})
		}
		i.mu.Unlock()
		for n, e := range events {
			events[n] = event{}
			l.deliver(ctx, e)
		}
	}
}

func (l *listener) deliver(ctx context.Context, e event) {
	switch e.kind {
	case firstList, resync:
		for _, entry := range e.all.From("") {
			if l.call(ctx, event{kind: e.kind, new: entry}); ctx.Err() != nil {
				return
			}
		}
		if e.kind == firstList {
			l.synced.reach()
		}
	default:
		l.call(ctx, e)
	}
}

// call gives the handler one object's event, unless the handler has been removed.
func (l *listener) call(ctx context.Context, e event) {
	if ctx.Err() != nil {
		return
	}
	defer utilruntime.HandleCrashWithLogger(ptr.Deref(l.options.Logger, logger))
	object := func(entry *stored.Entry) any {
		value, _ := l.informer.codec.decode(entry) // Only readable entries are announced.
		return value
	}
	switch e.kind {
	case added, firstList:
		l.handler.OnAdd(object(e.new), e.kind == firstList)
	case updated:
		l.handler.OnUpdate(object(e.old), object(e.new))
	case resync:
		same := object(e.new)
		l.handler.OnUpdate(same, same)
	case deleted:
		l.handler.OnDelete(object(e.old))
	case vanished:
		l.handler.OnDelete(toolscache.DeletedFinalStateUnknown{Key: storeKey(e.old), Obj: object(e.old)})
	}
}
