package testnode

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"
)

// Expose lets pods reach a TCP server that listens on this machine's loopback
// at address, until the test ends. It returns the address that they must dial.
func (n *Node) Expose(t testing.TB, address string) string {
	t.Helper()
	listener, err := n.relayOut(net.JoinHostPort(nodeIP, "0"), address)
	if err != nil {
		t.Fatalf("expose %s to pods: %v", address, err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

// relayOut listens at inside, in the node's network, and passes each
// connection to outside, in the machine's.
func (n *Node) relayOut(inside, outside string) (listener net.Listener, err error) {
	err = inNetworkOf(n.init.Process.Pid, func() (err error) {
		listener, err = net.Listen("tcp", inside)
		return err
	})
	if err != nil {
		return nil, err
	}
	n.serve(listener, func(client net.Conn) {
		if server, err := net.Dial("tcp", outside); err == nil {
			n.join(client, server)
		}
	})
	return listener, nil
}

// serveEgress answers the API server's HTTP CONNECT requests, by which it
// reaches the kubelet and pods, inside the node's network. That network has no
// route to any other.
func (n *Node) serveEgress(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	n.serve(listener, func(client net.Conn) {
		// The API server sends nothing more until it has our answer, so the buffer holds back no data.
		request, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil {
			return
		}
		server, err := n.dial(request.RequestURI)
		if err != nil {
			_, _ = fmt.Fprint(client, "HTTP/1.1 502 Bad Gateway\r\n\r\n")
			return
		}
		n.egress.Store(client, nil)
		defer n.egress.Delete(client)
		_, _ = fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		n.join(client, server)
	})
	return nil
}

// CutKubelet breaks every open connection from the API server to the node.
// That concerns all tests that share the node.
func (n *Node) CutKubelet() {
	for client := range n.egress.Range {
		_ = client.(net.Conn).Close()
	}
}

// dial takes literal addresses only: a name would be resolved on another
// thread, outside the namespace.
func (n *Node) dial(address string) (conn net.Conn, err error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	err = inNetworkOf(n.init.Process.Pid, func() (err error) {
		conn, err = new(net.Dialer).DialTCP(n.life, "tcp", netip.AddrPort{}, target)
		return err
	})
	return conn, err
}

func (n *Node) serve(listener net.Listener, handle func(net.Conn)) {
	context.AfterFunc(n.life, func() { _ = listener.Close() })
	n.relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			n.relays.Go(func() {
				defer client.Close()
				defer context.AfterFunc(n.life, func() { _ = client.Close() })()
				handle(client)
			})
		}
	})
}

// join copies both ways until either side ends.
func (n *Node) join(client, server net.Conn) {
	defer server.Close()
	n.relays.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	})
	_, _ = io.Copy(client, server)
}
