package controllerruntime

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// keeper is the side of an informer that its view sees. It turns lists and watch events into the handlers' events.
//
// Replies to writes make none. So a handler gets each version that the watch
// delivers, once and in order, and a deletion with the object's last state.
type keeper struct{ *informer }

func (k keeper) Format() codec.Format               { return k.codec.format() }
func (k keeper) Encode(o scan.Object) *stored.Entry { return k.codec.encode(o) }
func (k keeper) Show(objects stored.Objects)        { k.contents.shown.Store(&objects) }

// Failed leaves the watch error handler out of what client-go also gets over without it.
func (k keeper) Failed(err error) {
	temporary := utilnet.IsConnectionRefused(err) || apierrors.IsTooManyRequests(err)
	if watcher.Interrupted(err) || temporary && k.HasSynced() {
		logger.Info("A watch has ended early, and is being started again", "kind", k.kind.Kind, "reason", err.Error())
	} else {
		k.report(err)
	}
}

func (k keeper) Advanced(version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.version = version
}

func (k keeper) Doubt(reason error) {
	var next *doubt
	if reason != nil {
		next = &doubt{reason, newMilestone("")}
	}
	if last := k.doubt.Swap(next); last != nil {
		last.settled.reach()
	}
}

// readable reports an entry that has no object. Handlers hear nothing of such a version.
func (k keeper) readable(e *stored.Entry) bool {
	err := k.codec.fault(e)
	if err != nil {
		k.report(err)
	}
	return err == nil
}

func (k keeper) Changed(e *stored.Entry, gone bool) {
	k.contents.catchUp()
	readable := k.readable(e)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.version = e.Version()
	var next *stored.Entry
	switch old := k.announced.Get(e.Key()); {
	case !gone && !readable:
		return
	case !gone:
		next = e
		k.announce(old, e)
	case readable && old != nil:
		k.broadcast(event{kind: deleted, old: e})
	default:
		k.announce(old, nil)
	}
	k.announced = k.announced.Set(e.Key(), next)
}

func (k keeper) Listed(list []*stored.Entry, version string, before stored.Objects) {
	k.contents.catchUp()
	readable := make([]*stored.Entry, 0, len(list))
	for _, e := range list {
		if k.readable(e) {
			readable = append(readable, e)
		} else if last := k.announced.Get(e.Key()); last != nil { // Only this goroutine changes it.
			readable = append(readable, last)
		}
	}
	next := treap.FromSorted(readable, (*stored.Entry).Key)

	k.mu.Lock()
	defer k.mu.Unlock()
	k.version = version
	if !k.HasSynced() {
		k.announced = next
		k.synced.reach()
		k.broadcast(event{kind: firstList, all: next})
		return
	}
	// Readers may have seen an object that the client wrote and that came and went while the
	// watch was broken. Without events for it, a controller would never learn that it has gone.
	withUnwatched, shown := k.announced, *k.contents.shown.Load()
	for _, e := range treap.Diff(k.announced, before) {
		if e != nil && !holds(k.announced, e) && !holds(next, e) && !holds(shown, e) && k.codec.fault(e) == nil {
			withUnwatched = withUnwatched.Set(e.Key(), e)
		}
	}
	for _, state := range []stored.Objects{withUnwatched, next} {
		for old, e := range treap.Diff(k.announced, state) {
			k.announce(old, e)
		}
		k.announced = state
	}
}

// holds reports whether some version of e's object is among the objects.
func holds(objects stored.Objects, e *stored.Entry) bool {
	other := objects.Get(e.Key())
	return other != nil && other.UID() == e.UID()
}

// announce sends the events that lead from one state of a key to another; nil is absent. It needs the lock.
func (k keeper) announce(old, e *stored.Entry) {
	if old != nil && e != nil && old.UID() == e.UID() {
		if e.Version() == "" || old.Version() != e.Version() || !k.codec.equal(old, e) {
			k.broadcast(event{kind: updated, old: old, new: e})
		}
		return
	}
	if old != nil {
		k.broadcast(event{kind: vanished, old: old})
	}
	if e != nil {
		k.broadcast(event{kind: added, new: e})
	}
}

func (k keeper) broadcast(e event) {
	for l := range k.listeners {
		l.push(e)
	}
}
