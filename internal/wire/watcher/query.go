package watcher

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"time"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/pager"
	"github.com/thole-dev/thole/internal/wire/scan"
)

// Query selects objects of one kind.
type Query struct {
	Conn *conn.Conn
	Kind discovery.Kind
	// Namespace is empty for the whole cluster.
	Namespace      string
	Labels, Fields string
	// Format may be codec.AsTable, which yields rows; see [ColumnSink].
	Format codec.Format
}

func (q Query) request(verb conn.Verb, values url.Values) conn.Request {
	if q.Labels != "" {
		values.Set("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		values.Set("fieldSelector", q.Fields)
	}
	return conn.Request{Verb: verb, Kind: q.Kind, Namespace: q.Namespace, Query: values, Accept: q.Format.Accept(verb == conn.List)}
}

const defaultPageSize = 1000

// List makes a consistent list and calls each for every page, whose data is valid during the call.
// It calls begin before it starts, and again if it starts over. The connection's observers are not told.
func (q Query) List(ctx context.Context, begin func(), each func(scan.List)) error {
	return q.pages(ctx, defaultPageSize, DefaultSilence, begin, func(page scan.List, _ []byte) (string, error) {
		each(page)
		return page.Continue, nil
	})
}

func (q Query) pages(ctx context.Context, size int, silence time.Duration, begin func(), each func(page scan.List, body []byte) (next string, err error)) error {
	var buffer bytes.Buffer
	return pager.Each(q.request(conn.List, url.Values{}), int64(size), func(req conn.Request, first bool) (string, error) {
		if first {
			begin()
		}
		body, err := q.open(ctx, req, silence)
		if err != nil {
			return "", err
		}
		defer body.close()
		buffer.Reset()
		if _, err := buffer.ReadFrom(body); err != nil {
			return "", err
		}
		page, err := scan.ParseList(buffer.Bytes())
		if err != nil {
			return "", err
		}
		return each(page, buffer.Bytes())
	})
}

var errSilent = errors.New("the server does not answer")

// body is a reply that fails when one read waits too long. Time that the
// reader spends between reads does not count.
type body struct {
	contentType string
	silence     time.Duration
	reader      io.ReadCloser
	timer       *time.Timer
	cause       func(error) error
	cancel      context.CancelCauseFunc
}

func (q Query) open(ctx context.Context, request conn.Request, silence time.Duration) (*body, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	b := &body{silence: silence, cancel: cancel}
	b.timer = time.AfterFunc(silence, func() { cancel(errSilent) })
	b.cause = func(err error) error {
		if err != nil && errors.Is(context.Cause(ctx), errSilent) {
			return errSilent
		}
		return err
	}
	response, err := q.Conn.Stream(ctx, request)
	b.timer.Stop()
	if err = b.cause(err); err != nil {
		cancel(nil)
		return nil, err
	}
	b.reader, b.contentType = response.Body, response.Header.Get("Content-Type")
	return b, nil
}

func (b *body) Read(p []byte) (int, error) {
	b.timer.Reset(b.silence)
	n, err := b.reader.Read(p)
	b.timer.Stop()
	return n, b.cause(err)
}

func (b *body) close() {
	_ = b.reader.Close()
	b.cancel(nil)
}
