package observe

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

const (
	// fewObjects are got by name rather than listed.
	fewObjects = 4
	// fewNamespaces are listed one by one rather than with all the others.
	fewNamespaces = 2
)

func found(kind discovery.Kind, live *object.Stored) *Object {
	return &Object{Address: object.Address{ID: object.IDOf(kind.GroupKind(), live.Meta.Namespace, live.Meta.Name), Kind: kind}, Live: live}
}

// listIn lists at least the namespaces: all at once where that is allowed and saves requests.
func listIn(ctx context.Context, c *api.Client, l api.Listing, namespaces sets.Set[string]) (all []*object.Stored, fault error) {
	if !l.Kind.Namespaced || len(namespaces) > fewNamespaces && c.Conn.AllowedNamespaces() == nil {
		objects, _, err := c.Objects(ctx, l)
		if !l.Kind.Namespaced || !apierrors.IsForbidden(err) {
			return objects, err
		}
	}
	var mu sync.Mutex
	parallel.Each(c.Concurrency, sets.List(namespaces), func(namespace string) {
		l := l
		l.Namespace = namespace
		objects, _, err := c.Objects(ctx, l)
		mu.Lock()
		defer mu.Unlock()
		if all = append(all, objects...); err != nil && !refusal.Fatal(fault) {
			fault = err
		}
	})
	return all, fault
}

// lookup says how to read objects by name.
type lookup struct {
	// labels is a selector that all of the objects are known to match.
	labels string
	whole  func(object.Address) bool
}

// lookUp fills in each object, and reads a number of others that is at most proportional to their own.
func (r *Observer) lookUp(ctx context.Context, objects []*Object, how lookup) error {
	rest := objects
	if len(objects) > fewObjects {
		// Nothing is in a namespace that does not exist.
		namespaces := slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool { return !o.Is(builtin.Namespace) })
		r.lookUpKind(ctx, namespaces, how)
		absent := map[string]bool{}
		for _, o := range namespaces {
			absent[o.ID.Name] = o.Live == nil && o.Err == nil
		}
		rest = slices.DeleteFunc(slices.Clone(objects), func(o *Object) bool { return o.Is(builtin.Namespace) || absent[o.ID.Namespace] })
	}
	parallel.Each(r.API.Concurrency, groups(rest, func(o *Object) string { return fmt.Sprint(o.Kind.GroupVersionKind(), how.whole(o.Address)) }), func(group []*Object) {
		r.lookUpKind(ctx, group, how)
	})
	for _, o := range objects {
		if refusal.Fatal(o.Err) {
			return refusal.Bare(o.Err)
		}
	}
	return nil
}

func groups(objects []*Object, key func(*Object) string) [][]*Object {
	byKey := map[string][]*Object{}
	for _, o := range objects {
		byKey[key(o)] = append(byKey[key(o)], o)
	}
	return slices.Collect(maps.Values(byKey))
}

func (r *Observer) lookUpKind(ctx context.Context, objects []*Object, how lookup) {
	namespaceOf := func(o *Object) string { return o.ID.Namespace }
	if len(groups(objects, namespaceOf)) > 1 && r.API.Conn.AllowedNamespaces() == nil {
		objects = r.lookUpByList(ctx, objects, "", how)
	}
	parallel.Each(r.API.Concurrency, groups(objects, namespaceOf), func(group []*Object) {
		parallel.Each(r.API.Concurrency, r.lookUpByList(ctx, group, group[0].ID.Namespace, how), func(o *Object) {
			o.Live, o.Err = r.get(ctx, o.Address, how.whole(o.Address))
		})
	})
}

// get returns nil if the object does not exist.
func (r *Observer) get(ctx context.Context, at object.Address, whole bool) (*object.Stored, error) {
	switch {
	case r.Due != nil && !isHistory(at) && r.API.Absent(ctx, at, withoutHistory(at), *r.Due):
		return nil, nil //nolint:nilnil // Absence is an answer.
	case whole:
		return r.API.Get(ctx, at)
	}
	return r.API.GetMetadata(ctx, at)
}

func isHistory(at object.Address) bool {
	return at.Is(builtin.Secret) && strings.HasPrefix(at.ID.Name, history.NamePrefix)
}

// withoutHistory returns the selector for a list of the object's kind. The Secrets of histories are many and large.
func withoutHistory(at object.Address) string {
	if at.Is(builtin.Secret) {
		return "!" + object.HistoryLabel
	}
	return ""
}

// lookUpByList reads one page, and returns the objects of which it says nothing.
func (r *Observer) lookUpByList(ctx context.Context, objects []*Object, namespace string, how lookup) (rest []*Object) {
	if len(objects) <= fewObjects {
		return objects
	}
	first := objects[0].Address
	if how.labels == "" && !slices.ContainsFunc(objects, func(o *Object) bool { return isHistory(o.Address) }) {
		how.labels = withoutHistory(first)
	}
	page, complete, err := r.API.Objects(ctx, api.Listing{Kind: first.Kind, Namespace: namespace, Labels: how.labels, Whole: how.whole(first), Most: 100 + 3*len(objects)})
	listed := make(map[[2]string]*object.Stored, len(page))
	for _, live := range page {
		listed[[2]string{live.Meta.Namespace, live.Meta.Name}] = live
	}
	for _, o := range objects {
		if o.Live = listed[[2]string{o.ID.Namespace, o.ID.Name}]; refusal.Fatal(err) {
			o.Err = err
		} else if o.Live == nil && !complete {
			rest = append(rest, o)
		}
	}
	return rest
}
