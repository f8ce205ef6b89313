package api

import (
	"context"
	"sync"
	"time"
)

// Limiter bounds the requests in flight. The bound halves when the server
// answers 429, and grows back by one for each bound's worth of calm replies.
type Limiter struct {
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

// NewLimiter returns a limiter that starts at its highest bound.
func NewLimiter(most int) *Limiter {
	return &Limiter{slots: make(chan struct{}, most), limit: most}
}

func (l *Limiter) acquire(ctx context.Context) error {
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

func (l *Limiter) release(throttled bool) {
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

func (l *Limiter) throttled() {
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
