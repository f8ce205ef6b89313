package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/record"
	"github.com/thole-dev/thole/internal/wire/codec"
)

const (
	// fewObjects are got by name rather than listed.
	fewObjects = 4
	// fewNamespaces are listed one by one rather than with all the others.
	fewNamespaces = 2
)

// found is an object's metadata on the server.
type found struct {
	address
	// live is nil if the object is absent, or if err says why that is not known.
	live *metav1.ObjectMeta
	err  error
}

// roster is what carries a set's label.
type roster struct {
	labelled map[ID]found
	// unlisted holds the kinds that may have members which were not seen.
	unlisted map[schema.GroupKind]error
}

// fatal tells an error that would meet every request from one that concerns an object or a kind.
func fatal(err error) bool {
	status, _ := refusalOf(err)
	return err != nil && !errors.Is(err, thole.ErrNotAllowed) && (status.Code == 0 || errors.Is(err, thole.ErrUnauthorized))
}

// observe learns the metadata of the input's objects and, if pruning, of all members.
func (r *run) observe(ctx context.Context) error {
	ctx, span := r.span(ctx, "apply.observe")
	defer span.End()
	if err := r.observeMembers(ctx); err != nil {
		return err
	}
	var unknown []*found
	asked := map[*item]*found{}
	for _, it := range r.items {
		it.live, it.unobserved = r.roster.labelled[it.id].live, nil
		if it.live == nil && it.served != nil {
			asked[it] = &found{address: address{it.id, *it.served}}
			unknown = append(unknown, asked[it])
		}
	}
	for _, t := range r.deletions {
		if t.kind.Plural != "" {
			unknown = append(unknown, &t.found)
		}
	}
	if err := r.lookUp(ctx, unknown); err != nil {
		return err
	}
	for it, f := range asked {
		it.live, it.unobserved = f.live, f.err
	}
	r.dependants = map[types.UID]ID{}
	for _, it := range r.items {
		if it.live != nil {
			noteOwners(r.dependants, it.id, it.live)
		}
	}
	return r.confirmKinds(ctx)
}

// confirmKinds keeps a cached catalog from hiding, until after the first write, that a CRD is gone.
func (r *run) confirmKinds(ctx context.Context) error {
	checked := map[schema.GroupKind]bool{}
	for _, it := range r.items {
		if it.live != nil || it.definition != nil || checked[it.id.GroupKind()] {
			continue
		}
		if checked[it.id.GroupKind()] = true; !custom(it.kind) {
			continue
		}
		catalog, err := r.api.conn.Kinds().Catalog(ctx)
		if err != nil {
			return err
		}
		if _, err := catalog.ByGVK(it.kind.GroupVersionKind()); err != nil {
			return it.blame(err)
		}
	}
	return nil
}

func custom(kind thole.Kind) bool {
	return !codec.BuiltIn(kind.GroupVersionKind()) && kind.GroupKind() != definitionKind && kind.GroupKind() != apiServiceKind
}

func (r *run) observeMembers(ctx context.Context) (err error) {
	r.roster = roster{}
	if r.set == nil || !r.record.Exists() {
		return nil
	}
	kinds, counts := map[schema.GroupKind]thole.Kind{}, map[schema.GroupKind]int{}
	for _, it := range r.items {
		if it.served != nil {
			kinds[it.id.GroupKind()] = *it.served
			counts[it.id.GroupKind()]++
		}
	}
	scope := r.record.Scope.Union(record.Scope{})
	for kind := range scope.Kinds {
		if !r.opts.Prune && counts[kind] <= fewObjects {
			delete(scope.Kinds, kind)
		}
	}
	r.roster, err = r.listMembers(ctx, scope, kinds)
	return err
}

