package thole

import (
	"cmp"
	"context"
	"errors"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/internal/wire/conn"
)

const deleting = conn.DryRuns | conn.Deleting

// Delete asks the server to delete an object, and does not wait for its finalizers.
func (r Resource[T]) Delete(ctx context.Context, name string, options ...Option) error {
	req, o, err := r.request(ctx, conn.Delete, name, options, deleting|conn.Preconditions)
	if err != nil {
		return err
	}
	// Only the UID keeps a repeat from deleting a successor of the same name.
	req.Repeatable = o.IgnoreAbsent && o.Delete.Preconditions != nil && o.Delete.Preconditions.UID != nil
	return r.remove(ctx, req, o, deleteOptions(o))
}

// DeleteAll deletes the matching objects of one namespace, or of a cluster-scoped
// kind. Without a selector, that is all of them.
func (r Resource[T]) DeleteAll(ctx context.Context, options ...Option) error {
	req, o, err := r.request(ctx, conn.DeleteCollection, "", options, deleting|conn.Selectors)
	switch {
	case err != nil || o.MatchesNothing():
		return err
	case req.Subresource != "":
		return req.Failed(errors.New("a subresource cannot be deleted as a collection"))
	}
	return r.remove(ctx, req, o, deleteOptions(o))
}

// Evict deletes a pod if its disruption budget allows. If it does not, the
// error answers apimachinery's IsTooManyRequests.
func (r Resource[T]) Evict(ctx context.Context, name string, options ...Option) error {
	req, o, err := Subresource[T](r, "eviction").request(ctx, conn.Create, name, options, deleting|conn.Preconditions)
	if err != nil {
		return err
	}
	return r.remove(ctx, req, o, &policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Name: name},
		DeleteOptions: deleteOptions(o),
	})
}

func deleteOptions(o conn.Options) *metav1.DeleteOptions {
	d := o.Delete
	// The server's default leaves the pods of a Job behind.
	d.PropagationPolicy = cmp.Or(d.PropagationPolicy, new(metav1.DeletePropagationBackground))
	if o.DryRun {
		d.DryRun = []string{metav1.DryRunAll} // Given a body, the server ignores the query.
	}
	return &d
}

func (r Resource[T]) remove(ctx context.Context, req conn.Request, o conn.Options, body any) error {
	if err := setBody(&req, body); err != nil {
		return err
	}
	_, err := r.handle().Conn().Do(ctx, req)
	if o.IgnoreAbsent && apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
