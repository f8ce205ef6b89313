package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
)

// WithFinalizer returns a function that keeps an object from going until cleanUp has succeeded.
//
// It stores the finalizer, named like "example.com/clean-up", before fn first sees an object. Once
// the object is being deleted, it calls cleanUp in place of fn, and removes the finalizer when that
// returns no error and no RequeueAfter. Neither is called with a nil object, and cleanUp may be
// called again after it has succeeded. It needs the rights to get and patch the kind, and changes no other field.
func WithFinalizer[T any, P interface {
	*T
	metav1.Object
}](objects thole.Resource[T], finalizer string, fn, cleanUp Func[T]) Func[T] {
	return func(ctx context.Context, r Request[T]) (_ Result, err error) {
		if r.Object == nil {
			return Result{}, nil
		}
		object, objects := P(r.Object), objects.In(r.Namespace)
		present := slices.Contains(object.GetFinalizers(), finalizer)
		switch deleted := object.GetDeletionTimestamp() != nil; {
		case deleted && present:
			uid := object.GetUID()
			if result, err := cleanUp(ctx, r); err != nil || result.RequeueAfter > 0 {
				return result, err
			}
			return Result{}, removeFinalizer[T, P](ctx, objects, r.Name, uid, finalizer)
		case deleted:
			return Result{}, nil
		case !present:
			r.Object, err = setFinalizers(ctx, objects, object, append(object.GetFinalizers(), finalizer))
			if apierrors.IsNotFound(err) {
				return Result{}, nil
			} else if err != nil {
				return Result{}, fmt.Errorf("adding the finalizer %s: %w", finalizer, err)
			}
		}
		return fn(ctx, r)
	}
}

// removeFinalizer starts from the object as it is now, since the clean-up may have written to it.
func removeFinalizer[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, objects thole.Resource[T], name string, uid types.UID, finalizer string) error {
	now, err := objects.Get(ctx, name)
	if err == nil && P(now).GetUID() == uid {
		_, err = setFinalizers(ctx, objects, P(now), slices.DeleteFunc(P(now).GetFinalizers(), func(f string) bool { return f == finalizer }))
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing the finalizer %s: %w", finalizer, err)
	}
	return nil
}

// setFinalizers fails with a conflict if the object has changed, so that nobody else's finalizer is lost.
func setFinalizers[T any](ctx context.Context, objects thole.Resource[T], object metav1.Object, finalizers []string) (*T, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"resourceVersion": object.GetResourceVersion(), "finalizers": finalizers}})
	if err != nil {
		return nil, err
	}
	return objects.Patch(ctx, object.GetName(), types.MergePatchType, patch)
}
