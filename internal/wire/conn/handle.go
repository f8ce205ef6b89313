package conn

import (
	"context"
	"fmt"

	"github.com/thole-dev/thole/internal/wire/discovery"
)

// Handle is a kind and a scope on a connection. It has no exported fields,
// since thole.Resource is the same type under another name.
type Handle struct {
	conn        *Conn
	lookUp      func(*discovery.Catalog) (discovery.Kind, error)
	choose      func(context.Context, discovery.Kind) (discovery.Kind, error)
	known       *discovery.Kind // if set, nothing is looked up
	namespace   string
	all         bool
	subresource string
}

// Handle returns a handle in the default namespace on the kind that lookUp finds.
func (c *Conn) Handle(lookUp func(*discovery.Catalog) (discovery.Kind, error)) Handle {
	return Handle{conn: c, lookUp: lookUp, namespace: c.Namespace()}
}

// HandleOn returns a handle in the default namespace on a kind that needs no discovery.
func (c *Conn) HandleOn(kind discovery.Kind) Handle {
	return Handle{conn: c, known: &kind, namespace: c.Namespace()}
}

// Conn returns the handle's connection.
func (h Handle) Conn() *Conn { return h.conn }

// Namespace returns the handle's namespace, which is empty for all of them.
func (h Handle) Namespace() string { return h.namespace }

// IsAllNamespaces reports whether the handle covers all namespaces.
func (h Handle) IsAllNamespaces() bool { return h.all }

// Subresource returns the name of the handle's subresource, if any.
func (h Handle) Subresource() string { return h.subresource }

// In returns the handle for one namespace.
func (h Handle) In(namespace string) Handle {
	h.namespace, h.all = namespace, false
	return h
}

// AllNamespaces returns the handle for all namespaces.
func (h Handle) AllNamespaces() Handle {
	h.namespace, h.all = "", true
	return h
}

// At returns the handle for a subresource.
func (h Handle) At(subresource string) Handle {
	h.subresource = subresource
	return h
}

// ChoosingVersion returns the handle on which choose, unless it is nil, may replace the kind found by another version of it.
func (h Handle) ChoosingVersion(choose func(context.Context, discovery.Kind) (discovery.Kind, error)) Handle {
	h.choose = choose
	return h
}

// Kind resolves the handle's kind. It refuses an empty namespace for a
// namespaced kind, which must never widen to all namespaces by accident.
func (h Handle) Kind(ctx context.Context) (discovery.Kind, error) {
	kind, err := h.find(ctx)
	if err == nil && h.choose != nil {
		kind, err = h.choose(ctx, kind)
	}
	if err == nil && kind.Namespaced && h.namespace == "" && !h.all {
		return kind, fmt.Errorf("%s is namespaced, and the namespace given is empty; AllNamespaces covers all", kind.Kind)
	}
	return kind, err
}

func (h Handle) find(ctx context.Context) (discovery.Kind, error) {
	if h.known != nil {
		return *h.known, nil
	}
	return h.conn.kinds.Find(ctx, h.lookUp)
}

// Namespaces returns what a read of the handle must ask for, one request
// each. The empty name stands for the whole cluster.
func (h Handle) Namespaces(kind discovery.Kind) []string {
	switch {
	case !kind.Namespaced:
		return []string{""}
	case h.all && len(h.conn.settings.AllowNamespaces) > 0:
		return h.conn.AllowedNamespaces()
	default:
		return []string{h.namespace}
	}
}

// EachNamespace calls read for each of [Handle.Namespaces], until one fails. Of several allowed
// namespaces, it skips those that are forbidden and warns of those that do not exist.
func (h Handle) EachNamespace(ctx context.Context, kind discovery.Kind, read func(namespace string) (found int, err error)) (skipped []string, err error) {
	for _, namespace := range h.Namespaces(kind) {
		found, err := read(namespace)
		switch emptyPart := h.all && namespace != "" && found == 0; {
		case err != nil && emptyPart && h.conn.Skip(kind, namespace, err):
			skipped = append(skipped, namespace)
		case err != nil:
			return skipped, err
		case emptyPart:
			h.conn.noticeEmpty(ctx, namespace)
		}
	}
	return skipped, nil
}
