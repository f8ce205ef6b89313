package owners

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

const (
	parallel = 16
	// few objects are fetched by name, and few namespaces listed one by one.
	few = 4
)

// Node is an object and what it owns, by kind, namespace and name.
type Node struct {
	// Object is whole, but for a Secret beneath a root, which has only its metadata.
	Object *unstructured.Unstructured
	Owned  []*Node
}

// All yields the node and everything beneath it, owners first.
func (n *Node) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { n.walk(yield) }
}

func (n *Node) walk(yield func(*Node) bool) bool {
	return yield(n) && !slices.ContainsFunc(n.Owned, func(owned *Node) bool { return !owned.walk(yield) })
}

// Tree returns a node for each root with all that it owns, by owner references, of any kind.
// An object with several owners stands under the first. Unread names the kinds
// that could not be listed, of which something may be missing.
func Tree(ctx context.Context, c *thole.Client, roots []*unstructured.Unstructured) (nodes []*Node, unread []string, err error) {
	if len(roots) == 0 {
		return nil, nil, nil
	}
	kinds, err := c.PreferredKinds(ctx)
	if len(kinds) == 0 {
		return nil, nil, err
	}
	owned, unread := scan(ctx, c, kinds, roots)
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	placed := map[types.UID]bool{}
	for _, root := range roots {
		placed[root.GetUID()] = true
	}
	var beneath []*Node
	var grow func(*unstructured.Unstructured) *Node
	grow = func(obj *unstructured.Unstructured) *Node {
		node := &Node{Object: obj}
		children := owned[obj.GetUID()]
		slices.SortFunc(children, func(x, y *unstructured.Unstructured) int {
			return cmp.Or(cmp.Compare(x.GetKind(), y.GetKind()), cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
		})
		for _, child := range children {
			if !placed[child.GetUID()] {
				placed[child.GetUID()] = true
				grown := grow(child)
				node.Owned, beneath = append(node.Owned, grown), append(beneath, grown)
			}
		}
		return node
	}
	for _, root := range roots {
		nodes = append(nodes, grow(root))
	}
	gone, err := fill(ctx, c, beneath)
	for _, node := range slices.Concat(nodes, beneath) {
		node.Owned = slices.DeleteFunc(node.Owned, func(n *Node) bool { return gone[n] })
	}
	return nodes, unread, err
}

// scan lists the metadata of every kind that the roots could own, by owner.
func scan(ctx context.Context, c *thole.Client, kinds []thole.Kind, roots []*unstructured.Unstructured) (map[types.UID][]*unstructured.Unstructured, []string) {
	namespaces, clusterScoped, everywhere := reach(roots)
	var mu sync.Mutex
	owned, unread := map[types.UID][]*unstructured.Unstructured{}, map[string]bool{}
	list := func(kind thole.Kind, r thole.Resource[metav1.PartialObjectMetadata]) error {
		for meta, err := range r.All(ctx) {
			if err != nil {
				return err
			}
			if len(meta.OwnerReferences) == 0 {
				continue
			}
			meta.ManagedFields, meta.Annotations = nil, nil
			obj := FromMetadata(kind.GroupVersionKind(), meta)
			mu.Lock()
			for _, owner := range meta.OwnerReferences {
				owned[owner.UID] = append(owned[owner.UID], obj)
			}
			mu.Unlock()
		}
		return nil
	}
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, kind := range kinds {
		if !canBeOwned(kind) || (!kind.Namespaced && !clusterScoped) {
			continue
		}
		group.Go(func() error {
			r := thole.ForGVK[metav1.PartialObjectMetadata](c, kind.GroupVersionKind())
			var err error
			wide := !kind.Namespaced || everywhere || len(namespaces) > few
			if wide {
				err = list(kind, r.AllNamespaces())
			}
			if kind.Namespaced && (!wide || err != nil) {
				if !everywhere {
					err = nil
				}
				for _, namespace := range namespaces {
					err = cmp.Or(list(kind, r.In(namespace)), err)
				}
			}
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				unread[kind.GroupResource().String()] = true
			}
			return nil
		})
	}
	_ = group.Wait() // what failed is in unread
	return owned, slices.Sorted(maps.Keys(unread))
}

// reach says where the roots' dependants can be. A cluster-scoped object may own
// anything anywhere, but a set's Namespaces and roles are no reason to read the whole cluster.
func reach(roots []*unstructured.Unstructured) (namespaces []string, clusterScoped, everywhere bool) {
	for _, root := range roots {
		if root.GetNamespace() != "" {
			namespaces = append(namespaces, root.GetNamespace())
			continue
		}
		group := root.GroupVersionKind().Group
		clusterScoped = true
		everywhere = everywhere || (group != "" && !strings.HasSuffix(group, ".k8s.io"))
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), clusterScoped, everywhere || len(namespaces) == 0
}

// canBeOwned leaves out computed kinds, which cannot be watched, and the numerous or deprecated ones that nothing owns.
func canBeOwned(kind thole.Kind) bool {
	return kind.Supports("list") && kind.Supports("watch") && !builtin.Is(kind.GroupKind(), builtin.Events) && kind.GroupKind() != builtin.Endpoints
}

// fill replaces the nodes' metadata with whole objects, and returns the nodes whose objects have gone meanwhile.
func fill(ctx context.Context, c *thole.Client, nodes []*Node) (map[*Node]bool, error) {
	var wanted []*unstructured.Unstructured
	for _, node := range nodes {
		wanted = append(wanted, node.Object)
	}
	whole, err := Fetch(ctx, c, wanted)
	if err != nil {
		return nil, err
	}
	gone := map[*Node]bool{}
	for i, node := range nodes {
		if whole[i] == nil {
			gone[node] = true
		} else {
			node.Object = whole[i]
		}
	}
	return gone, nil
}
