package owners

import (
	"context"
	"maps"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// Fetch returns the whole objects for ones whose metadata is known, in their order, with nil
// for those that are gone. Secrets are returned as given, and their values never read.
func Fetch(ctx context.Context, c *thole.Client, known []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	type place struct {
		kind      schema.GroupVersionKind
		namespace string
	}
	whole := make([]*unstructured.Unstructured, len(known))
	places := map[place][]int{}
	for i, obj := range known {
		p := place{obj.GroupVersionKind(), obj.GetNamespace()}
		if p.kind.GroupKind() == builtin.Secret {
			whole[i] = obj
		} else {
			places[p] = append(places[p], i)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for p, indexes := range places {
		group.Go(func() error {
			wanted := make([]*unstructured.Unstructured, len(indexes))
			for n, i := range indexes {
				wanted[n] = known[i]
			}
			found, err := fetchKind(ctx, thole.ForGVK[unstructured.Unstructured](c, p.kind).In(p.namespace), wanted)
			for _, i := range indexes {
				whole[i] = found[known[i].GetName()]
			}
			return err
		})
	}
	err := group.Wait()
	return whole, err
}

// fetchKind lists many objects by the labels that they share, and gets the rest by name.
func fetchKind(ctx context.Context, r thole.Resource[unstructured.Unstructured], wanted []*unstructured.Unstructured) (map[string]*unstructured.Unstructured, error) {
	found := map[string]*unstructured.Unstructured{}
	if len(wanted) > few {
		for obj, err := range r.All(ctx, thole.LabelSelector(SharedLabels(wanted).AsSelector())) {
			if err != nil {
				return nil, err
			}
			found[obj.GetName()] = obj
		}
	}
	for _, known := range wanted {
		if found[known.GetName()] != nil {
			continue
		}
		obj, err := r.Get(ctx, known.GetName())
		if err == nil {
			found[known.GetName()] = obj
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}

// SharedLabels returns the labels that all the objects bear. A nil object bears none.
func SharedLabels(objects []*unstructured.Unstructured) labels.Set {
	var shared labels.Set
	for i, obj := range objects {
		if obj == nil {
			return nil
		}
		own := labels.Set(obj.GetLabels())
		if i == 0 {
			shared = own
		}
		maps.DeleteFunc(shared, func(key, value string) bool { return !own.Has(key) || own[key] != value })
	}
	return shared
}

// FromMetadata returns an object of the kind that has nothing but this metadata.
func FromMetadata(kind schema.GroupVersionKind, meta *metav1.PartialObjectMetadata) *unstructured.Unstructured {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(meta) // Every value of the type converts.
	obj := &unstructured.Unstructured{Object: fields}
	obj.SetGroupVersionKind(kind)
	return obj
}
