// Package conn is the one connection that every request goes through. The
// allow-list, retries, tracing, warnings and the observers of writes live here.
package conn

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Settings describes a connection; thole.Config documents the fields.
type Settings struct {
	REST               *rest.Config
	Context            string
	Namespace          string
	AllowNamespaces    []string
	AllowClusterWrites bool
	FieldManager       string
	CacheDir           string
	KindsMaxAge        time.Duration
	Warn               func(Warning)
	Logger             *slog.Logger
	TracerProvider     trace.TracerProvider
}

// Conn is a connection to one API server. It has no exported fields, since
// thole.Client is the same type under another name.
type Conn struct {
	settings  Settings
	base      *url.URL
	transport http.RoundTripper
	http1     func() (http.RoundTripper, error)
	http1Free *semaphore.Weighted
	limiter   flowcontrol.RateLimiter
	tracer    trace.Tracer
	kinds     *discovery.Cache
	observers sync.Map // a set of *Observer
	attached  sync.Map // see [Attached]
	origin    *Conn    // see [Conn.As]
	users     sync.Map // the connections of [Conn.As], by user

	reached atomic.Bool // whether the server has ever answered
	said    sync.Map    // keys of things that are done once
}

// New prepares a connection and sends nothing.
func New(s Settings) (*Conn, error) {
	s.REST = rest.CopyConfig(s.REST)
	s.AllowNamespaces = slices.Compact(slices.Sorted(slices.Values(s.AllowNamespaces)))
	s.FieldManager = cmp.Or(s.FieldManager, "thole")
	base, _, err := rest.DefaultServerUrlFor(s.REST)
	if err != nil {
		return nil, fmt.Errorf("the server's address: %w", err)
	}
	base.Path = strings.TrimSuffix(base.Path, "/")
	c := &Conn{settings: s, base: base, limiter: s.REST.RateLimiter, tracer: noop.Tracer{}, http1Free: semaphore.NewWeighted(maxHTTP1)}
	if c.limiter == nil && s.REST.QPS > 0 {
		c.limiter = flowcontrol.NewTokenBucketRateLimiter(s.REST.QPS, cmp.Or(s.REST.Burst, rest.DefaultBurst))
	}
	if s.TracerProvider != nil {
		c.tracer = s.TracerProvider.Tracer("github.com/thole-dev/thole")
		s.REST.Wrap(func(next http.RoundTripper) http.RoundTripper { return &traced{c, next} })
	}
	config := withTokenReload(s.REST)
	if c.transport, err = rest.TransportFor(config); err != nil {
		return nil, fmt.Errorf("the credentials for %s: %w", c.Server(), err)
	}
	c.http1 = sync.OnceValues(func() (http.RoundTripper, error) { return http1Transport(config) })
	c.kinds = discovery.NewCache(c.Raw, c.Server(), s.CacheDir, s.KindsMaxAge)
	return c, nil
}

// withTokenReload makes a 401 reread the token file. Left alone, client-go
// keeps sending a revoked token for up to a minute.
func withTokenReload(config *rest.Config) *rest.Config {
	if config.BearerTokenFile == "" {
		return config
	}
	source := transport.NewCachedFileTokenSource(config.BearerTokenFile)
	if _, err := source.Token(); err != nil {
		return config // client-go reports it, or uses the token given beside the file.
	}
	config = rest.CopyConfig(config)
	config.BearerToken, config.BearerTokenFile = "", ""
	config.Wrap(transport.ResettableTokenSourceWrapTransport(source))
	return config
}

// Server returns the server's address, without any password in it.
func (c *Conn) Server() string { return c.base.Redacted() }

// Context returns the name of the kubeconfig context, if there is one.
func (c *Conn) Context() string { return c.settings.Context }

// Namespace returns the default namespace.
func (c *Conn) Namespace() string { return c.settings.Namespace }

// FieldManager returns the default field manager.
func (c *Conn) FieldManager() string { return c.settings.FieldManager }

// Tracer returns a tracer, which does nothing unless a provider was given.
func (c *Conn) Tracer() trace.Tracer { return c.tracer }

// Logger returns a logger, which discards unless one was given.
func (c *Conn) Logger() *slog.Logger { return cmp.Or(c.settings.Logger, slog.New(slog.DiscardHandler)) }

// FailureLogger returns the logger for failures that no caller is waiting for: the one given, or else slog's default.
func (c *Conn) FailureLogger() *slog.Logger { return cmp.Or(c.settings.Logger, slog.Default()) }

// Kinds returns the cache of what the server serves.
func (c *Conn) Kinds() *discovery.Cache { return c.kinds }

// RESTConfig returns a configuration for client-go whose requests pass the
// allow-list and are traced. Observers are not told of them.
func (c *Conn) RESTConfig() *rest.Config {
	config := rest.CopyConfig(c.settings.REST)
	config.RateLimiter = c.limiter
	if c.limiter == nil {
		config.QPS = -1
	}
	config.WarningHandler, config.WarningHandlerWithContext = nil, warningHandler{c}
	config.Wrap(c.guard)
	return config
}

// HTTPClient returns a client on this connection, guarded like RESTConfig's.
func (c *Conn) HTTPClient() *http.Client {
	return &http.Client{Transport: c.guard(c.transport), Timeout: c.settings.REST.Timeout}
}

// Sleep waits for d, or returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
