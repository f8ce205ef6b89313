package faultproxy

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// A Request is the record of one request.
type Request struct {
	Method, Path string
	Query        url.Values
	Header       http.Header
	Body         []byte

	// Verb is get, list, watch, create, update, patch, apply, delete or
	// deletecollection. It and the fields after it are empty for a request that
	// names no resource, as discovery does.
	Verb                                          string
	Group, Resource, Namespace, Name, Subresource string

	// Status is the code of the server's reply, or of the refusal. It is zero
	// while there is none.
	Status int
}

// String returns the method, path and query.
func (r Request) String() string {
	return r.Method + " " + (&url.URL{Path: r.Path, RawQuery: r.Query.Encode()}).String()
}

func describe(req *http.Request, body []byte) *Request {
	r := &Request{Method: req.Method, Path: req.URL.Path, Query: req.URL.Query(), Header: req.Header.Clone(), Body: body}
	parts := strings.Split(strings.Trim(r.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		r.Group, parts = parts[1], parts[3:]
	default:
		return r
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]
	r.Verb = verbOf(r)
	return r
}

func verbOf(r *Request) string {
	switch {
	case r.Method == http.MethodGet && r.isSet("watch"):
		return "watch"
	case r.Method == http.MethodGet && r.Name == "":
		return "list"
	case r.Method == http.MethodPost:
		return "create"
	case r.Method == http.MethodPut:
		return "update"
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/apply-patch"):
		return "apply"
	case r.Method == http.MethodDelete && r.Name == "":
		return "deletecollection"
	}
	return strings.ToLower(r.Method)
}

func (r Request) isSet(parameter string) bool {
	value := r.Query.Get(parameter)
	return value == "true" || value == "1"
}

// A Match chooses requests. Of several, each is asked only if those before it
// agreed. It runs under the proxy's lock, so it may keep state but must not
// call the proxy or block: for that there is [Before].
type Match func(Request) bool

func matchesAll(matches []Match, r Request) bool {
	return !slices.ContainsFunc(matches, func(m Match) bool { return !m(r) })
}

// Reads matches gets, lists and discovery, but not [Streams].
func Reads(r Request) bool { return r.Method == http.MethodGet && !Streams(r) }

// Writes matches requests that may change something: not dry runs, and not upgrades.
func Writes(r Request) bool { return r.Method != http.MethodGet && !DryRuns(r) && !Upgrades(r) }

// DryRuns matches writes that the server only tries.
func DryRuns(r Request) bool {
	if r.Method != http.MethodDelete || len(r.Body) == 0 {
		return r.Query.Has("dryRun")
	}
	// The server reads a delete's options from its body, if it has one.
	var options metav1.DeleteOptions
	_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(r.Body, nil, &options) // The server refuses what cannot be read.
	return len(options.DryRun) > 0
}

// Watches matches watches, streaming lists among them.
func Watches(r Request) bool { return r.Verb == "watch" }

// Upgrades matches WebSocket and SPDY requests, as exec and port-forward make.
func Upgrades(r Request) bool { return r.Header.Get("Upgrade") != "" }

// Streams matches requests that stay open: watches, followed logs and upgrades.
func Streams(r Request) bool { return Watches(r) || Upgrades(r) || r.isSet("follow") }

// Verb matches any of the verbs of [Request.Verb].
func Verb(verbs ...string) Match {
	return func(r Request) bool { return slices.Contains(verbs, r.Verb) }
}

// Resource matches any of the plural names, such as "configmaps".
func Resource(plurals ...string) Match {
	return func(r Request) bool { return slices.Contains(plurals, r.Resource) }
}

// Path matches paths that contain the text.
func Path(text string) Match {
	return func(r Request) bool { return strings.Contains(r.Path, text) }
}

// Not matches what m does not.
func Not(m Match) Match { return func(r Request) bool { return !m(r) } }

// First matches the first n requests that reach it, so it goes after other matches.
func First(n int) Match { return counting(func(seen int) bool { return seen <= n }) }

// Nth matches only the nth request that reaches it, counting from 1.
func Nth(n int) Match { return counting(func(seen int) bool { return seen == n }) }

// Every matches each nth request that reaches it.
func Every(n int) Match { return counting(func(seen int) bool { return seen%n == 0 }) }

func counting(wanted func(seen int) bool) Match {
	var seen atomic.Int64
	return func(Request) bool { return wanted(int(seen.Add(1))) }
}
