package status

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
)

// checkTime bounds one round of lookups by [Check] or [Explain].
const checkTime = 10 * time.Second

// Check is [Of] with what only the cluster can tell. An unbound claim whose StorageClass binds at first
// use is Ready. A custom resource is not while it lacks the status that its CRD declares.
// Only such objects cost requests.
func Check(ctx context.Context, c *thole.Client, obj *unstructured.Unstructured) Status {
	if obj == nil {
		return Of(nil)
	}
	return checkOnce(ctx, c, []*unstructured.Unstructured{obj}, WaitOptions{}, false)[0].Status
}

// Explain is [Check] for many objects, and also finds the cause for each that is not ready, as [Wait]
// does. It does not wait for them, and reads no logs. The results are in the order of the objects.
// What the user may not read is left out of a cause.
func Explain(ctx context.Context, c *thole.Client, objects []*unstructured.Unstructured) []Result {
	return ExplainBy(ctx, c, objects, nil)
}

// ExplainBy is [Explain] with the caller's own rule of readiness, as in [WaitOptions].
func ExplainBy(ctx context.Context, c *thole.Client, objects []*unstructured.Unstructured, rule func(*unstructured.Unstructured) (Status, bool)) []Result {
	byNamespace := map[string][]int{}
	for i, obj := range objects {
		byNamespace[obj.GetNamespace()] = append(byNamespace[obj.GetNamespace()], i)
	}
	results := make([]Result, len(objects))
	for namespaces := range slices.Chunk(slices.Sorted(maps.Keys(byNamespace)), maxNamespaces) {
		var indexes []int
		var batch []*unstructured.Unstructured
		for _, namespace := range namespaces {
			for _, i := range byNamespace[namespace] {
				indexes, batch = append(indexes, i), append(batch, objects[i])
			}
		}
		for n, result := range checkOnce(ctx, c, batch, WaitOptions{Rule: rule}, true) {
			results[indexes[n]] = result
		}
	}
	return results
}

// checkOnce runs a waiter that watches no target, and ends when its lookups have.
func checkOnce(ctx context.Context, c *thole.Client, objects []*unstructured.Unstructured, options WaitOptions, causes bool) []Result {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	w := newWaiter(ctx, c, options)
	for _, obj := range objects {
		it := w.add(TargetOf(obj))
		it.kind = thole.Kind{Group: obj.GroupVersionKind().Group, Kind: obj.GetKind(), Namespaced: obj.GetNamespace() != ""}
		if needsExpectation(obj) {
			kind, err := c.ResolveGVK(ctx, obj.GroupVersionKind())
			if err != nil {
				w.unreadable(it, err)
				continue
			}
			it.kind = kind
		}
		w.saw(it, obj)
	}
	for ctx.Err() == nil {
		if w.loading == 0 && causes {
			w.explain()
		}
		if w.loading == 0 {
			break
		}
		select {
		case act := <-w.inbox:
			act()
		case <-ctx.Done():
		}
	}
	cancel()
	return w.results()
}
