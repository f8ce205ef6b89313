package discovery

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fetch gets one of the server's documents.
type Fetch func(ctx context.Context, path, accept string) ([]byte, error)

const (
	acceptPlain      = "application/json"
	acceptAggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," + acceptPlain
)

func load(ctx context.Context, fetch Fetch) (*Catalog, error) {
	var core, named Catalog
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return core.loadRoot(ctx, fetch, "/api") })
	group.Go(func() error { return named.loadRoot(ctx, fetch, "/apis") })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return &Catalog{Kinds: append(core.Kinds, named.Kinds...), Broken: append(core.Broken, named.Broken...)}, nil
}

func (c *Catalog) loadRoot(ctx context.Context, fetch Fetch, root string) error {
	data, err := fetch(ctx, root, acceptAggregated)
	if err != nil {
		return err
	}
	var reply struct {
		Kind     string                             `json:"kind"`
		Items    []apidiscoveryv2.APIGroupDiscovery `json:"items"`
		Versions []string                           `json:"versions"`
		Groups   []metav1.APIGroup                  `json:"groups"`
	}
	if err := json.Unmarshal(data, &reply); err != nil || !strings.HasPrefix(reply.Kind, "API") {
		return fmt.Errorf("the reply to %s is not a Kubernetes API server's; check the server's address", root)
	}
	for _, group := range reply.Items {
		for _, version := range group.Versions {
			c.addAggregated(group.Name, version)
		}
	}
	// Some gateways in front of a server answer only in the older form, one request per version.
	var plain []schema.GroupVersion
	for _, version := range reply.Versions {
		plain = append(plain, schema.GroupVersion{Version: version})
	}
	for _, group := range reply.Groups {
		for _, version := range group.Versions {
			plain = append(plain, schema.GroupVersion{Group: group.Name, Version: version.Version})
		}
	}
	return c.loadPlain(ctx, fetch, root, plain)
}

func (c *Catalog) addAggregated(group string, version apidiscoveryv2.APIVersionDiscovery) {
	if version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
		c.Broken = append(c.Broken, schema.GroupVersion{Group: group, Version: version.Version})
		return
	}
	for _, r := range version.Resources {
		if r.ResponseKind == nil || r.ResponseKind.Kind == "" {
			continue // It has subresources only.
		}
		kind := Kind{
			Group: group, Version: version.Version, Kind: r.ResponseKind.Kind,
			Plural: r.Resource, Singular: cmp.Or(r.SingularResource, strings.ToLower(r.ResponseKind.Kind)),
			Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace,
			ShortNames: r.ShortNames, Categories: r.Categories, Verbs: r.Verbs,
		}
		for _, sub := range r.Subresources {
			kind.Subresources = append(kind.Subresources, sub.Subresource)
		}
		c.Kinds = append(c.Kinds, kind)
	}
}

func (c *Catalog) loadPlain(ctx context.Context, fetch Fetch, root string, versions []schema.GroupVersion) error {
	lists := make([]*metav1.APIResourceList, len(versions))
	var group errgroup.Group
	group.SetLimit(16)
	for i, gv := range versions {
		group.Go(func() error {
			var list metav1.APIResourceList
			if data, err := fetch(ctx, root+"/"+gv.String(), acceptPlain); err == nil && json.Unmarshal(data, &list) == nil {
				lists[i] = &list
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, gv := range versions {
		if lists[i] == nil {
			c.Broken = append(c.Broken, gv)
			continue
		}
		c.Kinds = append(c.Kinds, plainKinds(gv, lists[i].APIResources)...)
	}
	return nil
}

func plainKinds(gv schema.GroupVersion, resources []metav1.APIResource) []Kind {
	var kinds []Kind
	for _, r := range resources {
		if strings.Contains(r.Name, "/") {
			continue
		}
		kind := Kind{
			Group: gv.Group, Version: gv.Version, Kind: r.Kind,
			Plural: r.Name, Singular: cmp.Or(r.SingularName, strings.ToLower(r.Kind)), Namespaced: r.Namespaced,
			ShortNames: r.ShortNames, Categories: r.Categories, Verbs: r.Verbs,
		}
		for _, other := range resources {
			if sub, ok := strings.CutPrefix(other.Name, r.Name+"/"); ok {
				kind.Subresources = append(kind.Subresources, sub)
			}
		}
		slices.Sort(kind.Subresources)
		kinds = append(kinds, kind)
	}
	return kinds
}
