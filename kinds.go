package thole

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Kind is one version of one kind, as the server serves it. Its fields are
// Group, Version, Kind, Plural, Singular, Namespaced, ShortNames, Categories,
// Verbs and Subresources; treat the slices as read-only. Its methods are
// APIVersion, GroupKind, GroupVersionKind, GroupResource, GroupVersionResource,
// Supports and String.
type Kind = discovery.Kind

// Resolve finds a kind by any name that kubectl takes, in any letter case:
// "deploy", "Deployment", "deployments.apps", "deployments.v1.apps". Where
// several kinds share a name, the server's order of preference decides. A name
// that is still unknown after a reload gives [ErrUnknownKind], with a suggestion.
func (c *Client) Resolve(ctx context.Context, name string) (Kind, error) {
	return c.connection().Kinds().Find(ctx, func(catalog *discovery.Catalog) (Kind, error) { return catalog.ByName(name) })
}

// ResolveGVK is Resolve for an apiVersion and a kind. An empty version means the preferred one.
func (c *Client) ResolveGVK(ctx context.Context, gvk schema.GroupVersionKind) (Kind, error) {
	return c.connection().Kinds().Find(ctx, func(catalog *discovery.Catalog) (Kind, error) { return catalog.ByGVK(gvk) })
}

// Kinds returns every version of every kind, in the server's order of
// preference. If an API group is not answering, it returns the other kinds
// together with an error that names it.
func (c *Client) Kinds(ctx context.Context) ([]Kind, error) {
	catalog, err := c.connection().Kinds().Catalog(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Clone(catalog.Kinds), catalog.Err()
}

// PreferredKinds is Kinds with only the preferred version of each.
func (c *Client) PreferredKinds(ctx context.Context) ([]Kind, error) {
	catalog, err := c.connection().Kinds().Catalog(ctx)
	if err != nil {
		return nil, err
	}
	return catalog.Preferred(), catalog.Err()
}

// ReloadKinds asks the server anew which kinds it serves.
func (c *Client) ReloadKinds(ctx context.Context) error {
	_, err := c.connection().Kinds().Reload(ctx)
	return err
}

// WaitForKind returns once the server serves the kind, as it does shortly
// after its CRD is created. If ctx ends first, the error wraps ctx's.
func (c *Client) WaitForKind(ctx context.Context, gvk schema.GroupVersionKind) (Kind, error) {
	var last error
	// Discovery cannot be watched, and trails the CRD's own conditions.
	poll := backoff.Policy{First: 10 * time.Millisecond, Max: time.Second}
	for tries := 1; ; tries++ {
		kind, err := c.ResolveGVK(ctx, gvk)
		switch {
		case err == nil:
			return kind, nil
		case errors.Is(err, ErrUnknownKind) || apierrors.IsServiceUnavailable(err):
			last = err
		case ctx.Err() == nil:
			return Kind{}, err
		}
		if err := conn.Sleep(ctx, poll.Pause(tries, nil)); err != nil && last != nil {
			return Kind{}, fmt.Errorf("waiting for a kind: %w: %w", err, last)
		} else if err != nil {
			return Kind{}, fmt.Errorf("waiting for the kind %s: %w", gvk.GroupKind(), err)
		}
	}
}
