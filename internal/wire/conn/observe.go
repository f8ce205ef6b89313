package conn

import (
	"context"
	"slices"
	"sync"
)

// Outcome is how a request through Do ended. Observers must not change it.
type Outcome struct {
	Request  Request
	Response *Response // nil if Err is set
	Err      error
	// Unknown marks a write of which some attempt may have taken effect
	// without saying so. A later attempt may still have succeeded.
	Unknown bool
}

// Observe has fn called with the outcome of every request through Do but dry
// runs, in the caller's goroutine and before Do returns. No lock is held, so fn
// may send requests itself; it is told of those too.
func (c *Conn) Observe(fn func(context.Context, Outcome)) (stop func()) {
	o := &c.observers
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list = append(slices.Clip(o.list), &fn)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.list = slices.DeleteFunc(slices.Clone(o.list), func(other *func(context.Context, Outcome)) bool { return other == &fn })
	}
}

type observers struct {
	mu   sync.Mutex
	list []*func(context.Context, Outcome) // replaced, never changed
}

func (o *observers) tell(ctx context.Context, outcome Outcome) {
	o.mu.Lock()
	list := o.list
	o.mu.Unlock()
	for _, fn := range list {
		(*fn)(ctx, outcome)
	}
}
