package podio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

const (
	socketBuffer     = 64 << 10
	maxThrottled     = 10
	handshakeTimeout = 2 * time.Minute
)

// An upgrader turns a request for a pod's subresource into a two-way stream.
// Unlike client-go's, it uses the configuration's dialer and stops when the
// context does.
type upgrader struct {
	config *rest.Config
	url    *url.URL
}

func newUpgrader(c *thole.Client, pod *corev1.Pod, subresource string, query url.Values) (upgrader, error) {
	request := conn.Request{Verb: conn.Create, Kind: podKind, Namespace: pod.Namespace, Name: pod.Name, Subresource: subresource, Query: query}
	connection := (*conn.Conn)(c)
	if err := connection.Permit(request); err != nil {
		return upgrader{}, err
	}
	return upgrader{config: connection.RESTConfig(), url: connection.URL(request)}, nil
}

// A refusal says that the server, or a proxy, answered without upgrading. No
// command has started then, so another protocol may be tried.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// firstAccepted tries each way until one is not refused. If all are, it prefers
// the error that says more than that a protocol is not spoken. Throttling is no
// reason to take a worse way, so that is waited out.
func firstAccepted[T any](ctx context.Context, ways ...func() (T, error)) (result T, err error) {
	var best error
	for _, way := range ways {
		result, err = way()
		for tries := 1; apierrors.IsTooManyRequests(err) && tries < maxThrottled; tries++ {
			if !pause(ctx, retryBackoff.Pause(tries, err), nil) {
				return result, context.Cause(ctx)
			}
			result, err = way()
		}
		refused, ok := errors.AsType[refusal](err)
		if !ok || apierrors.IsTooManyRequests(err) {
			return result, err
		}
		if best == nil || apierrors.IsBadRequest(best) {
			best = refused.error
		}
	}
	return result, best
}

func refusalOf(response *http.Response) error {
	return refusal{conn.ReadRefusal(response, func(text string) *apierrors.StatusError {
		message := strings.TrimSuffix(response.Status+": "+text, ": ")
		return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: int32(response.StatusCode), Message: message}}
	})}
}

// transport speaks only HTTP/1.1, since HTTP/2 has no upgrades.
func (u upgrader) transport() (*http.Transport, error) {
	config, err := rest.TLSConfigFor(u.config)
	if err != nil {
		return nil, err
	}
	if config != nil {
		config.NextProtos = []string{"http/1.1"}
	}
	t := &http.Transport{
		TLSClientConfig: config, Proxy: u.config.Proxy, DialContext: u.config.Dial,
		TLSHandshakeTimeout: 30 * time.Second, DisableCompression: true,
	}
	if t.Proxy == nil {
		t.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	if t.DialContext == nil {
		t.DialContext = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	return t, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// send passes a request through the configuration's credentials and wrappers to last.
func (u upgrader) send(ctx context.Context, method string, last roundTripper) error {
	wrapped, err := rest.HTTPWrappersForConfig(u.config, last)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(u.config.Timeout, handshakeTimeout))
	defer cancel() // an upgraded connection no longer depends on it
	request, err := http.NewRequestWithContext(ctx, method, u.url.String(), nil)
	if err != nil {
		return err
	}
	response, err := wrapped.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return refusalOf(response)
	}
	return nil
}

func (u upgrader) spdy(ctx context.Context, protocols ...string) (stream io.ReadWriteCloser, err error) {
	t, err := u.transport()
	if err != nil {
		return nil, err
	}
	defer t.CloseIdleConnections()
	err = u.send(ctx, http.MethodPost, func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header["Connection"], r.Header["Upgrade"] = []string{"Upgrade"}, []string{"SPDY/3.1"}
		r.Header["X-Stream-Protocol-Version"] = protocols
		response, err := t.RoundTrip(r)
		if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
			stream, _ = response.Body.(io.ReadWriteCloser)
			response.Body = http.NoBody
		}
		return response, err
	})
	if err == nil && stream == nil {
		err = refusal{errors.New("the server's answer names no protocol to switch to")}
	}
	return stream, err
}

func (u upgrader) websocket(ctx context.Context, protocols ...string) (socket *websocket.Conn, err error) {
	t, err := u.transport()
	if err != nil {
		return nil, err
	}
	release := func() bool { return true }
	dialer := websocket.Dialer{
		Proxy: t.Proxy, TLSClientConfig: t.TLSClientConfig, Subprotocols: protocols,
		ReadBufferSize: socketBuffer, WriteBufferSize: socketBuffer + 1024,
		NetDialContext: func(dialCtx context.Context, network, address string) (net.Conn, error) {
			raw, err := t.DialContext(dialCtx, network, address)
			if err == nil {
				release = context.AfterFunc(ctx, func() { _ = raw.Close() })
			}
			return raw, err
		},
	}
	if proxy, err := t.Proxy(&http.Request{URL: u.url}); err == nil && proxy != nil && proxy.Scheme != "http" && proxy.Scheme != "socks5" {
		return nil, refusal{apierrors.NewBadRequest("WebSocket does not work through a proxy of scheme " + proxy.Scheme)}
	}
	err = u.send(ctx, http.MethodGet, func(r *http.Request) (response *http.Response, err error) {
		target := *r.URL
		target.Scheme = strings.Replace(target.Scheme, "http", "ws", 1)
		socket, response, err = dialer.DialContext(r.Context(), target.String(), r.Header)
		if errors.Is(err, websocket.ErrBadHandshake) && response != nil {
			return response, nil
		}
		return response, err
	})
	switch {
	case !release():
		err = context.Cause(ctx)
	case err != nil:
	case socket == nil:
		err = errors.New("the server's answer is no WebSocket handshake")
	case !slices.Contains(protocols, socket.Subprotocol()):
		err = fmt.Errorf("the server chose the WebSocket protocol %q, not %s", socket.Subprotocol(), strings.Join(protocols, " or "))
	}
	if err != nil && socket != nil {
		_ = socket.NetConn().Close()
	}
	return socket, err
}

// A socketStream is a WebSocket's binary messages as one run of bytes.
type socketStream struct {
	*websocket.Conn
	message io.Reader
}

func (s *socketStream) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if s.message == nil {
			if _, s.message, err = s.NextReader(); err != nil {
				return 0, err
			}
		}
		if n, err = s.message.Read(p); errors.Is(err, io.EOF) {
			s.message, err = nil, nil
		}
	}
	return n, err
}

func (s *socketStream) Write(p []byte) (int, error) {
	if err := s.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
