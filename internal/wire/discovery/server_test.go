package discovery_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	clientgo "k8s.io/client-go/discovery"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

func TestBothFormsOfDiscoveryFindWhatClientGoFinds(t *testing.T) {
	c, err := conn.New(conn.Settings{REST: sandboxtest.RESTConfig(t)})
	if err != nil {
		t.Fatal(err)
	}
	_, lists, err := clientgo.NewDiscoveryClientForConfigOrDie(c.RESTConfig()).ServerGroupsAndResources()
	if err != nil {
		t.Fatal(err)
	}
	// CRDs are left out, since other tests may be adding some to this server.
	builtIn := func(apiVersion string) bool {
		return !strings.Contains(apiVersion, ".") || strings.Contains(apiVersion, "authorization.k8s.io/")
	}
	want := map[string]bool{} // whether each resource and subresource is namespaced
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if builtIn(list.GroupVersion) {
				want[list.GroupVersion+" "+resource.Name] = resource.Namespaced
			}
		}
	}
	for form, fetch := range map[string]discovery.Fetch{
		"aggregated": c.Raw,
		"plain":      func(ctx context.Context, path, _ string) ([]byte, error) { return c.Raw(ctx, path, "application/json") },
	} {
		catalog, err := discovery.NewCache(fetch, c.Server(), "", 0).Catalog(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		got := map[string]bool{}
		for _, kind := range slices.DeleteFunc(slices.Clone(catalog.Kinds), func(k discovery.Kind) bool { return !builtIn(k.APIVersion()) }) {
			got[kind.APIVersion()+" "+kind.Plural] = kind.Namespaced
			for _, subresource := range kind.Subresources {
				got[kind.APIVersion()+" "+kind.Plural+"/"+subresource] = kind.Namespaced
			}
		}
		if len(got) < 50 || !maps.Equal(got, want) {
			t.Errorf("%s:\ngot  %v\nwant %v", form, got, want)
		}
		if kind, err := catalog.ByName("deploy"); err != nil || kind.String() != "Deployment.apps" || kind.Singular != "deployment" || !kind.Supports("watch") {
			t.Errorf("%s: deploy is %#v, %v", form, kind, err)
		}
	}
}
