// Package interop hands a thole client's connection to code written for
// client-go, Helm or pflag.
//
// Requests through these bridges use the client's credentials, allow-list,
// warnings and tracing. Under an allow-list they refuse requests for all
// namespaces. Their writes reach a live view only by way of its watch, as any
// other writer's do.
package interop

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// RESTConfig returns a new configuration for the client's cluster.
func RESTConfig(c *thole.Client) *rest.Config { return (*conn.Conn)(c).RESTConfig() }

// Clientset returns client-go's typed clientset.
func Clientset(c *thole.Client) (*kubernetes.Clientset, error) {
	return kubernetes.NewForConfigAndClient(RESTConfig(c), (*conn.Conn)(c).HTTPClient())
}

// Dynamic returns client-go's dynamic client.
func Dynamic(c *thole.Client) (*dynamic.DynamicClient, error) {
	return dynamic.NewForConfigAndClient(RESTConfig(c), (*conn.Conn)(c).HTTPClient())
}

// DynamicInformers returns an informer factory for one namespace, or for all
// if it is empty. What the allow-list forbids is refused here, since an
// informer would retry it for ever.
func DynamicInformers(c *thole.Client, namespace string, resync time.Duration) (dynamicinformer.DynamicSharedInformerFactory, error) {
	if allowed := c.AllowedNamespaces(); len(allowed) > 0 && !slices.Contains(allowed, namespace) {
		return nil, fmt.Errorf("informers for namespace %q: %w; make a factory for each of %q", namespace, thole.ErrNotAllowed, allowed)
	}
	client, err := Dynamic(c)
	if err != nil {
		return nil, err
	}
	return dynamicinformer.NewFilteredDynamicSharedInformerFactory(client, resync, namespace, nil), nil
}
