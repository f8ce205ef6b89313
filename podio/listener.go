package podio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A Listener passes the connections to a local port on to a port of a target.
type Listener struct {
	forwarder *Forwarder
	socket    net.Listener
	port      string
}

// Listen forwards a local address to a port of the target, given by number or
// by name. The address is HOST:PORT. An empty host is 127.0.0.1, port 0 is any
// free one, and an empty port is the remote port's number; so ":0" is a free
// port on loopback.
//
// Listen first waits for a pod and checks that it can be reached. The Listener
// then stays, whatever becomes of the pod, until it or the Forwarder is closed.
func (f *Forwarder) Listen(ctx context.Context, address, port string) (*Listener, error) {
	host, local, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host == "" {
		host = "127.0.0.1"
	}
	remote := 0
	if service := f.set.service; service != nil {
		mapped, err := servicePort(service, port)
		if err != nil {
			return nil, err
		}
		remote = int(mapped.Port)
	}
	err = f.withPod(ctx, port, func(ctx context.Context, pod *corev1.Pod, number int) (err error) {
		if f.set.service == nil {
			remote = number
		}
		t := f.takeIdle(pod)
		if t == nil {
			t, err = f.newTunnel(ctx, pod)
		}
		if err == nil {
			f.putIdle(t)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if local == "" {
		local = strconv.Itoa(remote)
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, local))
	if err != nil {
		return nil, fmt.Errorf("forward to port %s of %s: %w", port, f.set.target, err)
	}
	l := &Listener{forwarder: f, socket: socket, port: port}
	if err := f.spawn(l.accept); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return l, nil
}

// Addr returns the local address.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// Close stops listening. Open connections go on until the Forwarder is closed.
func (l *Listener) Close() error { return l.socket.Close() }

func (l *Listener) accept() {
	f := l.forwarder
	defer l.socket.Close()
	defer context.AfterFunc(f.life, func() { _ = l.socket.Close() })()
	for {
		local, err := l.socket.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // such as too many open files, which can end by itself
			l.report(err)
			pause(f.life, time.Second, nil)
		case f.spawn(func() { l.report(l.relay(local)) }) != nil:
			_ = local.Close()
		}
	}
}

func (l *Listener) report(err error) {
	if f := l.forwarder; err != nil && f.life.Err() == nil && f.opts.OnError != nil {
		f.opts.OnError(err)
	}
}

// relay returns only failures of the remote side: a local program may hang up as it likes.
func (l *Listener) relay(local net.Conn) error {
	life := l.forwarder.life
	defer local.Close()
	defer context.AfterFunc(life, func() { _ = local.Close() })()
	remote, err := l.forwarder.dial(life, l.port)
	if err != nil {
		return err
	}
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if readErr, _ := pump(remote, local); readErr != nil {
			_ = remote.Close()
		}
		_ = remote.CloseWrite()
	}()
	err, _ = pump(local, remote)
	if tcp, ok := local.(*net.TCPConn); ok && errors.Is(err, ErrConnectionLost) {
		_ = tcp.SetLinger(0) // a reset, so that what was cut short does not look complete
	}
	_ = local.Close()
	_ = remote.Close()
	<-uploaded
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// pump is io.Copy that tells which side failed.
func pump(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, socketBuffer)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return nil, err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
	}
}
