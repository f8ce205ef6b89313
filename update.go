package thole

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// raceTries bounds a write that keeps losing to other writers.
const raceTries = 16

// Update replaces an object. If it has a resource version and the stored one
// has moved on, the error is a conflict; [Resource.Modify] retries that.
//
// Fields that your own struct does not name are kept, also within list items,
// which are recognised by their content, their key or their place.
func (r Resource[T]) Update(ctx context.Context, object *T, options ...Option) (*T, error) {
	req, _, err := r.request(ctx, conn.Update, "", options, writing)
	if err != nil {
		return nil, err
	}
	if holdsEverything[T]() {
		if err := encode(&req, object); err != nil {
			return nil, err
		}
		return r.send(ctx, req)
	}
	stated, err := statedFields[T](&req, object)
	if err != nil {
		return nil, err
	}
	return untilSettled(ctx, func() (*T, bool, error) {
		stored, lost, err := r.editPart(ctx, req, func(current *T) error {
			*current = *object
			return nil
		})
		return stored, lost && stated.GetResourceVersion() == "", err
	})
}

// Modify reads an object, lets edit change it, and writes it back. If another
// writer came between, it starts over, up to 16 times in all; so edit may run
// more than once. An error from edit is returned as it is. If edit changes
// nothing, nothing is written.
func (r Resource[T]) Modify(ctx context.Context, name string, edit func(*T) error, options ...Option) (*T, error) {
	req, _, err := r.request(ctx, conn.Update, name, options, writing)
	if err != nil {
		return nil, err
	}
	return untilSettled(ctx, func() (*T, bool, error) {
		if holdsEverything[T]() {
			return r.editWhole(ctx, req, edit)
		}
		return r.editPart(ctx, req, edit)
	})
}

func holdsEverything[T any]() bool {
	switch any((*T)(nil)).(type) {
	case *unstructured.Unstructured, *map[string]any:
		return true
	}
	return codec.Protobuf[T]()
}

func readFor(update conn.Request) conn.Request {
	update.Verb, update.Query = conn.Get, nil
	return update
}

// editWhole and editPart are one round of reading, editing and writing. They
// report whether the write lost a race.
func (r Resource[T]) editWhole(ctx context.Context, req conn.Request, edit func(*T) error) (*T, bool, error) {
	object, err := r.send(ctx, readFor(req))
	if err != nil {
		return nil, false, err
	}
	before := req
	if err := encode(&before, object); err != nil {
		return nil, false, err
	}
	if err := edit(object); err != nil {
		return nil, false, err
	}
	if err := encode(&req, object); err != nil {
		return nil, false, err
	}
	if bytes.Equal(before.Body, req.Body) {
		return object, false, nil
	}
	stored, err := r.send(ctx, req)
	return stored, apierrors.IsConflict(err), err
}

func (r Resource[T]) editPart(ctx context.Context, req conn.Request, edit func(*T) error) (*T, bool, error) {
	read := readFor(req)
	read.Accept = codec.JSON
	reply, err := r.handle().Conn().Do(ctx, read)
	if err != nil {
		return nil, false, err
	}
	whole, errWhole := decodeReply[unstructured.Unstructured](read, reply)
	object, errPart := decodeReply[T](read, reply)
	if err := errors.Join(errWhole, errPart); err != nil {
		return nil, false, err
	}
	before, errBefore := codec.ToMap(object)
	if err := edit(object); err != nil {
		return nil, false, err
	}
	after, errAfter := codec.ToMap(object)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return nil, false, req.Failed(err)
	}
	if reflect.DeepEqual(before, after) {
		return object, false, nil
	}
	merged := &unstructured.Unstructured{Object: codec.Overlay(whole.Object, before, after)}
	merged.SetGroupVersionKind(whole.GroupVersionKind())
	if merged.GetResourceVersion() == "" {
		merged.SetResourceVersion(whole.GetResourceVersion()) // The unseen fields are from that version.
	}
	if err := aim(&req, merged); err != nil {
		return nil, false, err
	}
	if err := setBody(&req, merged.Object); err != nil {
		return nil, false, err
	}
	stored, err := r.send(ctx, req)
	return stored, apierrors.IsConflict(err), err
}

// untilSettled repeats a write for as long as it loses races.
func untilSettled[T any](ctx context.Context, write func() (stored *T, lost bool, err error)) (*T, error) {
	for tries := 1; ; tries++ {
		stored, lost, err := write()
		if !lost {
			return stored, err
		}
		if tries == raceTries {
			return nil, fmt.Errorf("%w (gave up after %d tries)", err, tries)
		}
		pause := backoff.Policy{First: 4 * time.Millisecond, Max: 400 * time.Millisecond}.Pause(tries, nil)
		if stop := conn.Sleep(ctx, pause); stop != nil {
			return nil, fmt.Errorf("%w after: %w", stop, err)
		}
	}
}
