// Package pager reads lists a page at a time. The server keeps the snapshot
// behind a list for a few minutes only, so a slow list must expect its continue
// token to expire. A page size of 0 asks for everything at once.
package pager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// maxRestarts is how often a list starts over in pages before it asks for everything at once.
const maxRestarts = 2

// Fetch sends the request for one page, and returns the page's continue token, or "" to stop.
// If first is set, the list starts here, and any pages before this one belong to an expired snapshot.
type Fetch func(req conn.Request, first bool) (next string, err error)

// Each calls fetch for every page of one snapshot. If that expires, it starts over with larger pages.
func Each(req conn.Request, size int64, fetch Fetch) error { return walk(req, size, false, fetch) }

// walk is Each. With resume, it goes on from the same key in a newer snapshot, if the server offers that.
func walk(req conn.Request, size int64, resume bool, fetch Fetch) error {
	query := req.Query
	for token, restarts := "", 0; ; {
		req.Query = url.Values{}
		maps.Copy(req.Query, query)
		if size > 0 && restarts <= maxRestarts {
			req.Query.Set("limit", strconv.FormatInt(min(size, 1<<31)<<(2*restarts), 10))
		}
		if token != "" {
			req.Query.Set("continue", token)
		}
		next, err := fetch(req, token == "")
		if token != "" && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) {
			if expiry, ok := errors.AsType[*apierrors.StatusError](err); ok && resume && expiry.ErrStatus.Continue != token {
				next = expiry.ErrStatus.Continue
			}
			if next == "" {
				restarts++
			}
		} else if err != nil || next == "" {
			return err
		}
		token = next
	}
}

// Do sends a request: it is [conn.Conn.Do], or a function around it.
type Do func(context.Context, conn.Request) (*conn.Response, error)

// List returns the objects of one snapshot, and its resource version. With an error, it returns those read so far.
// For metadata only, T is [metav1.PartialObjectMetadata].
func List[T any](ctx context.Context, do Do, req conn.Request, size int64) (items []*T, version string, err error) {
	err = Each(req, size, func(req conn.Request, first bool) (string, error) {
		if first {
			items = nil
		}
		meta, err := read(ctx, do, req, collect(&items))
		version = meta.ResourceVersion
		return meta.Continue, err
	})
	return items, version, err
}

// First returns the first page only. The metadata tells whether there is more.
func First[T any](ctx context.Context, do Do, req conn.Request, size int64) (items []*T, meta metav1.ListMeta, err error) {
	err = Each(req, size, func(req conn.Request, _ bool) (_ string, err error) {
		meta, err = read(ctx, do, req, collect(&items))
		return "", err
	})
	return items, meta, err
}

// ErrStopped is what [All] returns when yield asks it to stop.
var ErrStopped = errors.New("stopped")

// All yields each object that exists throughout exactly once, however slow yield is. Later objects
// may come from a newer snapshot than earlier ones. An object that does not fit T is yielded as an error.
func All[T any](ctx context.Context, do Do, req conn.Request, size int64, yield func(*T, error) bool) error {
	seen := map[string]bool{}
	return walk(req, size, true, func(req conn.Request, _ bool) (string, error) {
		meta, err := read(ctx, do, req, func(it item[T]) error {
			if !it.lastPage || len(seen) > 0 { // A list of one page needs no memory.
				key := it.key()
				if seen[key] {
					return nil
				}
				seen[key] = true
			}
			if !yield(it.object, it.err) {
				return ErrStopped
			}
			return nil
		})
		return meta.Continue, err
	})
}

// item is one object of a page, or the reason why it could not be decoded.
type item[T any] struct {
	object             *T
	err                error
	data               []byte
	protobuf, lastPage bool
}

func (it item[T]) key() string {
	if meta, ok := any(it.object).(metav1.Object); ok && it.object != nil {
		return meta.GetNamespace() + "/" + meta.GetName()
	}
	meta, err := codec.DecodeItem[metav1.PartialObjectMetadata](it.protobuf, it.data, metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	if err != nil {
		return fmt.Sprintf("%p", it.data)
	}
	return meta.Namespace + "/" + meta.Name
}

func collect[T any](items *[]*T) func(item[T]) error {
	return func(it item[T]) error {
		if it.err == nil {
			*items = append(*items, it.object)
		}
		return it.err
	}
}

func read[T any](ctx context.Context, do Do, req conn.Request, each func(item[T]) error) (metav1.ListMeta, error) {
	if req.Verb = conn.List; req.Accept == "" {
		req.Accept = codec.Accept[T](true)
	}
	reply, err := do(ctx, req)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	meta, encoded, err := codec.SplitList(reply.ContentType, reply.Body)
	if err != nil {
		return meta, req.Failed(err)
	}
	for _, data := range encoded {
		it := item[T]{data: data, protobuf: codec.IsProto(reply.ContentType), lastPage: meta.Continue == ""}
		if it.object, err = codec.DecodeItem[T](it.protobuf, data, req.Kind.GroupVersionKind()); err != nil {
			it.object = nil
			it.err = req.Failed(fmt.Errorf("item %s: %w", it.key(), err))
		}
		if err := each(it); err != nil {
			return meta, err
		}
	}
	return meta, nil
}
