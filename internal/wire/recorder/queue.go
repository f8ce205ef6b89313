package recorder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// These are the defaults of client-go's recorder, which does not export them.
const (
	remembered             = 4096
	similarMessages        = 10
	similarSeconds         = 600
	burst, writesPerSecond = 25, 1. / 300
	writeTries             = 12
)

// maxWaiting bounds the memory that events take while the server is slow or away.
const maxWaiting = 10_000

var errFull = errors.New("too many Events are waiting for the server")

// queue holds a connection's unsent events. A goroutine sends them in order, and ends when none is left.
type queue struct {
	mu       sync.Mutex
	similar  *record.EventAggregator
	entries  []*entry                        // the first is being sent
	waiting  map[types.NamespacedName]*entry // those that a repeat can still be folded into
	overflow bool                            // an event has been dropped since the queue was last empty
	failure  error                           // the last one since a flush

	// Only the sending goroutine uses these.
	limit     *record.EventSourceObjectSpamFilter
	histories *lru.Cache // from types.NamespacedName to history
}

type entry struct {
	ctx   context.Context
	event *corev1.Event
	done  chan struct{}
}

type history struct {
	stored *tally
	unsent int32 // repeats that the rate limit has kept back; the next write counts them
}

func keyOf(e *corev1.Event) types.NamespacedName {
	return types.NamespacedName{Namespace: e.Namespace, Name: e.Name}
}

// Queue has an event written in the background; thole's RecordEvent documents how.
func Queue(ctx context.Context, c *conn.Conn, event Event) error {
	e := build(c, event)
	if err := c.Permit(request(conn.Create, e)); err != nil {
		return err
	}
	q := conn.Attached[queue](c)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting, q.histories = map[types.NamespacedName]*entry{}, lru.New(remembered)
		q.similar = record.NewEventAggregator(remembered, record.EventAggregatorByReasonFunc, record.EventAggregatorByReasonMessageFunc,
			similarMessages, similarSeconds, clock.RealClock{})
		q.limit = record.NewEventSourceObjectSpamFilter(remembered, burst, writesPerSecond, clock.RealClock{}, func(e *corev1.Event) string {
			ref := e.InvolvedObject
			return fmt.Sprintf("%q", []string{ref.Kind, ref.Namespace, ref.Name, string(ref.UID), e.Type})
		})
	}
	if combined, _ := q.similar.EventAggregate(e); combined.Message != e.Message {
		e.Name, e.Message = nameOf(e, "\x00combined"), cut(combined.Message)
	}
	if earlier := q.waiting[keyOf(e)]; earlier != nil {
		earlier.event.Count++
		earlier.event.Message, earlier.event.LastTimestamp = e.Message, e.LastTimestamp
		return nil
	}
	if len(q.entries) >= maxWaiting {
		q.failure = request(conn.Create, e).Failed(errFull)
		if !q.overflow {
			c.FailureLogger().ErrorContext(ctx, "dropping Events", "error", q.failure)
		}
		q.overflow = true
		return q.failure
	}
	added := &entry{context.WithoutCancel(ctx), e, make(chan struct{})}
	q.waiting[keyOf(e)], q.entries = added, append(q.entries, added)
	if len(q.entries) == 1 {
		go q.drain(c)
	}
	return nil
}

func (q *queue) drain(c *conn.Conn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.entries) > 0 {
		next := q.entries[0]
		delete(q.waiting, keyOf(next.event))
		q.mu.Unlock()
		err := q.write(next.ctx, c, next.event)
		if err != nil {
			c.FailureLogger().ErrorContext(next.ctx, "cannot record an Event", "reason", next.event.Reason, "error", err)
		}
		q.mu.Lock()
		if err != nil {
			q.failure = err
		}
		q.entries[0], q.entries = nil, q.entries[1:]
		close(next.done)
	}
	q.overflow = false
}

func (q *queue) write(ctx context.Context, c *conn.Conn, e *corev1.Event) (err error) {
	known, _ := q.histories.Get(keyOf(e))
	h, _ := known.(history)
	if e.Count += h.unsent; q.limit.Filter(e) {
		q.histories.Add(keyOf(e), history{h.stored, e.Count})
		return nil
	}
	for tries := 1; ; tries++ {
		if h.stored, err = store(ctx, c, e, h.stored); err == nil || conn.Final(err) || tries == writeTries {
			break
		}
		time.Sleep(backoff.Policy{First: 100 * time.Millisecond, Max: 10 * time.Second}.Pause(tries, err))
	}
	q.histories.Add(keyOf(e), history{stored: h.stored})
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil // Every object that goes with its namespace would report this.
	}
	return err
}

// Flush waits for the events that are in the queue now, and returns the last failure since the previous call.
func Flush(ctx context.Context, c *conn.Conn) (err error) {
	q := conn.Attached[queue](c)
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := len(q.entries); n > 0 {
		last := q.entries[n-1]
		q.mu.Unlock()
		select {
		case <-last.done:
		case <-ctx.Done():
			err = fmt.Errorf("some Events have not been sent: %w", ctx.Err())
		}
		q.mu.Lock()
	}
	err, q.failure = errors.Join(err, q.failure), nil
	return err
}
