// Package pager reads lists a page at a time. The server keeps the snapshot
// behind a list for a few minutes only, so a slow list must expect its continue
// token to expire. A page size of 0 asks for everything at once.
package pager

import (
	"cmp"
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
	"github.com/thole-dev/thole/internal/wire/scan"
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
	for token, restarts := "", 0; ; {
		next, err := fetch(pageOf(req, size, token), token == "")
		if token != "" && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)) {
			if expiry, ok := errors.AsType[*apierrors.StatusError](err); ok && resume && expiry.ErrStatus.Continue != token {
				next = expiry.ErrStatus.Continue
			}
			switch {
			case next != "":
			case restarts == maxRestarts:
				size = 0
			case resume:
				restarts++ // The reader sets the pace, so larger pages would not help.
			default:
				restarts, size = restarts+1, 4*min(size, 1<<31)
			}
		} else if err != nil || next == "" {
			return err
		}
		token = next
	}
}

// pageOf returns the request for one page. Without a verb, it is a list.
func pageOf(req conn.Request, size int64, token string) conn.Request {
	query := url.Values{}
	maps.Copy(query, req.Query)
	if size > 0 {
		query.Set("limit", strconv.FormatInt(size, 10))
	}
	if token != "" {
		query.Set("continue", token)
	}
	req.Verb, req.Query = cmp.Or(req.Verb, conn.List), query
	return req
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
		page, meta, err := readObjects[T](ctx, do, req)
		items, version = append(items, page...), meta.ResourceVersion
		return meta.Continue, err
	})
	return items, version, err
}

// First returns the first page only. The metadata tells whether there is more.
func First[T any](ctx context.Context, do Do, req conn.Request, size int64) (items []*T, meta metav1.ListMeta, err error) {
	return readObjects[T](ctx, do, pageOf(req, size, ""))
}

// ErrStopped is what [All] returns when yield asks it to stop.
var ErrStopped = errors.New("stopped")

// All yields each object that exists throughout exactly once, however slow yield is. Later objects
// may come from a newer snapshot than earlier ones. An object that does not fit T is yielded as an error.
func All[T any](ctx context.Context, do Do, req conn.Request, size int64, yield func(*T, error) bool) error {
	seen := map[string]bool{} // on earlier pages
	return walk(req, size, true, func(req conn.Request, _ bool) (string, error) {
		page, err := read[T](ctx, do, req)
		for _, item := range page.Items {
			if !seen[item.Key()] && !yield(decode[T](req, item)) {
				return "", ErrStopped
			}
			if page.Continue != "" {
				seen[item.Key()] = true
			}
		}
		return page.Continue, err
	})
}

func read[T any](ctx context.Context, do Do, req conn.Request) (scan.List, error) {
	req.Accept = cmp.Or(req.Accept, codec.Accept[T](true))
	reply, err := do(ctx, req)
	if err != nil {
		return scan.List{}, err
	}
	page, err := scan.ParseList(reply.Body)
	if err != nil {
		return scan.List{}, req.Failed(err)
	}
	return page, nil
}

func readObjects[T any](ctx context.Context, do Do, req conn.Request) ([]*T, metav1.ListMeta, error) {
	page, err := read[T](ctx, do, req)
	objects := make([]*T, len(page.Items))
	for i, item := range page.Items {
		if objects[i], err = decode[T](req, item); err != nil {
			return objects[:i], page.ListMeta, err
		}
	}
	return objects, page.ListMeta, err
}

func decode[T any](req conn.Request, item scan.Object) (*T, error) {
	object, err := codec.DecodeItem[T](item.Protobuf, item.Data, req.Kind.GroupVersionKind())
	if err != nil {
		return nil, req.Failed(fmt.Errorf("item %s: %w", item.Key(), err))
	}
	return object, nil
}
