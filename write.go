package thole

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

const writing = conn.DryRuns | conn.Managing

// Create stores a new object. Of your own struct it sends what encoding/json makes of it, so
// a zero field is sent unless its tag has omitempty or omitzero.
func (r Resource[T]) Create(ctx context.Context, object *T, options ...Option) (*T, error) {
	req, _, err := r.request(ctx, conn.Create, "", options, writing)
	if err != nil {
		return nil, err
	}
	return r.sendObject(ctx, req, object)
}

func (r Resource[T]) sendObject(ctx context.Context, req conn.Request, object *T) (*T, error) {
	if err := encode(&req, object); err != nil {
		return nil, err
	}
	return r.send(ctx, req)
}

// Apply is a server-side apply with strict field validation: it creates the
// object or sets the fields given, and removes those that the same manager gave
// last time and now leaves out.
//
// The object is a *T, one of client-go's apply configurations, or anything else
// of the right shape. Of a plain struct, zero values are left out and non-nil
// pointers kept, so that new(int32) gives "replicas: 0". A list item is sent whole,
// with the zero fields whose tags have neither omitempty nor omitzero.
func (r Resource[T]) Apply(ctx context.Context, object any, options ...Option) (*T, error) {
	req, _, err := r.request(ctx, conn.Apply, "", options, writing|conn.Forcing)
	if err != nil {
		return nil, err
	}
	fields, err := fieldsOf[T](&req, object, codec.ToApply)
	if err != nil {
		return nil, err
	}
	fields.SetManagedFields(nil) // The server refuses an apply that has them.
	if err := setBody(&req, fields.Object); err != nil {
		return nil, err
	}
	req.Query.Set("fieldValidation", metav1.FieldValidationStrict)
	return r.send(ctx, req)
}

// Patch sends a types.JSONPatchType, MergePatchType or StrategicMergePatchType
// patch. Only built-in kinds take the last.
func (r Resource[T]) Patch(ctx context.Context, name string, format types.PatchType, patch []byte, options ...Option) (*T, error) {
	verb, allowed := conn.Patch, writing
	if format == types.ApplyPatchType {
		verb, allowed = conn.Apply, writing|conn.Forcing
	}
	req, _, err := r.request(ctx, verb, name, options, allowed)
	if err != nil {
		return nil, err
	}
	req.ContentType, req.Body = string(format), patch
	return r.send(ctx, req)
}

// Upsert creates the object, or merges what is not zero in it into the one that
// is there, removing nothing. Built-in kinds merge lists by their keys, as
// kubectl patch does; custom kinds replace them. Callers that race all succeed.
// List items are sent whole, as by Apply. To remove fields too, use [Resource.CreateOrUpdate].
func (r Resource[T]) Upsert(ctx context.Context, object *T, options ...Option) (*T, error) {
	patch, _, err := r.request(ctx, conn.Patch, "", options, writing)
	if err != nil {
		return nil, err
	}
	fields, err := fieldsOf[T](&patch, object, codec.ToApply)
	if err != nil {
		return nil, err
	}
	metadata, _ := fields.Object["metadata"].(map[string]any)
	maps.DeleteFunc(metadata, serverset.Field)
	if err := setBody(&patch, fields.Object); err != nil {
		return nil, err
	}
	create := patch
	create.Verb = conn.Create
	patch.ContentType, patch.Repeatable = string(types.MergePatchType), true
	if codec.BuiltIn(patch.Kind.GroupVersionKind()) {
		patch.ContentType = string(types.StrategicMergePatchType)
	}
	return retryRaces(ctx, func() (*T, bool, error) {
		stored, err := r.send(ctx, patch)
		if apierrors.IsNotFound(err) && patch.Subresource == "" {
			stored, err = r.send(ctx, create)
		}
		return stored, apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err), err
	})
}

// encode makes a whole object the request's body, and its name and namespace the request's target.
func encode[T any](req *conn.Request, object *T) error {
	if object == nil {
		return req.Failed(errors.New("the object is nil"))
	}
	meta, hasMeta := any(object).(metav1.Object)
	if !hasMeta || !codec.Protobuf[T]() || !codec.BuiltIn(req.Kind.GroupVersionKind()) {
		fields, err := fieldsOf[T](req, object, codec.ToMap)
		if err != nil {
			return err
		}
		if req.Name != "" {
			fields.SetName(req.Name) // The struct may have no place for it.
		}
		return setBody(req, fields.Object)
	}
	if err := setTarget(req, meta); err != nil {
		return err
	}
	var err error
	req.ContentType = codec.Proto
	if req.Body, err = codec.EncodeProto(object); err != nil {
		return req.Failed(err)
	}
	return nil
}

// fieldsOf converts an object, gives it its apiVersion and kind, and makes it the request's target.
func fieldsOf[T any](req *conn.Request, object any, convert func(any) (map[string]any, error)) (*unstructured.Unstructured, error) {
	content, err := convert(object)
	if err != nil {
		return nil, req.Failed(err)
	}
	fields := &unstructured.Unstructured{Object: content}
	if err := setTarget(req, fields); err != nil {
		return nil, err
	}
	want := contentKind[T](*req)
	if kind := fields.GetKind(); kind == "" || kind == "PartialObjectMetadata" {
		fields.SetGroupVersionKind(want)
	} else if req.Subresource == "" && !strings.EqualFold(kind, want.Kind) {
		return nil, req.Failed(fmt.Errorf("the object is a %s", kind))
	} else if fields.GetAPIVersion() == "" {
		fields.SetAPIVersion(want.GroupVersion().String())
	}
	return fields, nil
}

// setTarget fills in the request's name and namespace from the object, and refuses an object that names others.
func setTarget(req *conn.Request, object metav1.Object) error {
	name, namespace := object.GetName(), object.GetNamespace()
	if req.Name == "" {
		req.Name = name
	}
	switch {
	case name != "" && name != req.Name:
		return req.Failed(fmt.Errorf("the object's name cannot change to %q", name))
	case req.Namespace == "":
		req.Namespace = namespace
	case req.Kind.Namespaced && namespace != "" && namespace != req.Namespace:
		return req.Failed(fmt.Errorf("the object names namespace %q; use In(%[1]q) or AllNamespaces()", namespace))
	}
	return nil
}

func setBody(req *conn.Request, body any) (err error) {
	if req.Body, err = json.Marshal(body); err != nil {
		return req.Failed(err)
	}
	return nil
}
