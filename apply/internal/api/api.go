// Package api sends the requests of one run, within its bound on concurrency.
package api

import (
	"context"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/pager"
)

// Client sends a run's requests.
type Client struct {
	Conn *conn.Conn
	// Concurrency is the most requests in flight.
	Concurrency int
	// BeforeWrite, if set, can delay or refuse each write that is not a dry run.
	BeforeWrite func(context.Context) error

	// Shared, if set, also bounds the requests of other runs.
	Shared *Limiter
	// Names, if set, is shared with those runs too.
	Names *Names

	limiter *Limiter
}

// New returns a client that has at most that many requests in flight.
func New(c *conn.Conn, concurrency int) *Client {
	return &Client{Conn: c, Concurrency: concurrency, limiter: NewLimiter(concurrency)}
}

func (c *Client) do(ctx context.Context, req conn.Request) (*conn.Response, error) {
	// A run queues for the shared limiter with no more than its own share, and the queue is first come, first served.
	limiters, throttled := []*Limiter{c.limiter}, false
	if c.Shared != nil {
		limiters = append(limiters, c.Shared)
	}
	for _, l := range limiters {
		if err := l.acquire(ctx); err != nil {
			return nil, err
		}
		defer func() { l.release(throttled) }()
	}
	req.Throttled = func() {
		throttled = true
		for _, l := range limiters {
			l.throttled()
		}
	}
	if c.BeforeWrite != nil && req.Verb.Writes() && !req.DryRun() {
		if err := c.BeforeWrite(ctx); err != nil {
			return nil, err
		}
	}
	if c.Names != nil && req.Verb.Writes() && !req.DryRun() {
		defer c.Names.wrote(req)
	}
	return c.Conn.Do(ctx, req)
}

func decode(resp *conn.Response, err error) (*object.Stored, error) {
	if err != nil {
		return nil, err
	}
	stored := &object.Stored{}
	return stored, stored.UnmarshalJSON(resp.Body)
}

// Get returns the whole object, or nil if it does not exist.
func (c *Client) Get(ctx context.Context, at object.Address) (*object.Stored, error) {
	stored, err := decode(c.do(ctx, at.Request(conn.Get)))
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // Absence is an answer.
	}
	return stored, err
}

// GetMetadata is Get for the metadata alone.
func (c *Client) GetMetadata(ctx context.Context, at object.Address) (*object.Stored, error) {
	req := at.Request(conn.Get)
	req.Accept = codec.Accept[metav1.PartialObjectMetadata](false)
	resp, err := c.do(ctx, req)
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // Absence is an answer.
	}
	if err != nil {
		return nil, err
	}
	partial, err := codec.Decode[metav1.PartialObjectMetadata](resp.ContentType, resp.Body, at.Kind.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	return &object.Stored{Meta: &partial.ObjectMeta}, nil
}

// Listing asks for objects of one kind. An empty namespace means all.
type Listing struct {
	Kind           discovery.Kind
	Namespace      string
	Labels, Fields string
	// Whole makes [Client.Objects] read more than the metadata.
	Whole bool
	// Most stops the listing after one page of this size.
	Most int
}

const pageSize = 5000

// List returns the objects, and whether they are all. A kind that is no longer served has none.
func List[T any](ctx context.Context, c *Client, l Listing) (items []*T, complete bool, err error) {
	req := conn.Request{Kind: l.Kind, Namespace: l.Namespace, Query: url.Values{}}
	for name, selector := range map[string]string{"labelSelector": l.Labels, "fieldSelector": l.Fields} {
		if selector != "" {
			req.Query.Set(name, selector)
		}
	}
	var meta metav1.ListMeta
	if l.Most > 0 {
		items, meta, err = pager.First[T](ctx, c.do, req, int64(l.Most))
	} else {
		items, _, err = pager.List[T](ctx, c.do, req, pageSize)
	}
	if apierrors.IsNotFound(err) {
		return nil, true, nil
	}
	return items, err == nil && meta.Continue == "", err
}

// Objects is [List] for objects of any kind.
func (c *Client) Objects(ctx context.Context, l Listing) ([]*object.Stored, bool, error) {
	if l.Whole {
		return List[object.Stored](ctx, c, l)
	}
	items, complete, err := List[metav1.PartialObjectMetadata](ctx, c, l)
	stored := make([]*object.Stored, len(items))
	for i, item := range items {
		stored[i] = &object.Stored{Meta: &item.ObjectMeta}
	}
	return stored, complete, err
}
