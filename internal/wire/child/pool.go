package child

import (
	"context"
	"slices"
	"sync"
	"time"
)

// maxIdle is how long a child waits for more work.
const maxIdle = 2 * time.Second

// kept are the settings of a child that is kept. One thread saves a quarter of the time of many small pieces of work,
// which goes to waking and parking threads. With GOGC set, the command does not let its heap grow before the first collection.
var kept = []string{"GOMAXPROCS=1", "GOGC=100"}

type poolKey struct{}

// pool holds the children that have finished their work and can take more.
type pool struct {
	mu      sync.Mutex
	idle    []*idler
	stopped bool
	// waiting counts the children that are idle, or are being ended for it.
	waiting sync.WaitGroup
}

type idler struct {
	*process
	name  string
	timer *time.Timer
}

// WithPool returns a context under which [RunInPool] keeps children for later work. Stop ends them.
// A context that has a pool already keeps it.
func WithPool(ctx context.Context) (_ context.Context, stop func()) {
	if ctx.Value(poolKey{}) != nil {
		return ctx, func() {}
	}
	p := &pool{}
	return context.WithValue(ctx, poolKey{}, p), p.stop
}

// RunInPool is [Run] for work that leaves nothing behind in its process. If the context has a pool, the child may be
// one that has worked before, and it is kept for more.
func RunInPool(ctx context.Context, name string, talk func(Conn) error) (err error) {
	p, ok := ctx.Value(poolKey{}).(*pool)
	if !ok {
		return Run(ctx, name, talk)
	}
	var child *process
	if child = p.take(func(i *idler) bool { return i.name == name }); child != nil {
		p.waiting.Done()
	} else if child, err = start(ctx, name, kept...); err != nil {
		return err
	}
	if err = child.run(ctx, talk); err == nil {
		p.keep(&idler{process: child, name: name})
	}
	return err
}

// take prefers the child that worked last, so that those which are not needed come to end.
func (p *pool) take(wanted func(*idler) bool) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n, i := range slices.Backward(p.idle) {
		if wanted(i) {
			i.timer.Stop()
			p.idle = slices.Delete(p.idle, n, n+1)
			return i.process
		}
	}
	return nil
}

func (p *pool) keep(i *idler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		i.end()
		return
	}
	p.waiting.Add(1)
	p.idle = append(p.idle, i)
	i.timer = time.AfterFunc(maxIdle, func() { p.retire(func(other *idler) bool { return other == i }) })
}

func (p *pool) retire(wanted func(*idler) bool) {
	for child := p.take(wanted); child != nil; child = p.take(wanted) {
		child.end()
		p.waiting.Done()
	}
}

func (p *pool) stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.retire(func(*idler) bool { return true })
	p.waiting.Wait()
}
