package election

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/thole-dev/thole"
)

// candidates holds this process's candidates that calls of Share can join. It is global
// because a Lease knows its holder only by identity, whichever client speaks for it.
var candidates = struct {
	sync.Mutex
	byKey map[candidateKey]*candidate
}{byKey: map[candidateKey]*candidate{}}

type candidateKey struct {
	server, namespace, name, identity string
	client                            *thole.Client // nil if an identity was given
}

// candidate is one call of Run on behalf of several users. The lock of candidates guards users and term.
type candidate struct {
	duration time.Duration
	users    int
	term     context.Context
	won      chan struct{}      // closed when term is set
	stop     context.CancelFunc // called when the last user has left
	done     chan struct{}      // closed when the Lease is given up and err is set
	err      error
}

// Share is Run for one of several functions that lead together. Calls for the same Lease are one
// candidate if they have the same identity, or none and the same client. The Lease is held until
// the last of their functions has returned. OnError is that of the first call.
func Share(ctx context.Context, c *thole.Client, o Options, lead func(context.Context) error) error {
	filled := o.withDefaults(c)
	shared, joined := join(ctx, c, o)
	for ; !joined; shared, joined = join(ctx, c, o) {
		select {
		case <-shared.done:
		case <-ctx.Done():
			return nil
		}
	}
	defer shared.leave()
	if shared.duration != filled.Duration {
		return filled.fail(fmt.Errorf("this process already competes with a duration of %s, not %s", shared.duration, filled.Duration))
	}
	select {
	case <-ctx.Done():
		return nil
	case <-shared.done:
		return shared.err
	case <-shared.won:
		return filled.during(ctx, shared.term, lead)
	}
}

// join adds a user to the candidate for o, which it starts if need be. It
// reports false for a candidate that is winding down, and has to be waited for.
func join(ctx context.Context, c *thole.Client, o Options) (*candidate, bool) {
	key := candidateKey{server: c.Server(), namespace: o.withDefaults(c).Namespace, name: o.Name, identity: o.Identity}
	if o.Identity == "" {
		key.client = c
	}
	candidates.Lock()
	defer candidates.Unlock()
	shared := candidates.byKey[key]
	switch {
	case shared == nil:
		wanted, stop := context.WithCancel(context.WithoutCancel(ctx))
		shared = &candidate{duration: o.withDefaults(c).Duration, stop: stop, won: make(chan struct{}), done: make(chan struct{})}
		candidates.byKey[key] = shared
		go func() {
			shared.err = shared.compete(wanted, c, o)
			candidates.Lock()
			defer candidates.Unlock()
			delete(candidates.byKey, key)
			close(shared.done)
		}()
	case shared.users == 0 || shared.term != nil && shared.term.Err() != nil:
		return shared, false
	}
	shared.users++
	return shared, true
}

func (s *candidate) compete(ctx context.Context, c *thole.Client, o Options) error {
	return Run(ctx, c, o, func(term context.Context) error {
		candidates.Lock()
		s.term = term
		candidates.Unlock()
		close(s.won)
		<-ctx.Done() // Even if the term ends first, the users are still winding down.
		return nil
	})
}

// leave takes a user away. The last one waits until the Lease is given up.
func (s *candidate) leave() {
	candidates.Lock()
	s.users--
	last := s.users == 0
	candidates.Unlock()
	if last {
		s.stop()
		<-s.done
	}
}
