package conn

import "context"

// Outcome is how a request through Do ended. Observers must not change it.
type Outcome struct {
	Request  Request
	Response *Response // nil if Err is set
	Err      error
	// Unknown marks a write of which some attempt may have taken effect
	// without saying so. A later attempt may still have succeeded.
	Unknown bool
}

// Observer is told the outcome of a request.
type Observer func(context.Context, Outcome)

// Observe has fn called with the outcome of every request through Do but dry
// runs, in the caller's goroutine and before Do returns. No lock is held, so fn
// may send requests itself; it is told of those too.
func (c *Conn) Observe(fn Observer) (stop func()) {
	c.observers.Store(&fn, nil)
	return func() { c.observers.Delete(&fn) }
}

func (c *Conn) tellObservers(ctx context.Context, outcome Outcome) {
	for fn := range c.observers.Range {
		(*fn.(*Observer))(ctx, outcome)
	}
}
