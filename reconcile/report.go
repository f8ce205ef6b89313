package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/live"
)

const (
	flushTimeout = 10 * time.Second
	// lookEvery is how often the queries are looked at for trouble that no update tells of.
	lookEvery = time.Second
	// remindEvery is how often trouble that lasts is reported again.
	remindEvery = time.Minute
)

func logFailures(c *conn.Conn, controller string) func(Key, error) {
	return func(key Key, err error) {
		if log := c.FailureLogger().With("controller", controller); key == (Key{}) {
			log.Error("controller in trouble", "error", err)
		} else {
			log.Error("reconcile failed", "object", key.String(), "error", err)
		}
	}
}

func flushEvents(ctx context.Context, c *thole.Client, report func(Key, error)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	// The failures of single Events have been logged already.
	if err := c.FlushEvents(ctx); err != nil && ctx.Err() != nil {
		report(Key{}, err)
	}
}

// watchForTrouble reports what keeps calls from being made, also before the first update and on a replica that is not leading.
func (r *runner[T]) watchForTrouble(ctx context.Context) {
	loaded, since := false, time.Now()
	for conn.Sleep(ctx, lookEvery) == nil {
		r.reportTrouble(r.view.Snapshot())
		if !loaded && time.Since(since) > remindEvery {
			// Updates wait for every query of the view, not only for this controller's.
			brief, cancel := context.WithTimeout(ctx, lookEvery)
			err := r.view.Wait(brief)
			cancel()
			if loaded, since = err == nil, time.Now(); !loaded && ctx.Err() == nil {
				r.OnError(Key{}, fmt.Errorf("the view has not loaded yet, or is not being run: %w", err))
			}
		}
	}
}

// reportTrouble tells of a query that cannot be used: when its state is new, and again while that lasts.
func (r *runner[T]) reportTrouble(s *live.Snapshot) {
	status, _ := r.find(s, notCurrent)
	if status.Err == nil {
		status.State = live.Current // Loading is no trouble in itself.
	}
	r.mu.Lock()
	due := status.State != r.reportedState || time.Since(r.reportedAt) > remindEvery
	if due {
		r.reportedState, r.reportedAt = status.State, time.Now()
	}
	r.mu.Unlock()
	if due && status.Err != nil && !errors.Is(status.Err, live.ErrStopped) {
		r.OnError(Key{}, fmt.Errorf("waiting for a query that is %s: %w", status.State, status.Err))
	}
}

func (r *runner[T]) ready() error {
	if status, found := r.find(r.view.Snapshot(), notCurrent); found {
		return fmt.Errorf("a query is %s", status.State)
	}
	return nil
}

func (r *runner[T]) healthy() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leaseLost {
		return ErrLeadershipLost // A call that ignores its context is now working beside the next leader.
	}
	for _, started := range r.started {
		if r.Timeout > 0 && time.Since(started)/2 > r.Timeout {
			return errors.New("a call has run for more than twice its timeout")
		}
	}
	return nil
}
