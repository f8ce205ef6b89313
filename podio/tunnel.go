package podio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
)

const (
	forwardProtocol = "portforward.k8s.io"
	// maxStray is how much may arrive for a closed connection before its tunnel is given up.
	maxStray = 256 << 10
)

// A tunnel is a port-forward session with one pod. It carries one connection at
// a time: the protocol has no flow control, so a connection that stalled or
// was reset would hold up all others beside it.
type tunnel struct {
	*session
	pod       *corev1.Pod
	handshake time.Duration
	uses      int
	expiry    *time.Timer

	mu      sync.Mutex
	current *podConn
}

func openTunnel(ctx context.Context, c *thole.Client, pod *corev1.Pod) (*tunnel, error) {
	u, err := newUpgrader(c, pod, "portforward", nil)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	raw, err := firstAccepted(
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
	return &tunnel{session: s, pod: pod, handshake: time.Since(began)}, nil
}

func (t *tunnel) carry(c *podConn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current = c
}

func (t *tunnel) carried() *podConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

// receive passes frames to the connection until the tunnel ends.
func (t *tunnel) receive() {
	stray := 0
	for {
		f, err := t.read()
		if err != nil {
			t.close()
			if c := t.carried(); c != nil {
				c.lose(err)
			}
			return
		}
		c := t.carried()
		if c != nil && (f.stream == c.data || f.stream == c.faults) {
			c.take(f)
			stray = 0
		} else if stray += len(f.data); stray > maxStray && c == nil {
			t.close()
		}
	}
}

var errRefusedStream = errors.New("the node refused the connection")

// connect asks for a connection to a port of the pod. The node says only later,
// on the faults stream, whether anything listens there.
func (t *tunnel) connect(ctx context.Context, port int) (*podConn, error) {
	defer context.AfterFunc(ctx, t.close)()
	t.uses++
	c := newPodConn(t, port, t.reserve(), t.reserve())
	t.carry(c)
	open := func(id spdy.StreamId, streamType string) error {
		return t.open(id, http.Header{"Streamtype": {streamType}, "Port": {strconv.Itoa(port)}, "Requestid": {strconv.Itoa(t.uses)}})
	}
	err := errors.Join(open(c.faults, "error"), open(c.data, "data"))
	for pending := 2; pending > 0 && err == nil; pending-- {
		select {
		case err = <-c.answers:
		case <-t.closed:
			err = ErrConnectionLost
		}
	}
	if err == nil {
		err = t.finish(c.faults)
	}
	if err != nil {
		t.close()
		_ = c.Close()
		return nil, fmt.Errorf("connect to port %d of pod %s: %w", port, t.pod.Name, err)
	}
	return c, nil
}
