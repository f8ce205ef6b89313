// Package live keeps track of objects as they change.
//
// A [View] holds any number of queries and hands out immutable snapshots of all
// of them. Once a write or a direct read through the view's client has returned,
// every later snapshot shows its result or something newer, without waiting for
// the watch. Writes through package interop, or any other client, show when their
// watch event arrives.
//
// [Watch] and [WatchObject] are for callers who want events rather than state.
package live

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// View keeps the objects of its queries in memory. It is safe for concurrent use.
type View struct {
	conn              *conn.Conn
	interval, silence time.Duration
	workers           sync.WaitGroup
	ignoreReplies     bool // lets tests show that the overlay is what keeps the promise

	mu         sync.Mutex
	running    context.Context
	stopped    bool
	queries    map[*tracked]struct{}
	feeds      map[feedKey]*feed
	snapshot   *Snapshot // nil when out of date
	generation uint64    // counts the changes that readers can tell
	woken      chan struct{}
}

// ViewOption configures a view.
type ViewOption func(*View)

// Interval sets the least time between two updates from [View.Updates]. The default is one second.
func Interval(d time.Duration) ViewOption { return func(v *View) { v.interval = d } }

// Silence sets how long a watch may deliver nothing before it is replaced. The
// default is 75 seconds, since servers send a bookmark every minute.
func Silence(d time.Duration) ViewOption { return func(v *View) { v.silence = max(d, 0) } }

// NewView returns an empty view. It sends no request until [View.Run].
func NewView(c *thole.Client, opts ...ViewOption) *View {
	v := &View{conn: (*conn.Conn)(c), interval: time.Second, queries: map[*tracked]struct{}{}, feeds: map[feedKey]*feed{}}
	for _, opt := range opts {
		opt(v)
	}
	return v
}

// Client returns the client that the view was made with.
func (v *View) Client() *thole.Client { return (*thole.Client)(v.conn) }

// Run keeps the view current until ctx ends, and returns when all of the view's
// goroutines have. Faults are states of queries, so the only error is for a second call.
func (v *View) Run(ctx context.Context) error {
	v.mu.Lock()
	if v.running != nil {
		v.mu.Unlock()
		return errors.New("a view runs only once")
	}
	v.running = ctx
	stopObserving := v.conn.Observe(v.observe)
	for q := range v.queries {
		v.start(q)
	}
	v.mu.Unlock()

	<-ctx.Done()
	v.mu.Lock()
	v.stopped = true
	v.touch()
	v.mu.Unlock()
	stopObserving()
	v.workers.Wait()
	return nil
}

// touch notes a change that readers can tell. Like wake, it needs the lock.
func (v *View) touch() {
	v.snapshot = nil
	v.generation++
	v.wake()
}

func (v *View) wake() {
	if v.woken != nil {
		close(v.woken)
		v.woken = nil
	}
}

// await returns once done, which is called with the lock held, is true.
func (v *View) await(ctx context.Context, done func() bool) error {
	for {
		v.mu.Lock()
		stopped := v.stopped
		if done() {
			v.mu.Unlock()
			return nil
		}
		if v.woken == nil {
			v.woken = make(chan struct{})
		}
		woken := v.woken
		v.mu.Unlock()
		if stopped && ctx.Err() == nil {
			return ErrStopped
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Snapshot is the state of every query of a view at one moment. It never changes.
// Read it through the queries; nil is a snapshot that holds none.
type Snapshot struct {
	tables     map[*tracked]*table
	generation uint64
}

// Snapshot returns the present state. It never waits for the network, and its
// cost does not depend on the number of objects.
func (v *View) Snapshot() *Snapshot {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.snapshot == nil {
		v.snapshot = &Snapshot{tables: make(map[*tracked]*table, len(v.queries)), generation: v.generation}
		for q := range v.queries {
			t := q.table()
			if v.stopped && t.status.unreadable() == nil {
				frozen := *t
				frozen.status.State, frozen.status.Err, t = Stale, ErrStopped, &frozen
			}
			v.snapshot.tables[q] = t
		}
	}
	return v.snapshot
}

// Wait returns once every query has loaded, or is known to be forbidden, not
// installed or failed. If ctx ends first, the error includes the last fault.
func (v *View) Wait(ctx context.Context) error {
	var fault error
	err := v.await(ctx, func() bool {
		loaded := true
		for q := range v.queries {
			if status := q.table().status; status.State == Loading {
				loaded = false
				if status.Err != nil {
					fault = status.Err
				}
			}
		}
		return loaded
	})
	if err != nil && fault != nil {
		return fmt.Errorf("%w; the last fault was: %w", err, fault)
	}
	return err
}

// Refresh lists every query again and waits for that, after which snapshots hold
// what anyone wrote before the call. A process that takes over another's work needs this once.
func (v *View) Refresh(ctx context.Context) error {
	begun := map[*stream]epoch{}
	v.mu.Lock()
	for _, f := range v.feeds {
		for _, s := range f.streams {
			begun[s] = s.overlay.epoch
			s.relist()
			s.Retry()
		}
	}
	v.mu.Unlock()
	err := v.await(ctx, func() bool {
		for s, epoch := range begun {
			if s.covered <= epoch && s.feed.users > 0 {
				return false
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	return v.Wait(ctx)
}

// Updates yields pairs of snapshots, each starting where the last one ended. The
// first comes when [View.Wait] would return, and its prev holds nothing. Later
// ones come when something has changed, at most one per interval; the first
// change after a quiet interval comes at once. A slow receiver gets fewer, larger
// steps and holds up nothing. The sequence ends with ctx or with the view.
func (v *View) Updates(ctx context.Context) iter.Seq2[*Snapshot, *Snapshot] {
	return v.UpdatesEvery(ctx, v.interval)
}

// UpdatesEvery is [View.Updates] with an interval of the receiver's own.
func (v *View) UpdatesEvery(ctx context.Context, interval time.Duration) iter.Seq2[*Snapshot, *Snapshot] {
	return func(yield func(prev, next *Snapshot) bool) {
		if v.Wait(ctx) != nil {
			return
		}
		for prev := new(Snapshot); ctx.Err() == nil; {
			next, taken := v.Snapshot(), time.Now()
			if !yield(prev, next) {
				return
			}
			prev = next
			var running context.Context
			err := v.await(ctx, func() bool {
				running = v.running
				return !v.stopped && running != nil && v.generation != next.generation
			})
			if err != nil {
				return
			}
			if pause := interval - time.Since(taken); pause > 0 {
				select {
				case <-time.After(pause):
				case <-ctx.Done():
				case <-running.Done():
					return
				}
			}
		}
	}
}
