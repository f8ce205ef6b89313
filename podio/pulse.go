package podio

import (
	"errors"
	"io"
	"sync"
	"time"
)

const (
	pingInterval = 10 * time.Second
	// missedPings is how many intervals of silence mean that the peer is gone.
	missedPings = 6
)

var errSilent = errors.New("the server stopped answering")

// A pulse keeps a connection from looking idle to load balancers, and notices
// when it dies without a word.
//
// Silence has two innocent causes: we are not reading, or the peer is not,
// because its program has not taken what we sent. So it counts only while we
// wait, and after an answered ping has shown that all our data was taken.
type pulse struct {
	raw    io.Closer
	ping   func()
	closed chan struct{}
	once   sync.Once

	mu          sync.Mutex
	listening   bool
	silent      int
	sent        int // writes so far
	sentAtPing  int
	taken       int // writes known to have been read
	outstanding bool
	answered    bool
	dead        bool
}

// newPulse watches over raw. A ping that fails shows in the next read.
func newPulse(raw io.Closer, ping func()) *pulse {
	return &pulse{raw: raw, ping: ping, closed: make(chan struct{})}
}

func (p *pulse) close() {
	p.once.Do(func() {
		close(p.closed)
		_ = p.raw.Close()
	})
}

func (p *pulse) listen(waiting bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listening, p.silent = waiting, 0
}

func (p *pulse) wrote() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent++
}

func (p *pulse) pong() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken, p.outstanding, p.answered, p.silent = p.sentAtPing, false, true, 0
}

// tick accounts for one interval, and reports whether the peer is alive.
func (p *pulse) tick() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.outstanding {
		p.outstanding, p.sentAtPing = true, p.sent
	}
	if p.listening {
		p.silent++
	}
	p.dead = p.answered && p.taken == p.sent && p.silent > missedPings
	return !p.dead
}

// blame returns errSilent if it was the pulse that closed the connection, else err.
func (p *pulse) blame(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead && err != nil {
		return errSilent
	}
	return err
}

// keepAlive pings until the connection is closed. If the peer is gone, it closes it.
func (p *pulse) keepAlive() {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-p.closed:
			return
		case <-ticker.C:
		}
		if !p.tick() {
			p.close()
			return
		}
		p.ping()
	}
}
