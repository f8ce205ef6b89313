package podio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/moby/spdystream/spdy"
)

// A channel is one of a command's streams, numbered as on the wire.
type channel byte

const (
	stdinChannel channel = iota
	stdoutChannel
	stderrChannel
	statusChannel
	resizeChannel
	closeSignal channel = 255
)

const (
	execV4 = "v4.channel.k8s.io"
	execV5 = "v5.channel.k8s.io" // adds closeSignal
)

// An execWire carries a command's channels.
type execWire interface {
	send(c channel, data []byte) error
	endInput() error
	// receive's data is valid until the next call.
	receive() (channel, []byte, error)
	// keepAlive returns when the wire is closed.
	keepAlive()
	close()
}

// connectExec picks the protocol. The API server passes WebSocket version 4 and
// SPDY through to the node. Version 5 it translates with client-go, which makes
// up a successful exit if the node is lost. So version 5 comes last, and only
// for input that must be closed, which version 4 cannot do.
func connectExec(ctx context.Context, u upgrader, channels []channel, closesInput bool) (execWire, error) {
	overSocket := func(protocol string) func() (execWire, error) {
		return func() (execWire, error) {
			socket, err := u.websocket(ctx, protocol)
			if err != nil {
				return nil, err
			}
			return newSocketWire(socket), nil
		}
	}
	overSPDY := func() (execWire, error) { return openSPDYWire(ctx, u, channels) }
	if closesInput {
		return firstAccepted(ctx, overSPDY, overSocket(execV5))
	}
	return firstAccepted(ctx, overSocket(execV4), overSPDY)
}

type socketWire struct {
	*pulse
	socket  *websocket.Conn
	in      bytes.Buffer
	writing sync.Mutex
	out     []byte
}

func newSocketWire(socket *websocket.Conn) *socketWire {
	// A ping has no deadline, since missing one would spoil the connection.
	w := &socketWire{socket: socket, pulse: newPulse(socket, func() { _ = socket.WriteControl(websocket.PingMessage, nil, time.Time{}) })}
	socket.SetPongHandler(func(string) error {
		w.pong()
		return nil
	})
	return w
}

func (w *socketWire) send(c channel, data []byte) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.wrote()
	w.out = append(append(w.out[:0], byte(c)), data...)
	return w.socket.WriteMessage(websocket.BinaryMessage, w.out)
}

func (w *socketWire) endInput() error {
	if w.socket.Subprotocol() != execV5 {
		return nil
	}
	return w.send(closeSignal, []byte{byte(stdinChannel)})
}

func (w *socketWire) receive() (channel, []byte, error) {
	w.listen(true)
	defer w.listen(false)
	for w.in.Reset(); w.in.Len() == 0; {
		_, message, err := w.socket.NextReader()
		if err == nil {
			_, err = w.in.ReadFrom(message)
		}
		if err != nil {
			return 0, nil, w.blame(err)
		}
	}
	return channel(w.in.Bytes()[0]), w.in.Bytes()[1:], nil
}

type spdyWire struct {
	*session
	streams map[channel]spdy.StreamId
	early   []frame // output that overtook the last stream's acceptance
}

func openSPDYWire(ctx context.Context, u upgrader, channels []channel) (execWire, error) {
	raw, err := u.spdy(ctx, execV4)
	if err != nil {
		return nil, err
	}
	s, err := newSession(raw)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, s.close)()
	w := &spdyWire{session: s, streams: map[channel]spdy.StreamId{}}
	if err := w.openStreams(channels); err != nil {
		s.close()
		return nil, fmt.Errorf("%w: %w", ErrConnectionLost, err)
	}
	return w, nil
}

func (w *spdyWire) openStreams(channels []channel) error {
	names := map[channel]string{stdinChannel: "stdin", stdoutChannel: "stdout", stderrChannel: "stderr", statusChannel: "error", resizeChannel: "resize"}
	pending := map[spdy.StreamId]bool{}
	for _, c := range channels {
		id := w.reserve()
		w.streams[c], pending[id] = id, true
		if err := w.open(id, http.Header{"Streamtype": {names[c]}}); err != nil {
			return err
		}
	}
	for len(pending) > 0 {
		f, err := w.read()
		switch {
		case err != nil:
			return err
		case f.accepted:
			delete(pending, f.stream)
		case pending[f.stream]:
			return errors.New("the node refused a stream")
		default:
			w.early = append(w.early, f)
		}
	}
	return nil
}

func (w *spdyWire) send(c channel, data []byte) error { return w.session.send(w.streams[c], data) }

func (w *spdyWire) endInput() error { return w.finish(w.streams[stdinChannel]) }

func (w *spdyWire) receive() (channel, []byte, error) {
	for {
		var f frame
		var err error
		if len(w.early) > 0 {
			f, w.early = w.early[0], w.early[1:]
		} else if f, err = w.read(); err != nil {
			return 0, nil, err
		}
		for c, id := range w.streams {
			if id == f.stream {
				return c, f.data, nil
			}
		}
	}
}
