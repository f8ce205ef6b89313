package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// ErrUnsupportedKind is wrapped by the error for an ID whose kind is not a kind of workload.
var ErrUnsupportedKind = errors.New("not a kind of workload")

const parallel = 16

// Options say which workloads to read.
type Options struct {
	// Namespace narrows the reading to one namespace. Empty means all that the client is allowed.
	Namespace string
	// Labels is a label selector, as kubectl's -l takes it.
	Labels string
	// Addons includes the cluster's add-ons: objects in kube-system labelled kubernetes.io/cluster-service=true,
	// or addonmanager.kubernetes.io/mode EnsureExists or Reconcile.
	Addons bool
	// Kinds are read besides Deployments, DaemonSets, StatefulSets, CronJobs and Flux's HelmReleases.
	Kinds []Kind
}

// List returns the workloads by namespace, kind and name, with one list per kind.
// Kinds that the server lacks are skipped. So is, with a warning, a custom kind that the user may not list.
func List(ctx context.Context, c *thole.Client, options Options) ([]Workload, error) {
	kinds, err := served(ctx, c, kindsWith(options.Kinds))
	if err != nil {
		return nil, err
	}
	found := make([][]Workload, len(kinds))
	group, ctx := errgroup.WithContext(ctx)
	for i, kind := range kinds {
		group.Go(func() error {
			objects, err := listKind(ctx, c, kind.served, options)
			if apierrors.IsForbidden(err) && strings.Contains(kind.served.Group, ".") {
				// The standard roles do not cover custom kinds.
				(*conn.Conn)(c).Warn(fmt.Sprintf("%s are left out: %v", kind.served.GroupResource(), err))
				return nil
			}
			for _, obj := range objects {
				if options.Addons || !isAddon(obj) {
					found[i] = append(found[i], kind.describe(obj))
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	workloads := slices.Concat(found...)
	slices.SortStableFunc(workloads, func(x, y Workload) int {
		return cmp.Or(cmp.Compare(x.ID.Namespace, y.ID.Namespace), cmp.Compare(x.ID.Kind, y.ID.Kind), cmp.Compare(x.ID.Name, y.ID.Name))
	})
	return workloads, nil
}

// Get returns the workloads with these IDs, in their order, add-ons too. One that does not exist, or lies outside
// the client's allowed namespaces, is left out. Further kinds are as in [Options].
func Get(ctx context.Context, c *thole.Client, ids []ID, further ...Kind) ([]Workload, error) {
	supported := kindsWith(further)
	var wanted []Kind
	for _, id := range ids {
		if !slices.ContainsFunc(supported, id.isOf) {
			return nil, fmt.Errorf("%s: %q is %w", id, id.Kind, ErrUnsupportedKind)
		}
	}
	for _, kind := range supported {
		if slices.ContainsFunc(ids, func(id ID) bool { return id.isOf(kind) }) {
			wanted = append(wanted, kind)
		}
	}
	kinds, err := served(ctx, c, wanted)
	if err != nil {
		return nil, err
	}
	found := make([][]Workload, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, id := range ids {
		group.Go(func() error {
			for _, kind := range kinds {
				if !id.isOf(kind.Kind) {
					continue
				}
				r := thole.ForGVK[unstructured.Unstructured](c, kind.served.GroupVersionKind())
				obj, err := r.In(cmp.Or(id.Namespace, c.Namespace())).Get(ctx, id.Name)
				if err == nil {
					found[i] = append(found[i], kind.describe(obj))
				} else if !apierrors.IsNotFound(err) && !errors.Is(err, thole.ErrNotAllowed) {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found...), nil
}

func (id ID) isOf(kind Kind) bool { return strings.EqualFold(id.Kind, kind.GroupKind.Kind) }

type servedKind struct {
	Kind
	served thole.Kind
}

func served(ctx context.Context, c *thole.Client, kinds []Kind) ([]servedKind, error) {
	// Most clusters lack some of the kinds, and resolving each would reload at every miss.
	catalog, err := (*conn.Conn)(c).Kinds().Reload(ctx)
	if err != nil {
		return nil, err
	}
	var result []servedKind
	for _, kind := range kinds {
		resolved, err := catalog.ByGVK(kind.GroupKind.WithVersion(""))
		if err == nil {
			result = append(result, servedKind{kind, resolved})
		} else if !errors.Is(err, thole.ErrUnknownKind) {
			return nil, err
		}
	}
	return result, nil
}

func listKind(ctx context.Context, c *thole.Client, kind thole.Kind, options Options) ([]*unstructured.Unstructured, error) {
	r := thole.ForGVK[unstructured.Unstructured](c, kind.GroupVersionKind()).AllNamespaces()
	if options.Namespace != "" {
		r = r.In(options.Namespace)
	}
	list, err := r.List(ctx, thole.Labels(options.Labels))
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
