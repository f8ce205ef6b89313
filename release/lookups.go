package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// What a chart looks up changes all the time in ways that mean nothing to it: a Node's status moves on, and the
// Secret that it did not find at first is there once it has been installed. So where the answers differ, what counts is whether
// the chart makes something else of them. A revision stores the fingerprint of the chart in the cluster as it
// was, and in the cluster as the revision was going to leave it. While either holds, it is the same revision.

// fingerprint returns a hash of what the chart gives when nothing is left to chance, or "" if it then gives an error.
func fingerprint(ctx context.Context, c *chart.Chart, opts chart.Options) string {
	result, err := c.RenderWithoutChance(ctx, opts)
	if err != nil {
		return ""
	}
	return hashOf(result.Objects)
}

func hashOf(objects []manifest.Object) string {
	hash := sha256.New()
	for _, o := range objects {
		_ = json.NewEncoder(hash).Encode(o.Object) // It was decoded from JSON.
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// remembering returns a cluster that answers each lookup once, so that renderings which follow each other see the same.
func remembering(cluster chart.Cluster) chart.Cluster {
	ask, answers := cluster.Lookup, map[chart.Lookup]map[string]any{}
	if ask == nil {
		return cluster
	}
	cluster.Lookup = func(ctx context.Context, what chart.Lookup) (map[string]any, error) {
		if answer, known := answers[what]; known {
			return answer, nil
		}
		answer, err := ask(ctx, what)
		if err == nil {
			answers[what] = answer
		}
		return answer, err
	}
	return cluster
}

// afterApplying returns the cluster as it will answer lookups once it has the objects, as far as that can be foreseen.
func afterApplying(cluster chart.Cluster, objects []manifest.Object, d detail) chart.Cluster {
	ask := cluster.Lookup
	found := func(o manifest.Object, namespace string) map[string]any {
		if d.inCRDs(idOf(o)) {
			return asStored(o, namespace)
		}
		return withMarks(asStored(o, namespace), d.Release, d.Namespace)
	}
	cluster.Lookup = func(ctx context.Context, what chart.Lookup) (map[string]any, error) {
		answer, err := ask(ctx, what)
		if err != nil {
			return nil, err
		}
		kind := schema.FromAPIVersionAndKind(what.APIVersion, what.Kind).GroupKind()
		for _, o := range objects {
			switch {
			case o.GroupVersionKind().GroupKind() != kind || what.Namespace != "" && what.Namespace != cmp.Or(o.GetNamespace(), d.Namespace):
			case what.Name == "":
				answer = withItem(answer, found(o, what.Namespace))
			case what.Name == o.GetName():
				answer = chart.MergeValues(answer, found(o, what.Namespace))
			}
		}
		return answer, nil
	}
	return cluster
}

// asStored returns an object with its namespace, and a Secret with all of its values under data.
func asStored(o manifest.Object, namespace string) map[string]any {
	stored := o.DeepCopy()
	stored.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
	if plain := nested.Map(stored.Object, "stringData"); len(plain) > 0 && o.GroupVersionKind().GroupKind() == builtin.Secret {
		for key := range plain {
			plain[key] = base64.StdEncoding.EncodeToString([]byte(nested.Text(plain, key)))
		}
		stored.Object["data"] = chart.MergeValues(nested.Map(stored.Object, "data"), plain)
		delete(stored.Object, "stringData")
	}
	return stored.Object
}

// withItem returns a list in which the object is added or changed. The server lists by namespace and name.
func withItem(list, object map[string]any) map[string]any {
	keyOf := func(item any) string {
		fields, _ := item.(map[string]any)
		return nested.Text(fields, "metadata", "namespace") + "/" + nested.Text(fields, "metadata", "name")
	}
	items := slices.Clone(nested.At[[]any](list, "items"))
	at, found := slices.BinarySearchFunc(items, keyOf(object), func(item any, key string) int { return cmp.Compare(keyOf(item), key) })
	if found {
		live, _ := items[at].(map[string]any)
		items[at] = chart.MergeValues(live, object)
	} else {
		items = slices.Insert(items, at, any(object))
	}
	changed := map[string]any{}
	maps.Copy(changed, list)
	changed["items"] = items
	return changed
}
