package controllerruntime

import (
	"context"
	"sync/atomic"
)

// milestone is something that happens once, in the form in which client-go waits for it.
type milestone struct {
	name  string
	state context.Context // done once the milestone is reached
	reach context.CancelFunc
}

func newMilestone(name string) *milestone {
	m := &milestone{name: name}
	m.state, m.reach = context.WithCancel(context.Background())
	return m
}

func (m *milestone) Name() string          { return m.name }
func (m *milestone) Done() <-chan struct{} { return m.state.Done() }
func (m *milestone) reached() bool         { return m.state.Err() != nil }

// wait reports whether the milestone is reached before ctx ends.
func (m *milestone) wait(ctx context.Context) bool {
	if !m.reached() {
		select {
		case <-m.Done():
		case <-ctx.Done():
		}
	}
	return m.reached()
}

// whenAll returns a milestone that follows the last of several. No goroutine waits for one that is never reached.
func whenAll(parts []*milestone) *milestone {
	whole := newMilestone(parts[0].name)
	var left atomic.Int64
	left.Store(int64(len(parts)))
	count := func() {
		if left.Add(-1) == 0 {
			whole.reach()
		}
	}
	for _, part := range parts {
		if part.reached() {
			count()
		} else {
			context.AfterFunc(part.state, count)
		}
	}
	return whole
}
