package live

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// feedKey is equal for queries that can share their streams.
type feedKey struct {
	gvk                        schema.GroupVersionKind
	goType                     reflect.Type
	namespaces, labels, fields string
	managedFields, nothing     bool
	keeper                     stored.Keeper
}

// feed holds the objects of equal queries. It has one stream, or under an
// allow-list one for each namespace. The view's mutex guards what changes.
type feed struct {
	view       *View
	key        feedKey
	kind       thole.Kind
	namespaces []string
	labels     labels.Selector
	fields     fields.Selector
	encoder    encoder
	streams    []*stream
	stop       context.CancelFunc

	objects treap.Map[entry]
	users   int
	table   *table // nil when out of date
}

// table is one query's part of a snapshot.
type table struct {
	objects    treap.Map[entry]
	status     Status
	namespaces []string
	refusals   map[string]error // by skipped namespace
}

// severity orders the states of a feed's streams; the worst one is the feed's.
var severity = []State{Current, Stale, Loading, Forbidden, Failed, NotInstalled}

func (f *feed) snapshot() *table {
	if f.table != nil {
		return f.table
	}
	t := &table{objects: f.objects, namespaces: f.namespaces, status: Status{State: Current, Kind: f.kind}}
	allForbidden := !slices.ContainsFunc(f.streams, func(s *stream) bool { return s.state != Forbidden })
	for _, s := range f.streams {
		state, err := s.state, s.err
		if state == Current && s.doubt != nil {
			state, err = Stale, s.doubt
		}
		if state == Forbidden && !allForbidden {
			if t.refusals == nil {
				t.refusals = map[string]error{}
			}
			t.refusals[s.Namespace], t.status.Skipped = err, append(t.status.Skipped, s.Namespace)
			if !s.everLoaded {
				continue
			}
			state = Stale // Its objects stay as they were last seen.
		}
		if slices.Index(severity, state) > slices.Index(severity, t.status.State) {
			t.status.State, t.status.Err = state, err
		}
	}
	f.table = t
	return t
}

// stream keeps one namespace of a feed, or the whole cluster. It is its watcher's sink.
type stream struct {
	watcher.Watcher
	feed *feed

	// Only the watcher's goroutine uses these.
	before  treap.Map[entry]
	pending []*entry

	overlay    overlay
	state      State
	err        error
	everLoaded bool
	recording  bool  // replies are wanted: a list has begun, and none has been refused since
	listing    bool  // a list is in progress or has been asked for
	covered    epoch // of the last finished list, or refusal
	doubt      error // why a reply could not be settled
	doubtEpoch epoch
	overlooked bool // a reply was judged by the old watermark during a list
	// openLists holds the last key before each continue token of direct lists.
	openLists map[string]string
}

// update runs change under the view's lock, and tells readers what came of it.
func (s *stream) update(change func()) {
	v := s.feed.view
	v.mu.Lock()
	defer v.mu.Unlock()
	objects, state, doubted := s.feed.objects, s.state, s.doubt != nil
	change()
	visible := s.overlay.changed || s.state != state || doubted != (s.doubt != nil)
	s.overlay.changed = false
	if visible || objects != s.feed.objects {
		s.feed.table, v.snapshot = nil, nil
	}
	if keeper := s.feed.key.keeper; keeper != nil {
		if objects != s.feed.objects {
			keeper.Show(s.feed.objects)
		}
		if doubted != (s.doubt != nil) {
			keeper.Doubt(s.doubt)
		}
	}
	if visible {
		v.touch()
	}
	if !s.listing && s.overlay.piledUp() {
		s.relist()
	}
}

func (s *stream) relist() {
	s.listing = true
	s.Relist()
}

// distrust marks the stream stale until a list that begins later has finished.
func (s *stream) distrust(reason error) {
	s.doubt, s.doubtEpoch = reason, s.overlay.epoch
	s.relist()
}

func (s *stream) Listing() {
	s.pending = nil
	s.update(func() {
		s.overlay.epoch++
		s.before, s.recording, s.listing, s.overlooked = s.feed.objects, true, true, false
	})
}

func (s *stream) Item(o scan.Object) {
	e := s.feed.encoder.entry(o)
	if known := s.before.Get(e.Key()); stored.SameContent(known, e) {
		e = known
	}
	s.pending = append(s.pending, e)
}

func (s *stream) Listed(version string) {
	list := s.pending
	s.pending, s.before = nil, treap.Map[entry]{}
	// Should a server name an object twice, its later word counts.
	slices.Reverse(list)
	slices.SortStableFunc(list, func(a, b *entry) int { return strings.Compare(a.Key(), b.Key()) })
	list = slices.CompactFunc(list, func(a, b *entry) bool { return a.Key() == b.Key() })
	var before treap.Map[entry]
	s.update(func() {
		before = s.feed.objects
		s.state, s.err, s.everLoaded, s.listing, s.covered = Current, nil, true, false, s.overlay.epoch
		if s.doubtEpoch < s.overlay.epoch {
			s.doubt = nil
		}
		if s.overlooked && newer(s.overlay.watermark, version) {
			s.distrust(errors.New("the cluster's history was rewound during a write"))
		}
		s.overlay.swap(list, version)
		s.feed.view.wake()
	})
	if keeper := s.feed.key.keeper; keeper != nil {
		keeper.Listed(list, version, before)
	}
}

func (s *stream) Changed(o scan.Object, gone bool) {
	keeper := s.feed.key.keeper
	var e, remaining *entry
	if !gone || keeper != nil {
		e = s.feed.encoder.entry(o)
	}
	if !gone {
		remaining = e
	}
	s.update(func() { s.overlay.event(o.Key(), o.UID, o.Version, remaining) })
	if keeper != nil {
		keeper.Changed(e, gone)
	}
}

func (s *stream) Advanced(version string) {
	s.update(func() { s.overlay.advance(version) })
	if keeper := s.feed.key.keeper; keeper != nil {
		keeper.Advanced(version)
	}
}

func (s *stream) Watching() { s.update(func() { s.state, s.err = Current, nil }) }

func (s *stream) Failed(err error) {
	s.pending, s.before = nil, treap.Map[entry]{}
	keeper := s.feed.key.keeper
	if keeper != nil {
		defer keeper.Failed(err)
	}
	s.update(func() {
		s.feed.table, s.feed.view.snapshot = nil, nil
		s.feed.view.wake()
		switch {
		case keeper != nil && s.everLoaded:
			s.state, s.err = Stale, err // A keeper goes on reading after a refusal, so writes must go on counting.
			if apierrors.IsNotFound(err) {
				s.doubt = nil // The kind has gone, and its readers would wait for ever.
			}
		case conn.Denied(err):
			s.refuse(Forbidden, err)
		case apierrors.IsNotFound(err):
			s.refuse(NotInstalled, notInstalled(s.Kind, err))
			s.feed.view.resolveAgain(s.feed)
		case conn.Refused(err):
			s.refuse(Failed, err)
		case s.state == Current || s.state == Stale:
			s.state, s.err = Stale, err
		case s.state == Loading:
			s.err = err
		}
	})
}

// refuse stops keeping track until a new list succeeds. The objects stay,
// unreadable: a refusal is no proof that they have been removed.
func (s *stream) refuse(state State, err error) {
	s.state, s.err, s.doubt, s.recording, s.covered = state, err, nil, false, s.overlay.epoch
	s.overlay.forget()
	s.relist()
}
