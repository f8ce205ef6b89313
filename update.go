package thole

import (
	"context"
	"fmt"
	"reflect"
	"slices"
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
// Of your own struct it sends what encoding/json makes of it. Fields that the
// struct does not name are kept, also within list items, which are recognised
// by their content, their key or their place.
func (r Resource[T]) Update(ctx context.Context, object *T, options ...Option) (*T, error) {
	req, _, err := r.request(ctx, conn.Update, "", options, writing)
	if err != nil {
		return nil, err
	}
	if namesAllFields[T]() {
		return r.sendObject(ctx, req, object)
	}
	given, err := fieldsOf[T](&req, object, codec.ToMap)
	if err != nil {
		return nil, err
	}
	return retryRaces(ctx, func() (*T, bool, error) {
		current, err := r.readForUpdate(ctx, req)
		if err != nil {
			return nil, false, err
		}
		if _, err := current.prepare(&req, object); err != nil {
			return nil, false, err
		}
		stored, err := r.send(ctx, req)
		return stored, apierrors.IsConflict(err) && given.GetResourceVersion() == "", err
	})
}

// Modify reads an object, lets edit change it, and writes it back as Update does. If
// another writer came between, it starts over, up to 16 times in all; so edit may run
// more than once. An error from edit is returned as it is. If edit changes nothing, and
// the server has all the fields that Update would send, nothing is written.
func (r Resource[T]) Modify(ctx context.Context, name string, edit func(*T) error, options ...Option) (*T, error) {
	stored, _, err := r.modify(ctx, name, edit, options, false)
	return stored, err
}

// Outcome is what [Resource.CreateOrUpdate] did. It is empty after an error.
type Outcome string

// The outcomes.
const (
	Created   Outcome = "created"
	Updated   Outcome = "updated"
	Unchanged Outcome = "unchanged" // No write was needed.
)

// CreateOrUpdate is [Resource.Modify] for an object that may not exist. In that case edit
// gets one with only its kind, name and namespace, and the result is created. What edit
// removes is removed. Callers that race all succeed.
func (r Resource[T]) CreateOrUpdate(ctx context.Context, name string, edit func(*T) error, options ...Option) (*T, Outcome, error) {
	return r.modify(ctx, name, edit, options, r.handle().Subresource() == "")
}

func (r Resource[T]) modify(ctx context.Context, name string, edit func(*T) error, options []Option, mayCreate bool) (*T, Outcome, error) {
	update, _, err := r.request(ctx, conn.Update, name, options, writing)
	if err != nil {
		return nil, "", err
	}
	var outcome Outcome
	stored, err := retryRaces(ctx, func() (*T, bool, error) {
		req := update
		current, err := r.readForUpdate(ctx, req)
		if mayCreate && apierrors.IsNotFound(err) {
			outcome = Created
			return r.createEdited(ctx, req, edit)
		}
		if err != nil {
			return nil, false, err
		}
		if err := edit(current.object); err != nil {
			return nil, false, err
		}
		if changed, err := current.prepare(&req, current.object); err != nil || !changed {
			outcome = Unchanged
			return current.object, false, err
		}
		outcome = Updated
		stored, err := r.send(ctx, req)
		return stored, apierrors.IsConflict(err) || mayCreate && apierrors.IsNotFound(err), err
	})
	if err != nil {
		return nil, "", err
	}
	return stored, outcome, nil
}

func namesAllFields[T any]() bool {
	switch any((*T)(nil)).(type) {
	case *unstructured.Unstructured, *map[string]any:
		return true
	}
	return codec.Protobuf[T]()
}

// createEdited creates what edit makes of an object that has only the kind, name and namespace of req.
func (r Resource[T]) createEdited(ctx context.Context, req conn.Request, edit func(*T) error) (stored *T, lost bool, err error) {
	req.Verb = conn.Create
	var blank unstructured.Unstructured
	blank.SetGroupVersionKind(req.Kind.GroupVersionKind())
	blank.SetName(req.Name)
	if req.Kind.Namespaced {
		blank.SetNamespace(req.Namespace)
	}
	if err := setBody(&req, blank.Object); err != nil {
		return nil, false, err
	}
	object, err := codec.DecodeItem[T](false, req.Body, blank.GroupVersionKind())
	if err != nil {
		return nil, false, req.Failed(err)
	}
	if err := edit(object); err != nil {
		return nil, false, err
	}
	stored, err = r.sendObject(ctx, req, object)
	return stored, apierrors.IsAlreadyExists(err), err
}

// original is an object as it was read for an update.
type original[T any] struct {
	object *T             // may be edited
	before map[string]any // object before any edit
	whole  map[string]any // with the fields that T does not name; nil if T names them all
}

func (r Resource[T]) readForUpdate(ctx context.Context, update conn.Request) (o original[T], err error) {
	req := update
	req.Verb, req.Query, req.Body, req.ContentType = conn.Get, nil, nil, ""
	if !namesAllFields[T]() {
		req.Accept = codec.JSON
	}
	// The object and its status read the same. Controllers may get the one, and often only write the other.
	if req.Subresource == "status" {
		req.Subresource = ""
	}
	reply, err := r.handle().Conn().Do(ctx, req)
	if apierrors.IsForbidden(err) && req.Subresource != update.Subresource {
		req.Subresource = update.Subresource
		if second, refusal := r.handle().Conn().Do(ctx, req); !apierrors.IsForbidden(refusal) {
			reply, err = second, refusal
		}
	}
	if err != nil {
		return o, err
	}
	if o.object, err = decodeReply[T](req, reply); err != nil {
		return o, err
	}
	if o.before, err = codec.ToMap(o.object); err != nil {
		return o, req.Failed(err)
	}
	if !namesAllFields[T]() {
		whole, err := decodeReply[unstructured.Unstructured](req, reply)
		if err != nil {
			return o, err
		}
		o.whole = whole.Object
	}
	return o, nil
}

// prepare makes req the update that replaces the original by object. It reports whether that can change anything.
func (o original[T]) prepare(req *conn.Request, object *T) (changed bool, err error) {
	after, err := codec.ToMap(object)
	if err != nil {
		return false, req.Failed(err)
	}
	changed = !reflect.DeepEqual(o.before, after)
	if o.whole == nil {
		return changed, encode(req, object)
	}
	whole := unstructured.Unstructured{Object: o.whole}
	merged := &unstructured.Unstructured{Object: codec.Overlay(reflect.TypeFor[T](), o.whole, o.before, after)}
	merged.SetGroupVersionKind(whole.GroupVersionKind())
	if merged.GetResourceVersion() == "" {
		merged.SetResourceVersion(whole.GetResourceVersion()) // The unseen fields are from that version.
	}
	if err := setTarget(req, merged); err != nil {
		return false, err
	}
	return changed || addsZeros(*req, whole, merged.Object), setBody(req, merged.Object)
}

// addsZeros reports whether an update would store a field that the server lacks. A struct
// reads such a field as zero, so an edit that sets it to zero leaves no trace.
func addsZeros(req conn.Request, stored unstructured.Unstructured, update map[string]any) bool {
	gvk := stored.GroupVersionKind()
	before, after := codec.AsStored(gvk, stored.Object), codec.AsStored(gvk, update)
	hasStatus := slices.Contains(req.Kind.Subresources, "status")
	for key, value := range after {
		written := !hasStatus || (key == "status") == (req.Subresource == "status")
		if written && key != "metadata" && codec.Adds(before[key], value) {
			return true
		}
	}
	return false
}

// retryRaces repeats a write for as long as it loses races.
func retryRaces[T any](ctx context.Context, write func() (stored *T, lost bool, err error)) (*T, error) {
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
