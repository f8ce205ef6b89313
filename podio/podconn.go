package podio

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/spdystream/spdy"
)

const (
	// faultDelay is how long the end of the data waits for an error that would explain it.
	faultDelay = time.Second
	// lingerTime is how long written data may take to leave after Close.
	lingerTime = 30 * time.Second
)

// A podConn is a TCP connection to a pod, through a tunnel. Each direction is
// an in-memory pipe, which brings deadlines and lets the two end separately.
type podConn struct {
	tunnel       *tunnel
	port         int
	faults, data spdy.StreamId
	answers      chan error // one for each stream that the node accepts or refuses
	closed       chan struct{}
	once         sync.Once

	in, received net.Conn
	out, unsent  net.Conn

	replied atomic.Bool // the pod has sent something since we last did
	sent    atomic.Bool // all that was written has left

	// Only the tunnel's reader uses these.
	answered               map[spdy.StreamId]bool
	dataEnded, faultsEnded bool

	mu    sync.Mutex
	fault string
	err   error
}

func newPodConn(t *tunnel, port int, faults, data spdy.StreamId) *podConn {
	c := &podConn{
		tunnel: t, port: port, faults: faults, data: data,
		answers: make(chan error, 2), closed: make(chan struct{}), answered: map[spdy.StreamId]bool{},
	}
	c.in, c.received = net.Pipe()
	c.out, c.unsent = net.Pipe()
	return c
}

func (c *podConn) answer(stream spdy.StreamId, err error) {
	if !c.answered[stream] {
		c.answered[stream] = true
		c.answers <- err
	}
}

func (c *podConn) take(f frame) {
	if f.accepted {
		c.answer(f.stream, nil)
	}
	c.answer(f.stream, errRefusedStream)
	if len(f.data) > 0 {
		// Data shows that the node has both streams, and may overtake the other one's acceptance.
		c.answer(c.faults, nil)
		c.answer(c.data, nil)
	}
	if f.stream == c.faults {
		c.mu.Lock()
		c.fault += string(f.data)
		c.mu.Unlock()
		c.faultsEnded = c.faultsEnded || f.last
	} else {
		if len(f.data) > 0 {
			c.replied.Store(true)
			_, _ = c.received.Write(f.data) // fails only after Close, when nobody wants the data
		}
		if f.last && !c.dataEnded && !c.faultsEnded {
			time.AfterFunc(faultDelay, func() { _ = c.received.Close() })
		}
		c.dataEnded = c.dataEnded || f.last
	}
	if c.dataEnded && c.faultsEnded {
		// The node reads no more, and what we sent now would clog the tunnel.
		_ = c.unsent.Close()
		_ = c.received.Close()
	}
}

// lose ends the connection with its tunnel.
func (c *podConn) lose(cause error) {
	if !c.dataEnded {
		c.mu.Lock()
		c.err = fmt.Errorf("%w to pod %s: %v", ErrConnectionLost, c.tunnel.pod.Name, cause) //nolint:errorlint // A lost connection must not answer to io.EOF.
		c.mu.Unlock()
	}
	_ = c.unsent.Close()
	_ = c.received.Close()
}

// transmit sends what is written, and returns when the connection is closed. It
// calls reuse as soon as the tunnel can carry another.
func (c *podConn) transmit(reuse func(*tunnel)) {
	t := c.tunnel
	defer t.release(c)
	buffer := make([]byte, socketBuffer)
	var err error
	for err == nil {
		n, readErr := c.unsent.Read(buffer)
		if readErr != nil {
			err = t.finish(c.data)
			break
		}
		c.replied.Store(false)
		err = t.send(c.data, buffer[:n])
	}
	_ = c.unsent.Close()
	c.sent.Store(true)
	switch {
	case err != nil:
		t.retire()
	case c.replied.Load():
		// A client that stops writing after an answer is done, but the node takes a second to agree.
		reuse(t)
	default:
		defer reuse(t)
	}
	<-c.closed
}

// reason returns what the node or the tunnel had to say, else fallback.
func (c *podConn) reason(fallback error) error {
	select {
	case <-c.closed:
		return net.ErrClosed
	default:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.fault != "":
		return fmt.Errorf("port %d of pod %s: %s", c.port, c.tunnel.pod.Name, c.fault)
	case c.err != nil:
		return c.err
	}
	return fallback
}

func (c *podConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		err = c.reason(io.EOF)
	}
	return n, err
}

func (c *podConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.out.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = c.reason(err)
	}
	return n, err
}

// CloseWrite ends the writing side, as that of a TCP connection does.
func (c *podConn) CloseWrite() error { return c.out.Close() }

func (c *podConn) Close() error {
	c.once.Do(func() {
		close(c.closed)
		if c.sent.Load() {
			return
		}
		time.AfterFunc(lingerTime, func() {
			if !c.sent.Load() {
				c.tunnel.close()
			}
		})
	})
	return errors.Join(c.in.Close(), c.out.Close())
}

func (c *podConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// A pipe refuses a deadline once its far end is closed. A TCP connection does
// not, and callers would take that error for the connection's.

func (c *podConn) SetReadDeadline(t time.Time) error {
	_ = c.in.SetReadDeadline(t)
	return nil
}

func (c *podConn) SetWriteDeadline(t time.Time) error {
	_ = c.out.SetWriteDeadline(t)
	return nil
}

func (c *podConn) LocalAddr() net.Addr { return podAddr("local") }

func (c *podConn) RemoteAddr() net.Addr {
	return podAddr(net.JoinHostPort(c.tunnel.pod.Name, strconv.Itoa(c.port)))
}

type podAddr string

func (podAddr) Network() string  { return "portforward" }
func (a podAddr) String() string { return string(a) }
