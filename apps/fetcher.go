package apps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// fetchTimeout bounds one fetch.
const fetchTimeout = 5 * time.Minute

// Fetcher fetches each remote once, for all the applications that use it. Its zero value is ready, and safe for concurrent use. It must be closed.
type Fetcher struct {
	mu      sync.Mutex
	entries map[string]*fetchEntry
}

// fetched is an artifact, and what frees it.
type fetched struct {
	Artifact
	close func() error
}

func (f fetched) free() error {
	if f.close == nil {
		return nil
	}
	return f.close()
}

type fetchEntry struct {
	remote Remote
	// busy holds a token while the remote is being fetched.
	busy chan struct{}

	// The fetcher's lock guards the rest. The previous revision is kept for the expansions that are still reading it.
	tried             bool
	current, previous fetched
	err               error
}

// Fetch returns the remote as it was first fetched, or last refreshed. It remembers a failure too. It suits [Env.Fetch].
func (f *Fetcher) Fetch(ctx context.Context, r Remote) (Artifact, error) {
	key := r.Key()
	f.mu.Lock()
	if f.entries == nil {
		f.entries = map[string]*fetchEntry{}
	}
	e := f.entries[key]
	if e == nil {
		e = &fetchEntry{remote: r, busy: make(chan struct{}, 1)}
		f.entries[key] = e
	}
	tried := e.tried
	f.mu.Unlock()
	if !tried {
		if _, err := f.update(ctx, e, false); ctx.Err() != nil {
			return Artifact{}, cmp.Or(err, context.Cause(ctx))
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return e.current.Artifact, e.err
}

// Keys returns the [Remote.Key] of each remote that has been asked for.
func (f *Fetcher) Keys() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.entries))
}

// Refresh fetches the remote with that key again, and reports whether [Fetcher.Fetch] now gives another revision.
// After a failure, that goes on giving the last revision that it has.
func (f *Fetcher) Refresh(ctx context.Context, key string) (moved bool, err error) {
	f.mu.Lock()
	e := f.entries[key]
	f.mu.Unlock()
	if e == nil {
		return false, nil
	}
	return f.update(ctx, e, true)
}

func (f *Fetcher) update(ctx context.Context, e *fetchEntry, again bool) (moved bool, err error) {
	select {
	case e.busy <- struct{}{}:
		defer func() { <-e.busy }()
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	f.mu.Lock()
	tried, have := e.tried, e.current.Revision
	f.mu.Unlock()
	if tried && !again {
		return false, nil
	}
	bounded, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("no answer within %v", fetchTimeout))
	defer cancel()
	got, err := get(bounded, e.remote, have)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil && ctx.Err() == nil && have == "":
		e.tried, e.err = true, err
	case err == nil && got.Revision != have:
		stale := e.previous
		e.tried, e.err, e.current, e.previous = true, nil, got, e.current
		return true, stale.free()
	}
	return false, errors.Join(err, got.free())
}

// Forget frees a remote that no application reads any more.
func (f *Fetcher) Forget(key string) error {
	f.mu.Lock()
	e := f.entries[key]
	delete(f.entries, key)
	f.mu.Unlock()
	if e == nil {
		return nil
	}
	e.busy <- struct{}{}
	defer func() { <-e.busy }()
	f.mu.Lock()
	defer f.mu.Unlock()
	err := errors.Join(e.current.free(), e.previous.free())
	e.tried, e.err, e.current, e.previous = true, errors.New("the source is no longer in use"), fetched{}, fetched{}
	return err
}

// Close frees all that was fetched.
func (f *Fetcher) Close() (err error) {
	for _, key := range f.Keys() {
		err = errors.Join(err, f.Forget(key))
	}
	return err
}
