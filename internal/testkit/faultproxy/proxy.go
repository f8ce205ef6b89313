// Package faultproxy stands between a test's client and a real API server. It
// records every request, and delays, stalls, cuts or refuses those that the
// test chooses.
//
//	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
//	p.Inject(faultproxy.Refuse(429, time.Second), faultproxy.Writes, faultproxy.First(2))
//	// … use p.RESTConfig() or p.Kubeconfig(namespace) …
//	writes := p.Count(faultproxy.Writes)
//
// It speaks TLS and HTTP/2, as the server does, and passes on the client's
// token, impersonation and upgraded connections.
package faultproxy

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// A Proxy is safe for concurrent use.
type Proxy struct {
	t        testing.TB
	upstream *url.URL
	config   *rest.Config
	// An upgrade needs HTTP/1.1.
	transport, upgrades *http.Transport
	listener            *listener
	handlers            sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	rules   []*Rule
	log     []*Request
	open    map[*exchange]struct{}
	maxOpen int
}

// Start runs a proxy to the server of config on loopback, until the test ends.
func Start(t testing.TB, config *rest.Config) *Proxy {
	t.Helper()
	upstream, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		t.Fatalf("faultproxy: %v", err)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		t.Fatalf("faultproxy: %v", err)
	}
	p := &Proxy{
		t: t, upstream: upstream, open: map[*exchange]struct{}{},
		transport: &http.Transport{TLSClientConfig: tlsConfig.Clone(), DisableCompression: true, ForceAttemptHTTP2: true},
		upgrades:  &http.Transport{TLSClientConfig: tlsConfig.Clone(), DisableCompression: true},
	}

	server := httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.listener = &listener{Listener: server.Listener, conns: map[*conn]struct{}{}}
	server.Listener = p.listener
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, MinVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Broken connections are the point.
	server.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, c.(*tls.Conn).NetConn())
	}
	server.StartTLS()
	t.Cleanup(func() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.Offline()
		p.CutOpen()
		p.handlers.Wait()
		server.Close()
		p.transport.CloseIdleConnections()
		p.upgrades.CloseIdleConnections()
	})

	p.config = rest.CopyConfig(config)
	p.config.Host = server.URL
	p.config.TLSClientConfig = rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
	return p
}

// RESTConfig returns a new copy of the configuration given to [Start], aimed
// at the proxy. Set its NextProtos to "http/1.1" for a connection per request in flight.
func (p *Proxy) RESTConfig() *rest.Config { return rest.CopyConfig(p.config) }

// Kubeconfig writes a kubeconfig that is aimed at the proxy, and returns its path.
func (p *Proxy) Kubeconfig(namespace string) string {
	p.t.Helper()
	const name = "faultproxy"
	path := filepath.Join(p.t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: p.config.Host, CertificateAuthorityData: p.config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: p.config.BearerToken, TokenFile: p.config.BearerTokenFile,
			Impersonate: p.config.Impersonate.UserName, ImpersonateGroups: p.config.Impersonate.Groups,
		}},
	}, path)
	if err != nil {
		p.t.Fatalf("faultproxy: %v", err)
	}
	return path
}

// Requests returns the requests so far that satisfy all the matches, in order of arrival.
func (p *Proxy) Requests(matches ...Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Request
	for _, r := range p.log {
		if matchesAll(matches, *r) {
			found = append(found, *r)
		}
	}
	return found
}

// Count returns how many requests so far satisfy all the matches.
func (p *Proxy) Count(matches ...Match) int { return len(p.Requests(matches...)) }

// MaxInFlight returns the most requests that were open at one time, not
// counting [Streams].
func (p *Proxy) MaxInFlight() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.maxOpen
}

// Forget empties the record of requests and resets MaxInFlight. Rules stay.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log, p.maxOpen = nil, 0
}

// A Rule gives a fault to the requests that it matches.
type Rule struct {
	proxy   *Proxy
	fault   Fault
	matches []Match
	hits    int
}

// Inject gives the fault to each later request that satisfies all the matches;
// with none, to every request. A request gets the faults of all the rules that
// it matches, in the order in which they were made.
func (p *Proxy) Inject(fault Fault, matches ...Match) *Rule {
	rule := &Rule{proxy: p, fault: fault, matches: matches}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, rule)
	return rule
}

// Hits returns how many requests the rule has matched.
func (r *Rule) Hits() int {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	return r.hits
}

// Remove spares later requests. Those that have the fault already keep it.
func (r *Rule) Remove() {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	r.proxy.rules = slices.DeleteFunc(r.proxy.rules, func(other *Rule) bool { return other == r })
}

// Heal removes every rule.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = nil
}

// admit records a request and finds its faults. It returns false once the proxy is closed.
func (p *Proxy) admit(x *exchange) ([]Fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, false
	}
	p.handlers.Add(1)
	p.log = append(p.log, x.record)
	p.open[x] = struct{}{}
	inFlight := 0
	for other := range p.open {
		if !Streams(*other.record) {
			inFlight++
		}
	}
	p.maxOpen = max(p.maxOpen, inFlight)

	var faults []Fault
	for _, rule := range p.rules {
		if matchesAll(rule.matches, *x.record) {
			rule.hits++
			faults = append(faults, rule.fault)
		}
	}
	return faults, true
}

func (p *Proxy) dismiss(x *exchange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, x)
	p.handlers.Done()
}

// each calls do for the open requests that satisfy the matches, and returns their number.
func (p *Proxy) each(matches []Match, do func(*exchange)) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for x := range p.open {
		if matchesAll(matches, *x.record) {
			do(x)
			count++
		}
	}
	return count
}

// Open returns how many requests that satisfy the matches are still going on.
func (p *Proxy) Open(matches ...Match) int { return p.each(matches, func(*exchange) {}) }

// CutOpen breaks off the open requests that satisfy the matches, such as
// watches, logs and upgraded connections, and returns their number.
func (p *Proxy) CutOpen(matches ...Match) int {
	return p.each(matches, func(x *exchange) { x.cancel(errCut) })
}

// EndOpen ends the open [Streams] that satisfy the matches as if the server
// had no more to send, and returns their number.
func (p *Proxy) EndOpen(matches ...Match) int {
	return p.each(append([]Match{Streams}, matches...), func(x *exchange) { x.cancel(errEnded) })
}

// ExpireOpen ends the open watches that satisfy the matches with the error
// event 410 Gone, and returns their number. Events held back are lost.
func (p *Proxy) ExpireOpen(matches ...Match) int {
	return p.each(append([]Match{Watches}, matches...), func(x *exchange) { x.cancel(errExpired) })
}

// StallOpen holds back the replies to the open requests that satisfy the
// matches, until resume is called. Nothing is lost, and later requests pass.
func (p *Proxy) StallOpen(matches ...Match) (resume func()) {
	gate := make(chan struct{})
	p.each(matches, func(x *exchange) { x.gate.Store(&gate) })
	return sync.OnceFunc(func() { close(gate) })
}
