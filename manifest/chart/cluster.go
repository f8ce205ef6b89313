package chart

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
)

// Cluster is what a chart sees through .Capabilities and lookup. Its zero value is what "helm template" shows.
type Cluster struct {
	// KubeVersion is such as "v1.34.3". The default is the version of this program's Kubernetes libraries.
	KubeVersion string
	// APIVersions holds such as "batch/v1" and "batch/v1/CronJob".
	APIVersions []string
	// Live says that APIVersions are all that a real cluster serves. The kinds in the chart's crds folder count as
	// served too, since they are applied first. Without Live, APIVersions add to the group versions that are built in.
	Live bool
	// Lookup returns an object or, without a name, a list of objects. It returns nil for what does not exist,
	// and an error that wraps [thole.ErrUnknownKind] if the kind is not served. Without Lookup, nothing exists.
	Lookup func(ctx context.Context, what Lookup) (map[string]any, error)
}

// Lookup holds the arguments of a template's call of lookup. Without a namespace, a list is of all namespaces.
type Lookup struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
}

// subresourceKinds are the kinds that Helm counts among the capabilities for a resource's subresources.
var subresourceKinds = map[string]string{
	"scale": "Scale", "eviction": "Eviction", "token": "TokenRequest",
	"exec": "PodExecOptions", "attach": "PodAttachOptions", "portforward": "PodPortForwardOptions",
}

// ClusterOf asks a cluster for its version and kinds. Lookups are made later, with the client's rights.
func ClusterOf(ctx context.Context, c *thole.Client) (Cluster, error) {
	version, err := c.Version(ctx)
	if err != nil {
		return Cluster{}, err
	}
	// As with Helm, a group that does not answer is left out.
	kinds, err := c.Kinds(ctx)
	if len(kinds) == 0 {
		return Cluster{}, err
	}
	var served []string
	for _, kind := range kinds {
		prefix := kind.APIVersion() + "/"
		served = append(served, kind.APIVersion(), prefix+kind.Kind)
		for _, name := range kind.Subresources {
			if name == "proxy" {
				served = append(served, prefix+kind.Kind+"ProxyOptions")
			} else if other, ok := subresourceKinds[name]; ok {
				served = append(served, prefix+other)
			}
		}
	}
	slices.Sort(served)
	return Cluster{
		KubeVersion: version.GitVersion, APIVersions: slices.Compact(served), Live: true,
		Lookup: func(ctx context.Context, what Lookup) (map[string]any, error) { return lookUp(ctx, c, what) },
	}, nil
}

func lookUp(ctx context.Context, c *thole.Client, what Lookup) (map[string]any, error) {
	gvk := schema.FromAPIVersionAndKind(what.APIVersion, what.Kind)
	if gvk.Version == "" {
		return nil, fmt.Errorf("%w: apiVersion %q", thole.ErrUnknownKind, what.APIVersion)
	}
	kind, err := c.ResolveGVK(ctx, gvk)
	if err != nil {
		return nil, err
	}
	// Helm finds nothing by a kind in other letters, or by a name without its namespace.
	if kind.Kind != what.Kind || kind.Namespaced && what.Namespace == "" && what.Name != "" {
		return nil, nil
	}
	objects := thole.ForGVK[unstructured.Unstructured](c, gvk)
	if kind.Namespaced && what.Namespace != "" {
		objects = objects.In(what.Namespace)
	} else if kind.Namespaced {
		objects = objects.AllNamespaces()
	}
	if what.Name != "" {
		object, err := objects.Get(ctx, what.Name)
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return object.Object, nil
	}
	items := []any{}
	for object, err := range objects.All(ctx) {
		if err != nil {
			return nil, err
		}
		items = append(items, object.Object)
	}
	return map[string]any{"apiVersion": what.APIVersion, "kind": what.Kind + "List", "metadata": map[string]any{}, "items": items}, nil
}
