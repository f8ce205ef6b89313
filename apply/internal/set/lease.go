package set

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// ErrRaced means that the record changed between being read and being leased.
var ErrRaced = errors.New("the record has changed")

// ErrLeaseLost means that another run may be writing the set.
var ErrLeaseLost = errors.New("the lease on the set was lost")

// clockSkew is how far another machine's clock is trusted to be from ours.
const clockSkew = time.Minute

// AwaitFree returns the record once no other run holds its lease. A lease has
// expired if it was not renewed while we watched for its duration, which needs
// no common clock, or if it is older than any plausible skew.
func (s Store) AwaitFree(ctx context.Context, waiting func(holder string)) (*Record, error) {
	var seen Holder
	var since time.Time
	for {
		r, err := s.Read(ctx)
		if err != nil && ctx.Err() != nil && seen.Name != "" {
			return nil, fmt.Errorf("set %s is being written by %s: %w", s.Ref, seen.Name, context.Cause(ctx))
		}
		if err != nil || r.Holder == nil {
			return r, err
		}
		if r.Holder.Name != seen.Name {
			waiting(r.Holder.Name)
		}
		if r.Holder.Name != seen.Name || !r.Holder.Renewed.Equal(seen.Renewed) {
			seen, since = *r.Holder, time.Now()
		}
		duration := time.Duration(seen.Seconds * float64(time.Second))
		if time.Since(since) > duration || time.Since(seen.Renewed) > duration+clockSkew {
			return r, nil
		}
		_ = conn.Sleep(ctx, min(max(duration/10, 10*time.Millisecond), 250*time.Millisecond)) // The next read reports the end.
	}
}

// Lease is the right to write a set. It is renewed until it is released.
type Lease struct {
	store    Store
	name     string
	duration time.Duration
	stop     func()
	// until is when others may take the lease, unless it is renewed. It is nil once the lease is abandoned.
	until atomic.Pointer[time.Time]

	mu     sync.Mutex
	record *Record
}

// Acquire stores the record with a lease, provided that it has not changed since
// it was read. Lost is called if another run takes the lease, or it can never be renewed.
func (s Store) Acquire(ctx context.Context, r *Record, duration time.Duration, lost func(error)) (*Lease, error) {
	host, _ := os.Hostname() // The name only helps whoever waits.
	l := &Lease{store: s, name: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:8]), duration: duration}
	l.until.Store(new(time.Now().Add(duration)))
	r = r.Clone()
	l.sign(r)
	stored, raced, err := s.write(ctx, r)
	if err != nil {
		// The write may have arrived though its reply did not.
		check, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		stored, _ = s.Read(check)
		switch {
		case stored != nil && l.signed(stored):
		case raced:
			return nil, ErrRaced
		default:
			return nil, err
		}
	}
	l.record = stored
	renewing, cancel := context.WithCancel(context.WithoutCancel(ctx)) // A run that has timed out still tidies up.
	var renewer sync.WaitGroup
	renewer.Go(func() { l.keepRenewing(renewing, lost) })
	l.stop = func() {
		cancel()
		renewer.Wait()
	}
	return l, nil
}

func (l *Lease) sign(r *Record) {
	r.Holder = &Holder{Name: l.name, Renewed: time.Now().UTC().Truncate(time.Millisecond), Seconds: l.duration.Seconds()}
}

func (l *Lease) signed(r *Record) bool { return r.Holder != nil && r.Holder.Name == l.name }

func (l *Lease) keepRenewing(ctx context.Context, lost func(error)) {
	for conn.Sleep(ctx, max(l.duration/4, time.Millisecond)) == nil {
		// A request on a dead connection must not hold up the next.
		try, cancel := context.WithTimeout(ctx, max(l.duration, time.Second))
		err := l.Renew(try)
		cancel()
		if conn.Final(err) {
			err = fmt.Errorf("%w: %w", ErrLeaseLost, err)
		}
		if errors.Is(err, ErrLeaseLost) {
			lost(err)
			return
		}
	}
}

// Renew extends the lease. It succeeds only if no other run has taken the lease, even one that had expired.
func (l *Lease) Renew(ctx context.Context) error { return l.Update(ctx, func(*Record) {}) }

// Record returns a copy of the record as it was last written.
func (l *Lease) Record() *Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.record.Clone()
}

// Update changes the record, and renews the lease with the same write.
func (l *Lease) Update(ctx context.Context, change func(*Record)) error {
	if l.until.Load() == nil {
		return nil
	}
	until := time.Now().Add(l.duration)
	err := l.update(ctx, func(r *Record) {
		change(r)
		l.sign(r)
	})
	if err == nil {
		l.until.Store(&until)
	}
	return err
}

// AwaitValid returns at once unless the lease has expired. Then it waits for a renewal.
func (l *Lease) AwaitValid(ctx context.Context) error {
	for until := l.until.Load(); until != nil && time.Now().After(*until); until = l.until.Load() {
		if err := conn.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lease) update(ctx context.Context, change func(*Record)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		next := l.record.Clone()
		change(next)
		stored, raced, err := l.store.write(ctx, next)
		if err == nil {
			l.record = stored
			return nil
		}
		if !raced {
			return err
		}
		if stored, err = l.store.Read(ctx); err != nil {
			return err
		}
		switch {
		case l.signed(stored):
			if l.record = stored; next.Holder != nil && stored.Holder.Renewed.Equal(next.Holder.Renewed) && stored.History.encode() == next.History.encode() {
				return nil // It was our own write, whose reply was lost.
			}
		case next.Holder == nil && stored.Exists():
			// Our own release may have come first. If not, the record stays wider than it need be.
			return nil
		default:
			return fmt.Errorf("%w: another run has taken it, or the record was deleted", ErrLeaseLost)
		}
	}
}

// Abandon ends the lease without a request, for a record that is about to go with its namespace.
func (l *Lease) Abandon() {
	l.stop()
	l.until.Store(nil)
}

// Release makes a last change to the record and gives the lease up.
func (l *Lease) Release(ctx context.Context, change func(*Record)) error {
	if l.stop(); l.until.Load() == nil {
		return nil
	}
	return l.update(ctx, func(r *Record) {
		change(r)
		r.Holder = nil
	})
}

// Remove deletes the record, and the lease with it.
func (l *Lease) Remove(ctx context.Context) error {
	if l.stop(); l.until.Load() == nil {
		return nil
	}
	if err := l.Renew(ctx); err != nil {
		return err
	}
	return l.store.remove(ctx, l.record)
}
