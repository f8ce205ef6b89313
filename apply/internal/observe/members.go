package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// members lists what bears the set's label: all of it if the run prunes, and otherwise where that saves requests.
func (r *Observer) members(ctx context.Context, c *Cluster) (members map[object.ID]*Object, err error) {
	if c.Record == nil {
		return map[object.ID]*Object{}, nil
	}
	if err := r.adopt(ctx, c); err != nil {
		return nil, err
	}
	kinds, counts := map[schema.GroupKind]discovery.Kind{}, map[schema.GroupKind]int{}
	for _, o := range r.Input.Objects {
		if o.Served != nil {
			kinds[o.ID.GroupKind()] = *o.Served
			counts[o.ID.GroupKind()]++
		}
	}
	wanted := c.Record.Clone()
	maps.DeleteFunc(wanted.Scope.Kinds, func(kind schema.GroupKind, _ sets.Empty) bool { return !r.Input.Prune && counts[kind] <= fewObjects })
	members, c.Unlisted, err = Labelled(ctx, r.API, wanted, kinds)
	return members, err
}

// adopt looks for a kubectl ApplySet of the same name, as long as the set has no members of its own.
func (r *Observer) adopt(ctx context.Context, c *Cluster) error {
	ref := c.Record.Ref
	if len(c.Record.Scope.Kinds) > 0 {
		return nil
	}
	catalog, err := r.API.Conn.Kinds().Catalog(ctx)
	if err != nil {
		return err
	}
	kind, err := catalog.ByName(cmp.Or(ref.Parent, "secrets"))
	if err != nil {
		return fmt.Errorf("%q cannot name a set: %w", ref.Parent+"/"+ref.Name, err)
	}
	parent, err := r.get(ctx, object.Address{ID: object.IDOf(kind.GroupKind(), ref.Namespace, ref.Name), Kind: kind}, false)
	if parent != nil {
		c.Record = c.Record.Clone()
		c.Adopting = c.Record.Adopt(parent.Meta, catalog)
	}
	// Whoever may not read the parent has not used kubectl's set.
	if conn.Denied(err) {
		return nil
	}
	return refusal.Bare(err)
}

// Labelled lists the objects within the record's scope that bear its label, and says which kinds could not be listed.
// Kinds of the input are read in the version given there, and whole if they are custom.
func Labelled(ctx context.Context, c *api.Client, record *set.Record, ofInput map[schema.GroupKind]discovery.Kind) (map[object.ID]*Object, map[schema.GroupKind]error, error) {
	var others []schema.GroupVersionKind
	for kind := range record.Scope.Kinds {
		if _, ok := ofInput[kind]; !ok {
			others = append(others, kind.WithVersion(""))
		}
	}
	catalog, err := input.CatalogWith(ctx, c.Conn, others)
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	labelled, unlisted := map[object.ID]*Object{}, map[schema.GroupKind]error{}
	parallel.Each(c.Concurrency, record.Scope.SortedKinds(), func(gk schema.GroupKind) {
		var objects []*object.Stored
		var err error
		kind, known := ofInput[gk]
		if !known {
			kind, err = catalog.ByGVK(gk.WithVersion(""))
		}
		if err == nil {
			listing := api.Listing{Kind: kind, Labels: record.Selector(), Whole: known && builtin.Custom(kind.GroupVersionKind())}
			objects, err = listMembers(ctx, c, listing, record)
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil && !errors.Is(err, thole.ErrUnknownKind) {
			unlisted[gk] = err
		}
		for _, live := range objects {
			if seen := found(kind, live); seen.ID.Namespace == "" || record.Scope.Namespaces.Has(seen.ID.Namespace) {
				labelled[seen.ID] = seen
			}
		}
	})
	for _, err := range unlisted {
		if refusal.Fatal(err) {
			return nil, nil, refusal.Bare(err)
		}
	}
	return labelled, unlisted, nil
}

// listMembers lists the record's own namespace with the rights that the record is kept with, if a tenant's do not reach there.
// That namespace is always in the scope, whether or not the set has ever had a member in it.
func listMembers(ctx context.Context, c *api.Client, l api.Listing, record *set.Record) ([]*object.Stored, error) {
	objects, err := listIn(ctx, c, l, record.Scope.Namespaces)
	if !apierrors.IsForbidden(err) || !l.Kind.Namespaced || c.Conn.Origin() == c.Conn {
		return objects, err
	}
	if objects, err = listIn(ctx, c, l, record.Scope.Namespaces.Clone().Delete(record.Ref.Namespace)); err != nil {
		return objects, err
	}
	home, err := listIn(ctx, api.New(c.Conn.Origin(), 1), l, sets.New(record.Ref.Namespace))
	return append(objects, home...), err
}

// Unseen is the error for the kinds that could not be listed, or nil if there are none.
func Unseen(unlisted map[schema.GroupKind]error) error {
	var faults []error
	for _, kind := range (set.Scope{Kinds: sets.KeySet(unlisted)}).SortedKinds() {
		faults = append(faults, fmt.Errorf("the set may have members of kind %s, which stays tracked: %w", kind, unlisted[kind]))
	}
	return errors.Join(faults...)
}
