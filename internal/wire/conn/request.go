package conn

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/yamltext"
)

// Verb is what a request does.
type Verb string

// The verbs.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Apply            Verb = "apply"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"
)

// Writes reports whether the verb can change something.
func (v Verb) Writes() bool { return v != Get && v != List && v != Watch }

func (v Verb) method() string {
	switch v {
	case Create:
		return http.MethodPost
	case Update:
		return http.MethodPut
	case Patch, Apply:
		return http.MethodPatch
	case Delete, DeleteCollection:
		return http.MethodDelete
	default:
		return http.MethodGet
	}
}

// Request is one call on a kind.
type Request struct {
	Verb Verb
	Kind discovery.Kind
	// Namespace is ignored for a cluster-scoped kind. Empty lists or watches all.
	Namespace string
	// Name may also be set on a create, for errors and the allow-list.
	Name        string
	Subresource string
	// Query gets watch=true for a watch, and the default field manager where
	// a write names none. A dry run must be asked for here, a delete's too.
	Query url.Values
	// Accept defaults to JSON, and ContentType to JSON or an apply patch.
	Accept, ContentType string
	Body                []byte
	// Repeatable marks a write that may be sent again when its reply is lost,
	// as reads, applies and dry runs always are.
	Repeatable bool
	// Trickles marks a long reply that comes in many small pieces; see [http1Transport].
	Trickles bool
	// Throttled, if set, is called each time that the server answers 429.
	Throttled func()
	// Warn, if set, gets the server's warnings in place of the client's handler.
	Warn func(string)
}

// Response is a successful reply.
type Response struct {
	Code        int
	ContentType string
	Body        []byte
}

// DryRun reports whether the request asks the server to store nothing.
func (r Request) DryRun() bool { return r.Query.Has("dryRun") }

func (r Request) repeatable() bool {
	return r.Repeatable || !r.Verb.Writes() || r.Verb == Apply || r.DryRun()
}

func (r Request) contentType() string {
	switch {
	case r.ContentType != "":
		return r.ContentType
	case r.Verb == Apply:
		return string(types.ApplyPatchType)
	default:
		return "application/json"
	}
}

// body returns what is sent. The server reads an apply patch as YAML, even if it is JSON.
func (r Request) body() []byte {
	if r.contentType() == string(types.ApplyPatchType) {
		return yamltext.Escape(r.Body)
	}
	return r.Body
}

func (r Request) scoped() Request {
	if !r.Kind.Namespaced {
		r.Namespace = ""
	}
	return r
}

// check refuses what would turn into a request for something else: a delete
// without a name deletes a collection, and ".." leaves its namespace.
func (r Request) check() error {
	collection := r.Verb == List || r.Verb == Watch || r.Verb == DeleteCollection || r.Verb == Create && r.Subresource == ""
	if r.Name == "" && !collection {
		return errors.New("no name given")
	}
	if r.Kind.Namespaced && r.Namespace == "" && r.Verb != List && r.Verb != Watch {
		return errors.New("no namespace given")
	}
	for _, part := range append([]string{r.Namespace, r.Name}, strings.Split(r.Subresource, "/")...) {
		if faults := rest.IsValidPathSegmentName(part); len(faults) > 0 {
			return fmt.Errorf("the name %q %s", part, faults[0])
		}
	}
	return nil
}

// URL returns the address of a request.
func (c *Conn) URL(r Request) *url.URL {
	u := *c.base
	if r.Kind.Group == "" {
		u.Path += "/api/" + r.Kind.Version
	} else {
		u.Path += "/apis/" + r.Kind.Group + "/" + r.Kind.Version
	}
	if r.Kind.Namespaced && r.Namespace != "" {
		u.Path += "/namespaces/" + r.Namespace
	}
	u.Path += "/" + r.Kind.Plural
	if r.Name != "" && (r.Verb != Create || r.Subresource != "") {
		u.Path += "/" + r.Name
	}
	if r.Subresource != "" {
		u.Path += "/" + r.Subresource
	}
	u.RawQuery = r.Query.Encode()
	add := func(key, value string) {
		if !r.Query.Has(key) {
			u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+key+"="+url.QueryEscape(value), "&")
		}
	}
	switch {
	case r.Verb == Watch:
		add("watch", "true")
	case r.Body != nil && r.Verb.Writes() && r.Verb.method() != http.MethodDelete:
		add("fieldManager", c.FieldManager())
	}
	return &u
}

// parse is the reverse of URL, for requests that client-go made. It reports
// false for a path that names no kind. The kind has only its URL's parts, and
// counts as namespaced only if the path says so.
func (c *Conn) parse(req *http.Request) (Request, bool) {
	parts := strings.Split(strings.Trim(strings.TrimPrefix(req.URL.Path, c.base.Path), "/"), "/")
	var gv schema.GroupVersion
	switch {
	case parts[0] == "api" && len(parts) > 2:
		gv, parts = schema.GroupVersion{Version: parts[1]}, parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		gv, parts = schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:]
	default:
		return Request{}, false
	}
	r := Request{Kind: discovery.Kind{Group: gv.Group, Version: gv.Version}, Query: req.URL.Query()}
	watch := r.Query.Get("watch") == "true"
	if parts[0] == "watch" && len(parts) > 1 {
		watch, parts = true, parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		r.Kind.Namespaced, r.Namespace, parts = true, parts[1], parts[2:]
	}
	r.Kind.Plural = parts[0]
	if len(parts) > 1 {
		r.Name, r.Subresource = parts[1], strings.Join(parts[2:], "/")
	}
	r.Verb = verbOf(req, r.Name != "", watch)
	return r, true
}

func verbOf(req *http.Request, named, watch bool) Verb {
	switch read := req.Method == http.MethodGet || req.Method == http.MethodHead; {
	case read && watch:
		return Watch
	case read && named:
		return Get
	case read:
		return List
	case req.Method == http.MethodPut:
		return Update
	case req.Method == http.MethodPatch && req.Header.Get("Content-Type") == string(types.ApplyPatchType):
		return Apply
	case req.Method == http.MethodPatch:
		return Patch
	case req.Method == http.MethodDelete && named:
		return Delete
	case req.Method == http.MethodDelete:
		return DeleteCollection
	default:
		return Create
	}
}
