package interop

import (
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/thole-dev/thole"
)

// Getter is cli-runtime's RESTClientGetter, which Helm's SDK asks for.
type Getter struct {
	client    *thole.Client
	discovery func() (discovery.CachedDiscoveryInterface, error)
	mapper    func() (meta.ResettableRESTMapper, error)
}

// RESTClientGetter returns a getter that points at the client's cluster and
// default namespace, whatever KUBECONFIG says.
func RESTClientGetter(c *thole.Client) *Getter {
	return &Getter{
		client:    c,
		discovery: sync.OnceValues(func() (discovery.CachedDiscoveryInterface, error) { return Discovery(c) }),
		mapper:    sync.OnceValues(func() (meta.ResettableRESTMapper, error) { return RESTMapper(c) }),
	}
}

// ToRESTConfig returns [RESTConfig].
func (g *Getter) ToRESTConfig() (*rest.Config, error) { return RESTConfig(g.client), nil }

// ToDiscoveryClient returns the getter's one [Discovery].
func (g *Getter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return g.discovery()
}

// ToRESTMapper returns the getter's one [RESTMapper].
func (g *Getter) ToRESTMapper() (meta.RESTMapper, error) { return g.mapper() }

// ToRawKubeConfigLoader returns a loader that reads no file. Its RawConfig
// names the server and the namespace, and holds no credentials.
func (g *Getter) ToRawKubeConfigLoader() clientcmd.ClientConfig { return loader{g.client} }

type loader struct{ client *thole.Client }

func (l loader) ClientConfig() (*rest.Config, error)  { return RESTConfig(l.client), nil }
func (l loader) Namespace() (string, bool, error)     { return l.client.Namespace(), false, nil }
func (l loader) ConfigAccess() clientcmd.ConfigAccess { return &clientcmd.ClientConfigLoadingRules{} }

func (l loader) RawConfig() (clientcmdapi.Config, error) {
	const name = "thole"
	return clientcmdapi.Config{
		CurrentContext: name,
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: l.client.Server()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, Namespace: l.client.Namespace()}},
	}, nil
}
