package conn

import (
	"cmp"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// As returns a connection whose requests the server takes for another user's. It shares this one's sockets,
// rate limit, allow-list and list of kinds, so it costs next to nothing. It has observers of its own.
func (c *Conn) As(user string) *Conn {
	known, ok := c.users.Load(user)
	if !ok {
		known, _ = c.users.LoadOrStore(user, c.as(user))
	}
	other, _ := known.(*Conn)
	return other
}

// Origin returns the connection that this one was made from by [Conn.As], or else this one.
func (c *Conn) Origin() *Conn { return cmp.Or(c.origin, c) }

func (c *Conn) as(user string) *Conn {
	as := func(next http.RoundTripper) http.RoundTripper {
		return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: user}, next)
	}
	settings := c.settings
	settings.REST = rest.CopyConfig(settings.REST)
	settings.REST.Impersonate = rest.ImpersonationConfig{UserName: user}
	return &Conn{
		settings: settings, base: c.base, transport: as(c.transport), http1Free: c.http1Free, limiter: c.limiter, tracer: c.tracer, kinds: c.kinds, origin: c,
		http1: func() (http.RoundTripper, error) {
			http1, err := c.http1()
			return as(http1), err
		},
	}
}
