package thole

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// GetReference returns the object that a reference points to; without a
// namespace, in the client's. If the reference has a UID and the name now
// belongs to another object, the error is not-found. The apiVersion may be
// empty, hold only a group, or name a version that is no longer served. For your
// own struct the version is chosen as by [ForKind], with the reference's as the preferred one.
func GetReference[T any](ctx context.Context, c *Client, ref corev1.ObjectReference) (*T, error) {
	r := newResource[T](c, "", func(catalog *discovery.Catalog) (Kind, error) { return referencedKind(catalog, ref) })
	if ref.Namespace != "" {
		r = r.In(ref.Namespace)
	}
	req, _, err := r.request(ctx, conn.Get, ref.Name, nil, 0)
	if err != nil {
		return nil, err
	}
	reply, err := c.connection().Do(ctx, req)
	if err != nil {
		return nil, err
	}
	if ref.UID != "" {
		meta, err := decodeReply[metav1.PartialObjectMetadata](req, reply)
		if err != nil {
			return nil, err
		}
		if meta.UID != ref.UID {
			absent := apierrors.NewNotFound(req.Kind.GroupResource(), ref.Name)
			return nil, req.Failed(fmt.Errorf("%w with UID %s; the name now belongs to %s", absent, ref.UID, meta.UID))
		}
	}
	return decodeReply[T](req, reply)
}

// GetOwner is GetReference for an owner of an object in that namespace.
func GetOwner[T any](ctx context.Context, c *Client, namespace string, owner metav1.OwnerReference) (*T, error) {
	return GetReference[T](ctx, c, corev1.ObjectReference{
		APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: namespace, Name: owner.Name, UID: owner.UID,
	})
}

func referencedKind(catalog *discovery.Catalog, ref corev1.ObjectReference) (Kind, error) {
	group, version, _ := strings.Cut(ref.APIVersion, "/")
	switch ref.APIVersion {
	case "":
		return catalog.ByName(ref.Kind)
	case "v1":
		group, version = "", "v1"
	}
	kind, err := catalog.ByGVK(schema.GroupVersionKind{Group: group, Version: version, Kind: ref.Kind})
	if errors.Is(err, ErrUnknownKind) && version != "" {
		return catalog.ByGVK(schema.GroupVersionKind{Group: group, Kind: ref.Kind})
	}
	return kind, err
}

// ReferenceTo returns a reference to an object that a verb returned. Your own
// struct must name apiVersion and kind, as by embedding metav1.TypeMeta.
func ReferenceTo(object any) (corev1.ObjectReference, error) {
	content, err := codec.ToApply(object)
	if err != nil {
		return corev1.ObjectReference{}, err
	}
	u := unstructured.Unstructured{Object: content}
	if u.GetKind() == "" || u.GetName() == "" {
		return corev1.ObjectReference{}, fmt.Errorf("the %T given has no kind or no name", object)
	}
	return corev1.ObjectReference{
		APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID(),
	}, nil
}
