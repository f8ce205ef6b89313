package record

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// ErrRaced means that the record changed between being read and being leased.
var ErrRaced = errors.New("the record has changed")

// ErrLeaseLost means that another run may be writing the set.
var ErrLeaseLost = errors.New("the lease on the set was lost")

// clockSkew is how far another machine's clock is trusted to be from ours.
const clockSkew = time.Minute

// AwaitTurn returns the record once no other run holds its lease. A lease has
// expired if it was not renewed while we watched for its duration, which needs
// no common clock, or if it is older than any plausible skew.
func (s Store) AwaitTurn(ctx context.Context, waiting func(holder string)) (*Record, error) {
	var seen Lease
	var since time.Time
	for {
		r, err := s.Read(ctx)
		if err != nil && ctx.Err() != nil && seen.Holder != "" {
			return nil, fmt.Errorf("set %s is being written by %s: %w", s.Ref, seen.Holder, context.Cause(ctx))
		}
		if err != nil || r.Lease == nil {
			return r, err
		}
		if r.Lease.Holder != seen.Holder {
			waiting(r.Lease.Holder)
		}
		if r.Lease.Holder != seen.Holder || !r.Lease.Renewed.Equal(seen.Renewed) {
			seen, since = *r.Lease, time.Now()
		}
		duration := time.Duration(seen.Seconds * float64(time.Second))
		if time.Since(since) > duration || time.Since(seen.Renewed) > duration+clockSkew {
			return r, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(max(duration/10, 10*time.Millisecond), 250*time.Millisecond)):
		}
	}
}

// Hold is a lease that is held, and renewed until it is released.
type Hold struct {
	store    Store
	holder   string
	duration time.Duration
	lost     func(error)
	stop     func()
	// expiry reports the loss even while a renewal is stalled.
	expiry *time.Timer

	mu     sync.Mutex
	record *Record
}

// Acquire stores the record with a lease, provided that it has not changed
// since it was read. Lost is called when the lease can no longer be relied on.
func (s Store) Acquire(ctx context.Context, r *Record, duration time.Duration, lost func(error)) (*Hold, error) {
	host, _ := os.Hostname() // the name only helps whoever waits
	h := &Hold{store: s, holder: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:8]), duration: duration, lost: lost}
	r = r.Clone()
	r.Lease = h.lease()
	stored, raced, err := s.write(ctx, r)
	if err != nil {
		// The write may have arrived though its reply did not.
		check, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		stored, _ = s.Read(check)
		switch {
		case stored != nil && h.holds(stored):
		case raced:
			return nil, ErrRaced
		default:
			return nil, err
		}
	}
	h.record = stored
	h.expiry = time.AfterFunc(duration, func() {
		lost(fmt.Errorf("%w: it could not be renewed for %v", ErrLeaseLost, duration))
	})
	renewing, cancel := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() { h.renew(renewing) })
	h.stop = func() {
		cancel()
		renewer.Wait()
		h.expiry.Stop()
	}
	return h, nil
}

func (h *Hold) lease() *Lease {
	return &Lease{Holder: h.holder, Renewed: time.Now().UTC().Truncate(time.Millisecond), Seconds: h.duration.Seconds()}
}

func (h *Hold) holds(r *Record) bool { return r.Lease != nil && r.Lease.Holder == h.holder }

func (h *Hold) renew(ctx context.Context) {
	ticker := time.NewTicker(max(h.duration/4, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := h.Confirm(ctx); errors.Is(err, ErrLeaseLost) {
				h.lost(err)
				return
			}
		}
	}
}

// Confirm renews the lease, which proves that no other run has taken it.
func (h *Hold) Confirm(ctx context.Context) error {
	start := time.Now()
	err := h.update(ctx, func(r *Record) { r.Lease = h.lease() })
	if err == nil {
		h.expiry.Reset(h.duration - time.Since(start))
	}
	return err
}

func (h *Hold) update(ctx context.Context, change func(*Record)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		next := h.record.Clone()
		change(next)
		stored, raced, err := h.store.write(ctx, next)
		if err == nil {
			h.record = stored
			return nil
		}
		if !raced {
			return err
		}
		if stored, err = h.store.Read(ctx); err != nil {
			return err
		}
		switch {
		case h.holds(stored):
			if h.record = stored; next.Lease != nil && stored.Lease.Renewed.Equal(next.Lease.Renewed) {
				return nil // It was our own write, whose reply was lost.
			}
		case next.Lease == nil && stored.Exists():
			// Our own release may have come first. If not, the record stays wider than it need be.
			return nil
		default:
			return fmt.Errorf("%w: another run has taken it, or the record was deleted", ErrLeaseLost)
		}
	}
}

// Release makes a last change to the record and gives the lease up.
func (h *Hold) Release(ctx context.Context, change func(*Record)) error {
	h.stop()
	return h.update(ctx, func(r *Record) {
		change(r)
		r.Lease = nil
	})
}

// Abandon stops renewing, for a record that is about to go with its namespace.
func (h *Hold) Abandon() { h.stop() }

// Remove deletes the record, and the lease with it.
func (h *Hold) Remove(ctx context.Context) error {
	h.stop()
	if err := h.update(ctx, func(r *Record) { r.Lease = h.lease() }); err != nil {
		return err
	}
	return h.store.remove(ctx, h.record)
}
