package release

import (
	"context"
	"maps"

	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/chart"
)

// Charts tell their own objects from others' by Helm's marks, and leave out or refuse one that lacks them. A
// set's members have no such marks, or Helm would take them for its own, so lookups show them as if they had.

// showingMarks returns a cluster in which the members of the release's set, and of its former one if any, have Helm's marks.
func showingMarks(cluster chart.Cluster, opts Options, former string) chart.Cluster {
	ask := cluster.Lookup
	if ask == nil {
		return cluster
	}
	show := func(object map[string]any) map[string]any {
		if set := nested.Text(object, "metadata", "annotations", marked.MemberAnnotation); set == "" || set != former && set != opts.SetNamespace+"/"+opts.Set {
			return object
		}
		return withMarks(object, opts.Render.Release, opts.Render.Namespace)
	}
	cluster.Lookup = func(ctx context.Context, what chart.Lookup) (map[string]any, error) {
		answer, err := ask(ctx, what)
		if err != nil || answer == nil || what.Name != "" {
			return show(answer), err
		}
		items := []any{}
		for _, item := range nested.Maps(answer, "items") {
			items = append(items, show(item))
		}
		answer = maps.Clone(answer)
		answer["items"] = items
		return answer, nil
	}
	return cluster
}

// withMarks returns an object of a release as Helm would store it, which is without marks for a hook. The object is not changed.
func withMarks(object map[string]any, release, namespace string) map[string]any {
	if nested.Text(object, "metadata", "annotations", "helm.sh/hook") != "" {
		return object
	}
	return chart.MergeValues(object, map[string]any{"metadata": map[string]any{
		"labels":      map[string]any{managedByLabel: "Helm"},
		"annotations": map[string]any{nameAnnotation: release, namespaceAnnotation: namespace},
	}})
}
