package faultproxy

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// ResetConnections resets every TCP connection to the proxy, and returns their number.
func (p *Proxy) ResetConnections() int {
	conns := p.listener.connections()
	for _, c := range conns {
		c.reset()
	}
	return len(conns)
}

// SilenceConnections makes every TCP connection to the proxy drop all data for
// good, even HTTP/2 pings, as a lost route does. New connections work.
func (p *Proxy) SilenceConnections() {
	for _, c := range p.listener.connections() {
		c.silent.Store(true)
	}
}

// Offline resets every TCP connection, and each new one until restore is called.
func (p *Proxy) Offline() (restore func()) {
	p.listener.offline.Add(1)
	p.ResetConnections()
	return sync.OnceFunc(func() { p.listener.offline.Add(-1) })
}

// A listener keeps track of its connections.
type listener struct {
	net.Listener
	offline atomic.Int32

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: accepted, listener: l}
		l.mu.Lock()
		l.conns[c] = struct{}{}
		l.mu.Unlock()
		if l.offline.Load() == 0 {
			return c, nil
		}
		c.reset()
	}
}

func (l *listener) connections() []*conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.conns))
}

// connKey finds a request's conn in its context.
type connKey struct{}

type conn struct {
	net.Conn
	listener *listener
	silent   atomic.Bool
}

func (c *conn) Read(data []byte) (int, error) {
	for {
		n, err := c.Conn.Read(data)
		if !c.silent.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *conn) Write(data []byte) (int, error) {
	if c.silent.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

func (c *conn) reset() {
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}
