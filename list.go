package thole

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
)

const (
	defaultPageSize = 500
	// listRestarts is how often a list starts over in pages before it asks for everything at once.
	listRestarts = 2
)

// List is the objects that matched at one moment.
type List[T any] struct {
	Items []*T
	// ResourceVersion is that moment. It is empty if the list was put together
	// from several namespaces of an allow-list.
	ResourceVersion string
	// Skipped names the allowed namespaces that the server would not let us read.
	Skipped []string
}

// List returns all matching objects as of one moment, fetched in pages. If the
// server forgets that moment midway, it starts over.
func (r Resource[T]) List(ctx context.Context, options ...Option) (*List[T], error) {
	list := &List[T]{}
	scopes := 0
	skipped, err := r.eachScope(ctx, options, func(p *pager[T]) (bool, error) {
		start := len(list.Items)
		for more := true; more; {
			items, err := p.next(ctx)
			if err != nil {
				list.Items = list.Items[:start]
				if !p.expired(err) {
					return false, err
				}
				p.restart()
				continue
			}
			for _, item := range items {
				object, err := p.decode(item)
				if err != nil {
					return false, err
				}
				list.Items = append(list.Items, object)
			}
			more = p.token != ""
		}
		list.ResourceVersion = p.version
		scopes++
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	if list.Skipped = skipped; scopes+len(skipped) > 1 {
		list.ResourceVersion = ""
	}
	return list, nil
}

// All yields the matching objects, fetching a page at a time. Every object that
// exists throughout is yielded exactly once, however slowly the loop runs; after
// a long pause the rest may be newer than the beginning. An object that does
// not fit T is yielded as an error, and the loop may go on; other errors end it.
func (r Resource[T]) All(ctx context.Context, options ...Option) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		_, err := r.eachScope(ctx, options, func(p *pager[T]) (bool, error) {
			seen := map[string]bool{}
			for more := true; more; {
				items, err := p.next(ctx)
				if p.expired(err) {
					p.resume(err)
					continue
				} else if err != nil {
					return false, err
				}
				more = p.token != ""
				for _, item := range items {
					object, err := p.decode(item)
					if more || len(seen) > 0 {
						key := p.key(object, item)
						if seen[key] {
							continue
						}
						seen[key] = true
					}
					if !yield(object, err) {
						return false, nil
					}
				}
			}
			return true, nil
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// eachScope calls read for the handle's namespace, or for each allowed one.
func (r Resource[T]) eachScope(ctx context.Context, options []Option, read func(*pager[T]) (goOn bool, err error)) (skipped []string, err error) {
	req, o, err := r.request(ctx, conn.List, "", options, conn.Selectors|conn.Paging)
	if err == nil && req.Subresource != "" {
		err = req.Failed(errors.New("a subresource cannot be listed"))
	}
	if err != nil || o.MatchesNothing() {
		return nil, err
	}
	h := r.handle()
	for _, req.Namespace = range h.Namespaces(req.Kind) {
		p := &pager[T]{conn: h.Conn(), request: req, size: cmp.Or(o.PageSize, defaultPageSize)}
		fanned := h.IsAllNamespaces() && req.Namespace != ""
		goOn, err := read(p)
		switch {
		case err != nil && fanned && p.count == 0 && h.Conn().Skip(req.Kind, req.Namespace, err):
			skipped = append(skipped, req.Namespace)
		case !goOn:
			return skipped, err
		case fanned && p.count == 0:
			h.Conn().NoticeEmpty(ctx, req.Namespace)
		}
	}
	return skipped, nil
}

// pager walks the pages of one list.
type pager[T any] struct {
	conn    *conn.Conn
	request conn.Request
	size    int64 // 0 for everything at once

	token, version string
	proto          bool
	count          int
	restarts       int
}

func (p *pager[T]) next(ctx context.Context) ([][]byte, error) {
	req := p.request
	req.Query = maps.Clone(req.Query)
	if p.size > 0 {
		req.Query.Set("limit", strconv.FormatInt(p.size, 10))
	}
	if p.token != "" {
		req.Query.Set("continue", p.token)
	}
	reply, err := p.conn.Do(ctx, req)
	if err != nil {
		return nil, err
	}
	meta, items, err := codec.SplitList(reply.ContentType, reply.Body)
	if err != nil {
		return nil, req.Failed(err)
	}
	p.token, p.version, p.proto = meta.Continue, meta.ResourceVersion, codec.IsProto(reply.ContentType)
	p.count += len(items)
	return items, nil
}

func (p *pager[T]) expired(err error) bool {
	return p.token != "" && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err))
}

func (p *pager[T]) restart() {
	p.token = ""
	if p.restarts++; p.restarts > listRestarts {
		p.size = 0
	}
}

// resume goes on from the same key at a newer version, if the server offers that.
func (p *pager[T]) resume(expiry error) {
	status, ok := errors.AsType[*apierrors.StatusError](expiry)
	if !ok || status.ErrStatus.Continue == "" || status.ErrStatus.Continue == p.token {
		p.restart()
		return
	}
	p.token = status.ErrStatus.Continue
}

func (p *pager[T]) decode(item []byte) (*T, error) {
	object, err := codec.DecodeItem[T](p.proto, item, p.request.Kind.GroupVersionKind())
	if err != nil {
		return nil, p.request.Failed(fmt.Errorf("item %s: %w", p.key(nil, item), err))
	}
	return object, nil
}

func (p *pager[T]) key(object *T, item []byte) string {
	if meta, ok := any(object).(metav1.Object); ok && object != nil {
		return meta.GetNamespace() + "/" + meta.GetName()
	}
	meta, err := codec.DecodeItem[metav1.PartialObjectMetadata](p.proto, item, p.request.Kind.GroupVersionKind())
	if err != nil {
		return fmt.Sprintf("%p", item)
	}
	return meta.Namespace + "/" + meta.Name
}
