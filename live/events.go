package live

import (
	"context"
	"maps"
	"slices"

	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/watcher"
)

// notice is what one stream tells the receiver of a watch: an event, an error,
// or with neither, that its first list is complete.
type notice struct {
	namespace string
	event     EventType
	entry     *entry
	err       error
	final     bool
	loading   bool
}

// eventSink turns a stream's lists and events into the differences from what it has already told.
type eventSink struct {
	namespace string
	encoder   *encoder
	notices   chan<- notice
	done      <-chan struct{}
	stop      context.CancelFunc

	known  map[string]*entry
	unseen map[string]*entry // known objects that the list in progress has not named yet
	synced bool
	judge  watcher.Judge
}

func (s *eventSink) send(n notice) {
	n.namespace, n.loading = s.namespace, !s.synced
	select {
	case s.notices <- n:
	case <-s.done:
	}
}

func (s *eventSink) announce() {
	if !s.synced {
		s.send(notice{})
		s.synced = true
	}
}

func (s *eventSink) Listing() { s.unseen = maps.Clone(s.known) }

func (s *eventSink) Item(o scan.Object) {
	delete(s.unseen, o.Key())
	s.Changed(o, false)
}

func (s *eventSink) Listed(string) {
	for _, key := range slices.Sorted(maps.Keys(s.unseen)) {
		delete(s.known, key)
		s.send(notice{event: Removed, entry: s.unseen[key]})
	}
	s.unseen = nil
	s.announce()
}

func (s *eventSink) Changed(o scan.Object, gone bool) {
	old := s.known[o.Key()]
	if !gone && old.Is(o.Meta) || gone && old == nil {
		return
	}
	e := s.encoder.entry(o)
	delete(s.known, e.Key())
	if old != nil && old.UID() != e.UID() {
		s.send(notice{event: Removed, entry: old})
		old = nil
	}
	switch {
	case gone && old == nil:
	case gone:
		s.send(notice{event: Removed, entry: e})
	case old == nil:
		s.known[e.Key()] = e
		s.send(notice{event: Added, entry: e})
	default:
		s.known[e.Key()] = e
		s.send(notice{event: Updated, entry: e})
	}
}

func (s *eventSink) Advanced(string) {}
func (s *eventSink) Watching()       { s.judge.Worked() }

func (s *eventSink) Failed(err error) {
	report, final := s.judge.Verdict(err)
	if report {
		s.send(notice{err: err, final: final})
	}
	if final {
		s.stop()
	}
}
