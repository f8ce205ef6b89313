package interop

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// Discovery returns client-go's discovery client, with a cache of its own in memory.
func Discovery(c *thole.Client) (discovery.CachedDiscoveryInterface, error) {
	client, err := discovery.NewDiscoveryClientForConfigAndClient(RESTConfig(c), (*conn.Conn)(c).HTTPClient())
	if err != nil {
		return nil, err
	}
	return memory.NewMemCacheClient(client), nil
}

// RESTMapper returns a mapper that knows short names, and that reloads when it misses.
func RESTMapper(c *thole.Client) (meta.ResettableRESTMapper, error) {
	cached, err := Discovery(c)
	if err != nil {
		return nil, err
	}
	deferred := restmapper.NewDeferredDiscoveryRESTMapper(cached)
	return reloading{restmapper.NewShortcutExpander(deferred, inOrder{cached}, (*conn.Conn)(c).Warn), deferred.Reset}, nil
}

// reloading makes up for client-go's mapper, which takes a cache in memory to be fresh for ever.
type reloading struct {
	meta.RESTMapper
	reset func()
}

func (m reloading) Reset() { m.reset() }

func again[T any](m reloading, lookUp func() (T, error)) (T, error) {
	found, err := lookUp()
	if !meta.IsNoMatchError(err) {
		return found, err
	}
	m.reset()
	return lookUp()
}

func (m reloading) KindFor(r schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return again(m, func() (schema.GroupVersionKind, error) { return m.RESTMapper.KindFor(r) })
}

func (m reloading) KindsFor(r schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return again(m, func() ([]schema.GroupVersionKind, error) { return m.RESTMapper.KindsFor(r) })
}

func (m reloading) ResourceFor(r schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return again(m, func() (schema.GroupVersionResource, error) { return m.RESTMapper.ResourceFor(r) })
}

func (m reloading) ResourcesFor(r schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return again(m, func() ([]schema.GroupVersionResource, error) { return m.RESTMapper.ResourcesFor(r) })
}

func (m reloading) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	return again(m, func() (*meta.RESTMapping, error) { return m.RESTMapper.RESTMapping(gk, versions...) })
}

func (m reloading) RESTMappings(gk schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	return again(m, func() ([]*meta.RESTMapping, error) { return m.RESTMapper.RESTMappings(gk, versions...) })
}

// inOrder lists resources in the server's order of preference, which settles a short name that two
// groups share. client-go lists them at random unless aggregated discovery is hidden from it.
type inOrder struct{ discovery.DiscoveryInterface }

func (d inOrder) ServerGroupsAndResources() ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	return discovery.ServerGroupsAndResources(d)
}
