// Package controllerruntime gives an operator that is written with controller-runtime
// a cache that includes the manager's own writes and needs a fraction of the memory:
//
//	mgr, err := ctrl.NewManager(config, controllerruntime.Configure(ctrl.Options{Scheme: scheme}))
//
// Once a write through the manager's client has returned, every cached read shows its result
// or something newer, without waiting for the watch. That holds for every verb and subresource, and
// whether the write and the read are typed, unstructured or of metadata. Writes through any other client
// show when their watch event arrives. Handlers get the watch's events, each only when the cache already shows it.
//
// The cache takes controller-runtime's own options, and gives its answers and errors.
package controllerruntime

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/thole-dev/thole/internal/wire/conn"
)

var logger = log.Log.WithName("cache")

// Configure returns the options with this package's cache in place of controller-runtime's.
//
// A NewClient that is set is still called. So is a NewCache, which must return what
// [NewCache] gives it. An option that cannot be honoured makes NewManager fail.
func Configure(options manager.Options) manager.Options {
	if theirs := options.NewCache; theirs == nil {
		options.NewCache = NewCache
	} else {
		options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
			made, err := theirs(config, options)
			if _, ours := made.(*viewCache); err == nil && !ours {
				return nil, fmt.Errorf("the option NewCache made a %T; it must return the result of controllerruntime.NewCache", made)
			}
			return made, err
		}
	}
	if theirs := options.NewClient; theirs == nil {
		options.NewClient = NewClient
	} else {
		options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
			return newClient(config, options, theirs)
		}
	}
	return options
}

// NewCache is controller-runtime's cache.New, for where [Configure] does not fit, as with cluster.New.
// The cache includes the writes of the clients that [NewClient] makes for it.
// It refuses the option NewInformer, since it has no informers of client-go's.
func NewCache(config *rest.Config, options cache.Options) (cache.Cache, error) {
	if options.NewInformer != nil {
		return nil, errors.New("the cache option NewInformer cannot be honoured: this cache has no informers of client-go's")
	}
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	var err error
	if options.HTTPClient == nil {
		if options.HTTPClient, err = rest.HTTPClientFor(config); err != nil {
			return nil, fmt.Errorf("the cache's HTTP client: %w", err)
		}
	}
	options.Scheme = cmp.Or(options.Scheme, scheme.Scheme)
	if options.Mapper == nil {
		if options.Mapper, err = apiutil.NewDynamicRESTMapper(config, options.HTTPClient); err != nil {
			return nil, fmt.Errorf("the cache's REST mapper: %w", err)
		}
	}
	c := &viewCache{options: options, informers: map[informerKey]*informer{}, started: newMilestone("cache")}
	if c.scopes, err = scopesOf(options); err != nil {
		return nil, err
	}
	if c.conn, err = connect(config, options.HTTPClient); err != nil {
		return nil, err
	}
	return c, nil
}

// connect returns a connection that sends through the HTTP client's transport, which has the credentials.
func connect(config *rest.Config, httpClient *http.Client) (*conn.Conn, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("the server's address: %w", err)
	}
	return conn.New(conn.Settings{
		// QPS is left out. It is a limit for each kind's client, and the cache sends a few requests at most for each write.
		REST: &rest.Config{Host: server.String(), Transport: transportOf(httpClient), Timeout: config.Timeout, RateLimiter: config.RateLimiter},
		Warn: warningsTo(config, server),
	})
}

func transportOf(httpClient *http.Client) http.RoundTripper {
	if httpClient.Transport == nil {
		return http.DefaultTransport
	}
	return httpClient.Transport
}

// NewClient is controller-runtime's client.New for a client whose writes its cache includes.
// The option Cache.Reader must be a cache from [NewCache].
func NewClient(config *rest.Config, options client.Options) (client.Client, error) {
	return newClient(config, options, client.New)
}

// newClient lets the cache overhear the client's requests. Below the client's methods,
// it misses no verb or subresource, and sees replies that those methods throw away.
func newClient(config *rest.Config, options client.Options, build client.NewClientFunc) (client.Client, error) {
	var reader client.Reader
	if options.Cache != nil {
		reader = options.Cache.Reader
	}
	c, ours := reader.(*viewCache)
	if !ours {
		return nil, fmt.Errorf("the client option Cache.Reader is a %T, which would not see the client's writes; it must be the result of controllerruntime.NewCache", reader)
	}
	overhear := func(next http.RoundTripper) http.RoundTripper { return c.conn.Overhear(next, c.kindOf) }
	// A client is made from either of these two.
	config = rest.CopyConfig(config)
	config.Wrap(overhear)
	if options.HTTPClient != nil {
		options.HTTPClient = new(*options.HTTPClient)
		options.HTTPClient.Transport = overhear(transportOf(options.HTTPClient))
	}
	return build(config, options)
}
