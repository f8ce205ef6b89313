package thole

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/pager"
)

const defaultPageSize = 500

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
	skipped, err := r.eachScope(ctx, options, func(do pager.Do, req conn.Request, size int64) (int, error) {
		items, version, err := pager.List[T](ctx, do, req, size)
		if err == nil {
			list.Items, list.ResourceVersion = append(list.Items, items...), version
			scopes++
		}
		return len(items), err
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
		_, err := r.eachScope(ctx, options, func(do pager.Do, req conn.Request, size int64) (count int, err error) {
			err = pager.All(ctx, do, req, size, func(object *T, err error) bool {
				count++
				return yield(object, err)
			})
			return count, err
		})
		if err != nil && !errors.Is(err, pager.ErrStopped) {
			yield(nil, err)
		}
	}
}

// eachScope calls read for the handle's namespace, or for each allowed one.
func (r Resource[T]) eachScope(ctx context.Context, options []Option, read func(do pager.Do, req conn.Request, size int64) (count int, err error)) (skipped []string, err error) {
	req, o, err := r.request(ctx, conn.List, "", options, conn.Selectors|conn.Paging)
	if err == nil && req.Subresource != "" {
		err = req.Failed(errors.New("a subresource cannot be listed"))
	}
	if err != nil || o.MatchesNothing() {
		return nil, err
	}
	h := r.handle()
	return h.EachNamespace(ctx, req.Kind, func(namespace string) (int, error) {
		req.Namespace = namespace
		return read(h.Conn().Do, req, cmp.Or(o.PageSize, defaultPageSize))
	})
}
