package thole

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Resource is a handle on the objects of one kind, in one namespace or in all.
// It is a small value: making, copying and narrowing one sends no request.
//
// T is a built-in type, which travels as protobuf, or unstructured.Unstructured,
// or any struct with JSON tags, which may name as few fields as it likes. Verbs
// never change their arguments, and return the object as the server stored it.
type Resource[T any] conn.Handle

// For returns a handle on a built-in type, such as corev1.Pod, in the client's namespace.
func For[T any](c *Client) Resource[T] {
	gvk, ok := codec.KindOf(new(T))
	if !ok {
		return Resource[T](c.connection().Handle(func(*discovery.Catalog) (Kind, error) {
			return Kind{}, fmt.Errorf("%T is not a built-in type; name its kind with ForKind", *new(T))
		}))
	}
	return ForGVK[T](c, gvk)
}

// ForKind returns a handle on the kind of that name, spelt as for [Client.Resolve].
//
// Your own struct is written for one version, so name it: "widgets.v1.example.com".
// Otherwise the handle uses the served version that T's package is named after, or else the
// most preferred one whose schema has every field of T. If none has, the error is [ErrNoVersion].
func ForKind[T any](c *Client, name string) Resource[T] {
	var version string
	if full, _ := schema.ParseResourceArg(name); full != nil {
		version = full.Version // Or the first part of the group, which matches no version.
	}
	return newResource[T](c, version, func(catalog *discovery.Catalog) (Kind, error) { return catalog.ByName(name) })
}

// ForGVK returns a handle on that kind. An empty version is chosen as by [ForKind].
func ForGVK[T any](c *Client, gvk schema.GroupVersionKind) Resource[T] {
	return newResource[T](c, gvk.Version, func(catalog *discovery.Catalog) (Kind, error) { return catalog.ByGVK(gvk) })
}

// newResource takes the version that the caller has named for T, if any.
func newResource[T any](c *Client, version string, lookUp func(*discovery.Catalog) (Kind, error)) Resource[T] {
	own, builtIn := codec.KindOf(new(T))
	h := c.connection().Handle(func(catalog *discovery.Catalog) (Kind, error) {
		kind, err := lookUp(catalog)
		switch {
		case err != nil || !builtIn || kind.GroupVersionKind() == own:
			return kind, err
		case kind.GroupKind() == own.GroupKind():
			return catalog.ByGVK(own) // A built-in type can hold only its own version.
		default:
			return Kind{}, fmt.Errorf("the type %T cannot hold a %s", *new(T), kind)
		}
	})
	if t := reflect.TypeFor[T](); !builtIn && dependsOnVersion(t) {
		h = h.ChoosingVersion(func(ctx context.Context, kind Kind) (Kind, error) {
			if strings.EqualFold(version, kind.Version) {
				return kind, nil
			}
			return c.versionFor(ctx, t, kind)
		})
	}
	return Resource[T](h)
}

// Subresource returns a handle on a subresource of r's objects whose content
// is an S, such as "token" of a ServiceAccount. The verbs take the parent's
// name: Create and Update find it in the metadata of the S.
func Subresource[S, T any](r Resource[T], name string) Resource[S] {
	return Resource[S](r.handle().At(name))
}

func (r Resource[T]) handle() conn.Handle { return conn.Handle(r) }

// In returns the handle for another namespace. Cluster-scoped kinds ignore it.
func (r Resource[T]) In(namespace string) Resource[T] { return Resource[T](r.handle().In(namespace)) }

// AllNamespaces returns the handle for all namespaces, or all allowed ones.
// It can list, and can write objects that name their own namespace.
func (r Resource[T]) AllNamespaces() Resource[T] { return Resource[T](r.handle().AllNamespaces()) }

// Status returns the handle whose writes change the status and nothing else.
func (r Resource[T]) Status() Resource[T] { return Subresource[T](r, "status") }

// Metadata returns the handle for which the server sends only metadata.
func (r Resource[T]) Metadata() Resource[metav1.PartialObjectMetadata] {
	return Resource[metav1.PartialObjectMetadata](r.handle().ChoosingVersion(nil))
}

// Kind returns the kind that the handle's name resolves to.
func (r Resource[T]) Kind(ctx context.Context) (Kind, error) { return r.handle().Kind(ctx) }

// Get returns the object of that name.
func (r Resource[T]) Get(ctx context.Context, name string) (*T, error) {
	req, _, err := r.request(ctx, conn.Get, name, nil, 0)
	if err != nil {
		return nil, err
	}
	return r.send(ctx, req)
}

func (r Resource[T]) request(ctx context.Context, verb conn.Verb, name string, options []Option, allowed conn.Family) (conn.Request, conn.Options, error) {
	h := r.handle()
	kind, err := h.Kind(ctx)
	if err != nil {
		return conn.Request{}, conn.Options{}, err
	}
	req := conn.Request{
		Verb: verb, Kind: kind, Namespace: h.Namespace(), Name: name, Subresource: h.Subresource(),
		Accept: codec.Accept[T](verb == conn.List),
	}
	o, err := conn.ParseOptions(options, allowed)
	if err != nil {
		return req, o, req.Failed(err)
	}
	req.Query = o.Query()
	return req, o, nil
}

func (r Resource[T]) send(ctx context.Context, req conn.Request) (*T, error) {
	reply, err := r.handle().Conn().Do(ctx, req)
	if err != nil {
		return nil, err
	}
	return decodeReply[T](req, reply)
}

func decodeReply[T any](req conn.Request, reply *conn.Response) (*T, error) {
	// Subresources such as binding answer a create with a bare Status.
	if req.Verb == conn.Create && req.Subresource != "" {
		if _, ok := codec.DecodeStatus(reply.ContentType, reply.Body); ok {
			return new(T), nil
		}
	}
	object, err := codec.Decode[T](reply.ContentType, reply.Body, contentKind[T](req))
	if err != nil {
		return nil, req.Failed(err)
	}
	return object, nil
}

// contentKind differs from the request's kind for subresources such as scale.
func contentKind[T any](req conn.Request) schema.GroupVersionKind {
	if own, builtIn := codec.KindOf(new(T)); builtIn {
		return own
	}
	return req.Kind.GroupVersionKind()
}
