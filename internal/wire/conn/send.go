package conn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// defaultTimeout is twice the server's own limit on a request, so that it
// ends only those whose reply will never come.
const defaultTimeout = 2 * time.Minute

// Do sends a request, retrying where that is safe, and tells the observers.
func (c *Conn) Do(ctx context.Context, r Request) (*Response, error) {
	r = r.scoped()
	if err := c.Permit(r); err != nil {
		return nil, err
	}
	x := exchange{conn: c, request: r, url: c.URL(r)}
	reply, err := x.fetch(ctx)
	if err != nil {
		c.noticeVanishedKind(r, err)
		err = r.Failed(err)
	}
	if !r.DryRun() {
		c.tellObservers(ctx, Outcome{Request: r, Response: reply, Err: err, Unknown: x.unknown && r.Verb.Writes()})
	}
	return reply, err
}

// Stream is Do for a reply that is read as it comes; the caller closes its
// body. Only the start is retried, and observers are not told.
func (c *Conn) Stream(ctx context.Context, r Request) (*http.Response, error) {
	r = r.scoped()
	if err := c.Permit(r); err != nil {
		return nil, err
	}
	x := exchange{conn: c, request: r, url: c.URL(r)}
	var reply *http.Response
	err := x.retry(ctx, func() (err error) {
		reply, err = x.attempt(ctx, false)
		return err
	})
	if err != nil {
		c.noticeVanishedKind(r, err)
		return nil, r.Failed(err)
	}
	return reply, nil
}

// Raw gets a document that belongs to no kind, such as /version.
func (c *Conn) Raw(ctx context.Context, path, accept string) ([]byte, error) {
	return c.document(ctx, path, accept, false)
}

// Probe is Raw without retries or a result.
func (c *Conn) Probe(ctx context.Context, path string) error {
	_, err := c.document(ctx, path, "", true)
	return err
}

func (c *Conn) document(ctx context.Context, path, accept string, once bool) ([]byte, error) {
	u := *c.base
	u.Path += path
	reply, err := (&exchange{conn: c, request: Request{Verb: Get, Accept: accept}, url: &u, once: once}).fetch(ctx)
	if _, namesServer := errors.AsType[*linkError](err); namesServer {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("get %s%s: %w", c.Server(), path, err)
	}
	return reply.Body, nil
}

// exchange is a request and its repeats.
type exchange struct {
	conn    *Conn
	request Request
	url     *url.URL
	once    bool // repeat only with fresh credentials
	unknown bool // some attempt may have taken effect without saying so
}

func (x *exchange) fetch(ctx context.Context) (*Response, error) {
	var reply *Response
	err := x.retry(ctx, func() error {
		resp, err := x.attempt(ctx, true)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		body, err := readReply(resp)
		if err != nil {
			return x.conn.linkFailed(resp.Request.Context(), err)
		}
		reply = &Response{Code: resp.StatusCode, ContentType: resp.Header.Get("Content-Type"), Body: body}
		return nil
	})
	return reply, err
}

func readReply(resp *http.Response) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<24)+bytes.MinRead))
	_, err := body.ReadFrom(resp.Body)
	return body.Bytes(), err
}

// attempt sends the request once. The timeout covers the wait for the
// headers and, if whole, for the body too.
func (x *exchange) attempt(ctx context.Context, whole bool) (*http.Response, error) {
	c, r := x.conn, x.request
	if c.limiter != nil {
		if err := c.limiter.Wait(ctx); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	limit := cmp.Or(c.settings.REST.Timeout, defaultTimeout)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("%w within %s", errNoReply, limit)) })
	transport, done := c.route(r)
	release := func() { timer.Stop(); cancel(nil); done() }

	req, err := http.NewRequestWithContext(ctx, r.Verb.method(), x.url.String(), bytes.NewReader(r.body()))
	if err != nil {
		release()
		return nil, err
	}
	req.Header.Set("Accept", cmp.Or(r.Accept, "application/json"))
	if r.Body != nil {
		req.Header.Set("Content-Type", r.contentType())
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		defer release()
		return nil, c.linkFailed(ctx, err)
	}
	resp.Request, resp.Body = req, &releasingBody{resp.Body, release}
	c.reached.Store(true)
	c.passWarnings(r, resp.Header)
	if resp.StatusCode < 200 || resp.StatusCode > 299 {
		defer func() { _ = resp.Body.Close() }()
		return nil, c.refused(r, resp)
	}
	if !whole {
		timer.Stop()
	}
	return resp, nil
}

var errNoReply = errors.New("no reply")

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
