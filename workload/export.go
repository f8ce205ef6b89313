package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

var (
	namespaceKind = builtin.Namespace.WithVersion("v1")
	secretKind    = builtin.Secret.WithVersion("v1")
)

// ExportOptions say what [Export] reads. The zero value is every namespace and its workloads.
type ExportOptions struct {
	Options
	// Only replaces Namespaces and workloads by these kinds, in any of kubectl's spellings, or
	// categories such as "all". Naming Secrets here is a request for them.
	Only []string
	// Secrets adds the Secrets, with their values.
	Secrets bool
}

// Export reads objects and returns them as [Portable] does, without the cluster's add-ons unless asked.
func Export(ctx context.Context, c *thole.Client, options ExportOptions) ([]*unstructured.Unstructured, error) {
	kinds, err := namedKinds(ctx, c, options)
	if err != nil {
		return nil, err
	}
	// Unless Namespaces are all that was asked for, they are those of the other objects.
	alone := len(kinds) == 1 && len(options.Only) > 0
	found := make([][]*unstructured.Unstructured, len(kinds))
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, kind := range kinds {
		group.Go(func() (err error) {
			if kind.GroupVersionKind() == namespaceKind && !alone {
				found[i], err = namespacesOf(reading, c, kind, options.Namespace)
			} else {
				found[i], err = listKind(reading, c, kind, options.Options)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	objects := slices.Concat(found...)
	if len(options.Only) == 0 {
		workloads, err := List(ctx, c, options.Options)
		if err != nil {
			return nil, err
		}
		for _, w := range workloads {
			objects = append(objects, w.Object)
		}
	}
	used := map[string]bool{}
	for _, obj := range objects {
		used[obj.GetNamespace()] = true
	}
	return Portable(slices.DeleteFunc(objects, func(obj *unstructured.Unstructured) bool {
		if obj.GroupVersionKind() == namespaceKind {
			// A selector picks workloads, and their namespaces come with them.
			return options.Labels != "" && !alone && !used[obj.GetName()]
		}
		return isAddon(obj) && !options.Addons
	})), nil
}

func namedKinds(ctx context.Context, c *thole.Client, options ExportOptions) ([]thole.Kind, error) {
	var kinds []thole.Kind
	names := options.Only
	if len(names) == 0 {
		names = []string{"namespaces"}
	}
	if options.Secrets {
		names = append(slices.Clip(names), "secrets")
	}
	for _, name := range names {
		named, _, err := (*conn.Conn)(c).Kinds().Expand(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, kind := range named {
			if !slices.ContainsFunc(kinds, func(k thole.Kind) bool { return k.GroupKind() == kind.GroupKind() }) {
				kinds = append(kinds, kind)
			}
		}
	}
	return kinds, nil
}

// namespacesOf returns the Namespaces in which the other objects of an export lie.
func namespacesOf(ctx context.Context, c *thole.Client, kind thole.Kind, only string) ([]*unstructured.Unstructured, error) {
	names := c.AllowedNamespaces()
	if only != "" {
		names = []string{only}
	}
	if len(names) == 0 {
		return listKind(ctx, c, kind, Options{})
	}
	var namespaces []*unstructured.Unstructured
	for _, name := range names {
		namespace, err := thole.ForGVK[unstructured.Unstructured](c, namespaceKind).Get(ctx, name)
		switch {
		case err == nil:
			namespaces = append(namespaces, namespace)
		case apierrors.IsForbidden(err):
			(*conn.Conn)(c).Warn(fmt.Sprintf("the Namespace %s itself is left out: %v", name, err))
		case only != "" || !apierrors.IsNotFound(err):
			return nil, err
		}
	}
	return namespaces, nil
}

// Portable returns copies of objects from a cluster that apply to another one: cluster-scoped objects first, then by
// namespace, kind and name. It leaves out objects that a controller or the cluster made and those that are being
// deleted; and of the rest the status, what the server and its controllers set, and thole's own marks.
//
// It needs the objects' managed fields to tell a chosen cluster IP or node port from an assigned one.
func Portable(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	var portable []*unstructured.Unstructured
	for _, obj := range objects {
		if !generated(obj) && obj.GetDeletionTimestamp() == nil {
			portable = append(portable, stripped(obj))
		}
	}
	slices.SortFunc(portable, func(x, y *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetKind(), y.GetKind()),
			cmp.Compare(x.GetAPIVersion(), y.GetAPIVersion()), cmp.Compare(x.GetName(), y.GetName()))
	})
	return portable
}