// listMembers lists each kind of the scope, in the version that known has for it if any.
func (r *run) listMembers(ctx context.Context, scope record.Scope, known map[schema.GroupKind]thole.Kind) (roster, error) {
	out := roster{labelled: map[ID]found{}, unlisted: map[schema.GroupKind]error{}}
	var others []schema.GroupVersionKind
	for kind := range scope.Kinds {
		if _, ok := known[kind]; !ok {
			others = append(others, kind.WithVersion(""))
		}
	}
	catalog, err := r.catalogWith(ctx, others)
	if err != nil {
		return out, err
	}
	var mu sync.Mutex
	selectors := url.Values{"labelSelector": {record.MemberLabel + "=" + r.set.ID()}}
	each(r.opts.Concurrency, scope.SortedKinds(), func(gk schema.GroupKind) {
		var objects []*metav1.PartialObjectMetadata
		var err error
		kind, ok := known[gk]
		if !ok {
			kind, err = catalog.ByGVK(gk.WithVersion(""))
		}
		if err == nil {
			objects, err = listIn[metav1.PartialObjectMetadata](ctx, r, listing{kind: kind, selectors: selectors}, sets.List(scope.Namespaces))
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil && !errors.Is(err, thole.ErrUnknownKind) {
			out.unlisted[gk] = err
		}
		for _, object := range objects {
			if id := idOf(gk, object.Namespace, object.Name); id.Namespace == "" || scope.Namespaces.Has(id.Namespace) {
				out.labelled[id] = found{address: address{id, kind}, live: &object.ObjectMeta}
			}
		}
	})
	for _, err := range out.unlisted {
		if fatal(err) {
			return out, bare(err)
		}
	}
	return out, nil
}

// listIn lists at least the namespaces: all at once where that is allowed and saves requests.
func listIn[T any](ctx context.Context, r *run, l listing, namespaces []string) ([]*T, error) {
	if !l.kind.Namespaced || len(namespaces) > fewNamespaces && r.api.conn.AllowedNamespaces() == nil {
		objects, _, err := list[T](ctx, r.api, l)
		if !l.kind.Namespaced || !apierrors.IsForbidden(err) {
			return objects, err
		}
	}
	var mu sync.Mutex
	var all []*T
	var fault error
	each(r.opts.Concurrency, namespaces, func(namespace string) {
		l := l
		l.namespace = namespace
		objects, _, err := list[T](ctx, r.api, l)
		mu.Lock()
		defer mu.Unlock()
		if all = append(all, objects...); err != nil && !fatal(fault) {
			fault = err
		}
	})
	return all, fault
}

// unseen is the error of a run that prunes, and could not list every kind.
func (ro roster) unseen() error {
	var faults []error
	for _, kind := range (record.Scope{Kinds: sets.KeySet(ro.unlisted)}).SortedKinds() {
		faults = append(faults, fmt.Errorf("the set may have members of kind %s, which stays tracked: %w", kind, ro.unlisted[kind]))
	}
	return errors.Join(faults...)
}

// lookUp fills in each object, reading a number of others that is at most
// proportional to their own. Nothing is in a namespace that does not exist.
func (r *run) lookUp(ctx context.Context, objects []*found) error {
	var namespaces, rest []*found
	for _, f := range objects {
		f.live, f.err = nil, nil
		if f.id.GroupKind() == namespaceKind && len(objects) > fewObjects {
			namespaces = append(namespaces, f)
		} else {
			rest = append(rest, f)
		}
	}
	r.lookUpKind(ctx, namespaces)
	absent := map[string]bool{}
	for _, f := range namespaces {
		absent[f.id.Name] = f.live == nil && f.err == nil
	}
	rest = slices.DeleteFunc(rest, func(f *found) bool { return absent[f.id.Namespace] })
	each(r.opts.Concurrency, groups(rest, func(f *found) string { return f.kind.String() }), func(group []*found) {
		r.lookUpKind(ctx, group)
	})
	for _, f := range objects {
		if fatal(f.err) {
			return bare(f.err)
		}
	}
	return nil
}

func groups(objects []*found, key func(*found) string) [][]*found {
	byKey := map[string][]*found{}
	for _, f := range objects {
		byKey[key(f)] = append(byKey[key(f)], f)
	}
	return slices.Collect(maps.Values(byKey))
}

func (r *run) lookUpKind(ctx context.Context, objects []*found) {
	namespaceOf := func(f *found) string { return f.id.Namespace }
	if len(groups(objects, namespaceOf)) > 1 && r.api.conn.AllowedNamespaces() == nil {
		objects = r.lookUpByList(ctx, objects, "")
	}
	each(r.opts.Concurrency, groups(objects, namespaceOf), func(group []*found) {
		each(r.opts.Concurrency, r.lookUpByList(ctx, group, group[0].id.Namespace), func(f *found) {
			f.live, f.err = r.api.getMetadata(ctx, f.address)
		})
	})
}

// lookUpByList reads one page, and returns the objects of which it says nothing.
func (r *run) lookUpByList(ctx context.Context, objects []*found, namespace string) []*found {
	if len(objects) <= fewObjects {
		return objects
	}
	page, complete, err := r.api.listMetadata(ctx, listing{kind: objects[0].kind, namespace: namespace, most: 100 + 3*len(objects)})
	listed := make(map[[2]string]*metav1.ObjectMeta, len(page))
	for _, object := range page {
		listed[[2]string{object.Namespace, object.Name}] = &object.ObjectMeta
	}
	var rest []*found
	for _, f := range objects {
		if f.live = listed[[2]string{f.id.Namespace, f.id.Name}]; fatal(err) {
			f.err = err
		} else if f.live == nil && !complete {
			rest = append(rest, f)
		}
	}
	return rest
}
