package conn

import (
	"net/http"
	"sync"

	"k8s.io/client-go/rest"
)

// maxLanes bounds the sockets that following a large workload's logs takes.
const maxLanes = 32

// lanes are HTTP/1.1 connections for one reply each. A kubelet flushes each line
// of a log, and a flush costs both ends more in HTTP/2.
type lanes struct {
	transport func() (http.RoundTripper, error)
	taken     chan struct{}
}

func newLanes(config *rest.Config) lanes {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	return lanes{
		transport: sync.OnceValues(func() (http.RoundTripper, error) { return rest.TransportFor(config) }),
		taken:     make(chan struct{}, maxLanes),
	}
}

// route returns the transport for a request, and a function to call when its reply is over.
func (c *Conn) route(r Request) (transport http.RoundTripper, done func()) {
	if !r.Trickles {
		return c.transport, func() {}
	}
	// A configuration with a transport of its own allows no second one.
	if lane, err := c.lanes.transport(); err == nil {
		select {
		case c.lanes.taken <- struct{}{}:
			return lane, sync.OnceFunc(func() { <-c.lanes.taken })
		default:
		}
	}
	return c.transport, func() {}
}
