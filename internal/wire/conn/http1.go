package conn

import (
	"net/http"
	"sync"

	"k8s.io/client-go/rest"
)

// maxHTTP1 bounds the sockets that following a large workload's logs takes.
const maxHTTP1 = 32

// http1Transport makes a connection for each reply. That suits logs: a kubelet
// flushes each line, and a flush costs both ends more in HTTP/2.
func http1Transport(config *rest.Config) (http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	return rest.TransportFor(config)
}

// route returns the transport for a request, and a function to call when its reply is over.
func (c *Conn) route(r Request) (transport http.RoundTripper, done func()) {
	if r.Trickles {
		// A configuration with a transport of its own allows no second one.
		if http1, err := c.http1(); err == nil && c.http1Free.TryAcquire(1) {
			return http1, sync.OnceFunc(func() { c.http1Free.Release(1) })
		}
	}
	return c.transport, func() {}
}
