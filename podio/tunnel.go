package podio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
)

const (
	forwardProtocol = "portforward.k8s.io"
	// maxStray is how much may arrive for closed connections before their tunnel is given up.
	maxStray = 256 << 10
)

// A tunnel is a port-forward session with one pod. It carries one connection at
// a time, beside those that only wait for their end: the protocol has no flow
// control, so a connection that stalled or was reset would hold up all others.
type tunnel struct {
	*session
	pod       *corev1.Pod
	handshake time.Duration
	uses      int
	expiry    *time.Timer

	mu      sync.Mutex
	conns   map[spdy.StreamId]*podConn
	retired bool
}

func openTunnel(ctx context.Context, c *thole.Client, pod *corev1.Pod) (*tunnel, error) {
	u, err := newUpgrader(c, pod, "portforward", nil)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	raw, err := firstAccepted(ctx,
		func() (io.ReadWriteCloser, error) {
			socket, err := u.websocket(ctx, "SPDY/3.1+"+forwardProtocol)
			if err != nil {
				return nil, err
			}
			return &socketStream{Conn: socket}, nil
		},
		func() (io.ReadWriteCloser, error) { return u.spdy(ctx, forwardProtocol) },
	)
	if err != nil {
		return nil, explain(ctx, c, pod, err)
	}
	s, err := newSession(raw)
	if err != nil {
		return nil, err
	}
	return &tunnel{session: s, pod: pod, handshake: time.Since(began), conns: map[spdy.StreamId]*podConn{}}, nil
}

// change edits the tunnel's state, and closes it if it is then retired and empty.
func (t *tunnel) change(edit func()) {
	t.mu.Lock()
	edit()
	done := t.retired && len(t.conns) == 0
	t.mu.Unlock()
	if done {
		t.close()
	}
}

// retire closes the tunnel once its connections have ended.
func (t *tunnel) retire() { t.change(func() { t.retired = true }) }

func (t *tunnel) release(c *podConn) {
	t.change(func() {
		delete(t.conns, c.data)
		delete(t.conns, c.faults)
	})
}

// carried returns each connection twice, once for each of its streams.
func (t *tunnel) carried() []*podConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.conns))
}

// receive passes frames to their connections until the tunnel ends.
func (t *tunnel) receive() {
	stray := 0
	for {
		f, err := t.read()
		if err != nil {
			t.close()
			for _, c := range t.carried() {
				c.lose(err)
			}
			return
		}
		t.mu.Lock()
		c := t.conns[f.stream]
		t.mu.Unlock()
		if c != nil {
			c.take(f)
		} else if stray += len(f.data); stray > maxStray {
			t.retire()
		}
	}
}

var errRefusedStream = errors.New("the node refused the connection")

// connect asks for a connection to a port of the pod. The node says only later,
// on the faults stream, whether anything listens there.
func (t *tunnel) connect(ctx context.Context, port int) (*podConn, error) {
	t.uses++
	c := newPodConn(t, port, t.reserve(), t.reserve())
	var err error
	t.change(func() {
		if t.retired {
			err = ErrConnectionLost
		}
		t.conns[c.faults], t.conns[c.data] = c, c
	})
	open := func(id spdy.StreamId, streamType string) error {
		return t.open(id, http.Header{"Streamtype": {streamType}, "Port": {strconv.Itoa(port)}, "Requestid": {strconv.Itoa(t.uses)}})
	}
	if err == nil {
		stop := context.AfterFunc(ctx, t.close) // nothing else ends a write
		err = errors.Join(open(c.faults, "error"), t.finish(c.faults), open(c.data, "data"))
		stop()
	}
	for pending := 2; pending > 0 && err == nil; pending-- {
		select {
		case err = <-c.answers:
		case <-t.closed:
			err = ErrConnectionLost
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		c.sent.Store(true)
		_ = c.Close()
		t.retire()
		t.release(c)
		return nil, fmt.Errorf("connect to port %d of pod %s: %w", port, t.pod.Name, err)
	}
	return c, nil
}
