package api

import (
	"context"
	"sync"
	"time"
)

// limiter bounds the requests in flight. The bound halves when the server
// answers 429, and grows back by one for each bound's worth of calm replies.
type limiter struct {
	// slots holds a token per request in flight, and one per slot withheld.
	slots chan struct{}

	mu       sync.Mutex
	limit    int
	owed     int // slots to withhold as their requests finish
	calm     int
	lastDrop time.Time
}

// throttleWindow makes the refusals of one burst count as one.
const throttleWindow = 250 * time.Millisecond

func newLimiter(most int) *limiter {
	return &limiter{slots: make(chan struct{}, most), limit: most}
}

func (l *limiter) acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case l.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *limiter) release(throttled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owed > 0 {
		l.owed--
		return
	}
	<-l.slots
	if throttled || l.limit == cap(l.slots) {
		return
	}
	if l.calm++; l.calm >= l.limit {
		l.calm, l.limit = 0, l.limit+1
		<-l.slots
	}
}

func (l *limiter) throttled() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calm = 0
	if time.Since(l.lastDrop) < throttleWindow {
		return
	}
	l.lastDrop = time.Now()
	for range l.limit / 2 {
		l.limit--
		select {
		case l.slots <- struct{}{}:
		default:
			l.owed++
		}
	}
}
