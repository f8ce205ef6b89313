package conn

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// AllowedNamespaces returns the sorted allow-list, or nil if there is none.
func (c *Conn) AllowedNamespaces() []string { return slices.Clone(c.settings.AllowNamespaces) }

// Permit returns the error that a request would get before it is sent: a bad
// name, or the allow-list's refusal.
func (c *Conn) Permit(r Request) error {
	r = r.scoped()
	if err := r.check(); err != nil {
		return r.Failed(err)
	}
	if why := c.objection(r); why != "" {
		return r.Failed(fmt.Errorf("%w (%s): %s", ErrNotAllowed, strings.Join(c.settings.AllowNamespaces, ", "), why))
	}
	return nil
}

// objection returns why the allow-list forbids the request, or "" if it does not.
func (c *Conn) objection(r Request) string {
	allowed := c.settings.AllowNamespaces
	switch {
	case len(allowed) == 0:
		return ""
	case r.Kind.Namespaced && r.Namespace == "":
		return "the request covers all namespaces"
	case r.Kind.Namespaced && !slices.Contains(allowed, r.Namespace):
		return fmt.Sprintf("namespace %q is not on it", r.Namespace)
	case r.Kind.Namespaced:
		return ""
	// A node's proxy reaches the pods of every namespace, whatever the method.
	case !r.Verb.Writes() && !strings.HasPrefix(r.Subresource, "proxy"):
		return ""
	// Reviews are questions in the form of a create.
	case r.Kind.Group == "authentication.k8s.io" || r.Kind.Group == "authorization.k8s.io":
		return ""
	case !c.settings.AllowClusterWrites:
		return "cluster-scoped writes are not allowed"
	case r.Kind.Group == "" && r.Kind.Plural == "namespaces" && r.Name != "" && !slices.Contains(allowed, r.Name):
		return fmt.Sprintf("namespace %q is not on it", r.Name)
	}
	return ""
}

// Skip reports whether a read of all namespaces should go on after err in one
// of the allowed ones. If so it warns, once for each namespace.
func (c *Conn) Skip(kind discovery.Kind, namespace string, err error) bool {
	if len(c.settings.AllowNamespaces) == 0 || !apierrors.IsForbidden(err) {
		return false
	}
	if c.firstTime("skip " + namespace) {
		c.Warn(fmt.Sprintf("skipping the allowed namespace %q: reading %s there is forbidden", namespace, kind.GroupResource()))
	}
	return true
}

// noticeEmpty warns once if an allowed namespace does not exist. Lists in such
// a namespace succeed, so it is called when one comes back empty.
func (c *Conn) noticeEmpty(ctx context.Context, namespace string) {
	if !c.firstTime("exists " + namespace) {
		return
	}
	if _, err := c.Do(ctx, Request{Verb: Get, Kind: builtin.V1(builtin.Namespace), Name: namespace}); apierrors.IsNotFound(err) && c.firstTime("skip "+namespace) {
		c.Warn(fmt.Sprintf("skipping the allowed namespace %q: it does not exist", namespace))
	}
}

func (c *Conn) firstTime(key string) bool {
	_, seen := c.said.LoadOrStore(key, true)
	return !seen
}

// guard applies the allow-list to the requests that client-go makes.
func (c *Conn) guard(next http.RoundTripper) http.RoundTripper {
	if len(c.settings.AllowNamespaces) == 0 {
		return next
	}
	return &guarded{c, next}
}

type guarded struct {
	conn *Conn
	next http.RoundTripper
}

func (g *guarded) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g *guarded) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := g.permit(req); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return g.next.RoundTrip(req)
}

func (g *guarded) permit(req *http.Request) error {
	if p := req.URL.Path; len(p) > 1 && path.Clean(p) != strings.TrimSuffix(p, "/") {
		return fmt.Errorf("%w: the path %q is not in its plain form", ErrNotAllowed, p)
	}
	r, ok := g.conn.parse(req)
	if !ok {
		return nil
	}
	if !r.Kind.Namespaced {
		kind, err := g.conn.kinds.Find(req.Context(), func(c *discovery.Catalog) (discovery.Kind, error) {
			return c.ByResource(r.Kind.GroupVersionResource())
		})
		if err != nil {
			return err
		}
		r.Kind = kind
	}
	return g.conn.Permit(r)
}
