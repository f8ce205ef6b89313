package faultproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Why an exchange ends early.
var (
	errCut     = errors.New("cut")
	errEnded   = errors.New("ended")
	errExpired = errors.New("expired")
)

// An exchange is a request on its way through the proxy.
type exchange struct {
	proxy  *Proxy
	record *Request // Only its Status changes, under the proxy's lock.
	conn   *conn

	ctx    context.Context
	cancel context.CancelCauseFunc
	gate   atomic.Pointer[chan struct{}] // The reply waits until it is closed.

	lag       time.Duration
	budget    int64 // Bytes of the reply that may pass before whenSpent, if there is one.
	whenSpent func(*exchange) error
}

func (p *Proxy) serve(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	x := &exchange{proxy: p, record: describe(req, body), conn: req.Context().Value(connKey{}).(*conn)}
	x.ctx, x.cancel = context.WithCancelCause(req.Context())
	defer x.cancel(nil)
	faults, ok := p.admit(x)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	defer p.dismiss(x)
	x.finish(w, x.forward(w, req, faults))
}

// finish sends an API error as the reply. Any other error breaks the reply off.
func (x *exchange) finish(w http.ResponseWriter, err error) {
	if err == nil {
		return
	}
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	status := withTypeMeta(refusal.ErrStatus)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	x.setStatus(int(status.Code))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status)
}

func (x *exchange) forward(w http.ResponseWriter, req *http.Request, faults []Fault) error {
	for _, fault := range faults {
		if fault.before != nil {
			if err := fault.before(x); err != nil {
				return err
			}
		}
	}

	// A stream must begin before it can be ended or expired, so those do not cancel the request.
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer context.AfterFunc(x.ctx, func() {
		if errors.Is(context.Cause(x.ctx), errCut) {
			cancel()
		}
	})()
	resp, err := x.ask(ctx, req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	x.setStatus(resp.StatusCode)

	for _, fault := range faults {
		if fault.after != nil {
			if err := fault.after(x); err != nil {
				return err
			}
		}
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return x.tunnel(w, resp)
	}
	return x.reply(w, resp)
}

func (x *exchange) ask(ctx context.Context, req *http.Request) (*http.Response, error) {
	target := *req.URL
	target.Scheme, target.Host = x.proxy.upstream.Scheme, x.proxy.upstream.Host
	out, err := http.NewRequestWithContext(ctx, req.Method, target.String(), bytes.NewReader(x.record.Body))
	if err != nil {
		return nil, err
	}
	out.Header = req.Header.Clone()
	if Upgrades(*x.record) {
		return x.proxy.upgrades.RoundTrip(out)
	}
	out.Header.Del("Connection")
	if Watches(*x.record) {
		out.Header.Del("Accept-Encoding") // The proxy must see where events end.
	}
	return x.proxy.transport.RoundTrip(out)
}

func (x *exchange) reply(w http.ResponseWriter, resp *http.Response) error {
	maps.Copy(w.Header(), resp.Header)
	// Without a length, the client sees the end only once the request no longer counts as open.
	w.Header().Del("Content-Length")
	w.WriteHeader(resp.StatusCode)
	if resp.StatusCode == http.StatusNotModified {
		return nil // It may have no body, not even an empty one.
	}
	out := flushingWriter{w}
	if _, err := out.Write(nil); err != nil {
		return err
	}

	contentType := resp.Header.Get("Content-Type")
	isWatch := Watches(*x.record) && resp.StatusCode == http.StatusOK
	next := pieces(resp.Body)
	if isWatch {
		next = events(resp.Body, contentType)
	}
	switch err := x.relay(out, resp.Body, next); {
	case errors.Is(err, errEnded):
		return nil
	case errors.Is(err, errExpired) && isWatch:
		return writeExpired(out, contentType)
	default:
		return err
	}
}

// tunnel joins the client to the server after an upgrade.
func (x *exchange) tunnel(w http.ResponseWriter, resp *http.Response) error {
	server := resp.Body.(io.ReadWriteCloser)
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	var upload sync.WaitGroup
	defer upload.Wait()
	defer func() { _, _ = client.Close(), server.Close() }()
	// A write to a client that does not read must not outlast a cut.
	defer context.AfterFunc(x.ctx, func() { _ = x.conn.Close() })()

	var head bytes.Buffer
	fmt.Fprintf(&head, "HTTP/1.1 %s\r\n", resp.Status)
	_ = resp.Header.Write(&head)
	head.WriteString("\r\n")
	if _, err := head.WriteTo(client); err != nil {
		return err
	}
	upload.Go(func() {
		// When the server closes first, what it sent is still to be delivered.
		_, _ = buffered.WriteTo(forgivingWriter{server})
		x.cancel(errCut)
	})
	return x.relay(client, server, pieces(server))
}

// relay copies a reply piece by piece, with the exchange's faults. It closes source.
func (x *exchange) relay(out io.Writer, source io.Closer, next func() ([]byte, error)) error {
	type piece struct {
		data []byte
		due  time.Time
		err  error
	}
	// Late pieces queue up. Otherwise a slow client slows the server, as it would without a proxy.
	room := 1
	if x.lag > 0 {
		room = 1 << 14
	}
	queue, done := make(chan piece, room), make(chan struct{})
	var reader sync.WaitGroup
	defer func() { close(done); _ = source.Close(); reader.Wait() }()
	reader.Go(func() {
		for err := error(nil); err == nil; {
			var data []byte
			data, err = next()
			select {
			case queue <- piece{data, time.Now().Add(x.lag), err}:
			case <-done:
				return
			}
		}
	})

	for {
		select {
		case <-x.ctx.Done():
			return context.Cause(x.ctx)
		case p := <-queue:
			if err := x.deliver(out, p.data, p.due); err != nil {
				return err
			}
			if errors.Is(p.err, io.EOF) {
				return nil
			} else if p.err != nil {
				return p.err
			}
		}
	}
}

func (x *exchange) deliver(out io.Writer, data []byte, due time.Time) error {
	if err := x.sleep(time.Until(due)); err != nil {
		return err
	}
	if gate := x.gate.Load(); gate != nil {
		select {
		case <-*gate:
		case <-x.ctx.Done():
			return context.Cause(x.ctx)
		}
	}
	if x.whenSpent != nil && int64(len(data)) > x.budget {
		if _, err := out.Write(data[:x.budget]); err != nil {
			return err
		}
		return x.whenSpent(x)
	}
	x.budget -= int64(len(data))
	_, err := out.Write(data)
	return err
}

func (x *exchange) setStatus(code int) {
	x.proxy.mu.Lock()
	defer x.proxy.mu.Unlock()
	x.record.Status = code
}

func (x *exchange) sleep(d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-x.ctx.Done():
		}
	}
	return context.Cause(x.ctx)
}

func (x *exchange) hang() error {
	<-x.ctx.Done()
	return context.Cause(x.ctx)
}

type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(data []byte) (int, error) {
	n, err := w.ResponseWriter.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}

// A forgivingWriter drops what it cannot write.
type forgivingWriter struct{ io.Writer }

func (w forgivingWriter) Write(data []byte) (int, error) {
	_, _ = w.Writer.Write(data)
	return len(data), nil
}
