package main

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// A relay passes TCP connections on, with a delay each way and no limit on bandwidth.
type relay struct {
	listener net.Listener
	running  sync.WaitGroup
}

func startRelay(target string, delay time.Duration) (*relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &relay{listener: listener}
	r.running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			r.running.Go(func() {
				defer near.Close()
				time.Sleep(2 * delay) // TCP's own handshake, which loopback has answered at once.
				far, err := net.Dial("tcp", target)
				if err != nil {
					return
				}
				r.running.Go(func() { copyLate(far, near, delay) })
				copyLate(near, far, delay)
			})
		}
	})
	return r, nil
}

func (r *relay) address() string { return r.listener.Addr().String() }

// stop waits for the connections, which end with the target.
func (r *relay) stop() {
	r.listener.Close()
	r.running.Wait()
}

// copyLate delivers each piece a delay after it arrived, so that delays do not add up. It closes to.
func copyLate(to, from net.Conn, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer close(pieces)
		buffer := make([]byte, 64<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			pieces <- piece{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // If to is broken, the opposite copy closes from.
	}
}
