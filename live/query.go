package live

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
)

// Query reads the objects of one tracked query from the snapshots of its view.
// Every object that it returns is a fresh copy, which the caller may change.
// It is safe for concurrent use.
type Query[T any] struct {
	view    *View
	tracked *tracked
	filters []*derivation
}

var untracked = &table{status: Status{State: Untracked, Err: ErrUntracked}}

func (q *Query[T]) table(s *Snapshot) *table {
	if s != nil {
		if t := s.tables[q.tracked]; t != nil {
			return t
		}
	}
	return untracked
}

func (q *Query[T]) objects(t *table) treap.Map[entry] {
	objects := t.objects
	for _, filter := range q.filters {
		objects = filter.of(objects, t.gvk())
	}
	return objects
}

func (t *table) gvk() schema.GroupVersionKind { return t.status.Kind.GroupVersionKind() }

// reach returns the namespace under which objects are kept, or why it cannot be read.
func (t *table) reach(namespace string) (string, error) {
	switch err := t.status.unreadable(); {
	case err != nil:
		return "", err
	case !t.status.Kind.Namespaced:
		return "", nil
	case namespace == "":
		return "", fmt.Errorf("%s are namespaced, and no namespace was given", t.status.Kind.Plural)
	case !slices.Contains(t.namespaces, "") && !slices.Contains(t.namespaces, namespace):
		return "", fmt.Errorf("%w: it covers the %s of %q, not of %q", ErrOutOfScope, t.status.Kind.Plural, t.namespaces, namespace)
	}
	return namespace, t.refusals[namespace]
}

// Drop takes the query out of the view, with every filter and index of it.
// Earlier snapshots still hold it.
func (q *Query[T]) Drop() { q.view.drop(q.tracked) }

// Status returns the query's condition in s.
func (q *Query[T]) Status(s *Snapshot) Status {
	status := q.table(s).status
	status.Skipped = slices.Clone(status.Skipped)
	return status
}

// Len returns the number of objects in s, or why the query cannot be read.
func (q *Query[T]) Len(s *Snapshot) (int, error) {
	t := q.table(s)
	if err := t.status.unreadable(); err != nil {
		return 0, err
	}
	return q.objects(t).Len(), nil
}

// Get returns one object; the namespace is ignored for kinds that have none.
// The errors differ: apierrors.IsNotFound holds for an object that is absent from
// the query and for nothing else, apierrors.IsForbidden or [thole.ErrNotAllowed]
// for a forbidden query, and [thole.ErrUnknownKind] for a kind that is not installed.
// The others are [ErrLoading], [ErrUntracked], [ErrOutOfScope] and a [*DecodeError].
func (q *Query[T]) Get(s *Snapshot, namespace, name string) (*T, error) {
	t := q.table(s)
	namespace, err := t.reach(namespace)
	if err != nil {
		return nil, err
	}
	e := q.objects(t).Get(scan.Key(namespace, name))
	if e == nil {
		return nil, apierrors.NewNotFound(t.status.Kind.GroupResource(), name)
	}
	return decode[T](e, t.gvk())
}

// All yields every object, ordered by "namespace/name" as the server's lists
// are. An undecodable object is a [*DecodeError], and the rest follow. A query
// that cannot be read yields one error, as for [Query.Get], and never looks empty.
func (q *Query[T]) All(s *Snapshot) iter.Seq2[*T, error] {
	t := q.table(s)
	return each[T](t, t.status.unreadable(), "", q.objects)
}

// In is [Query.All] for the objects of one namespace.
func (q *Query[T]) In(s *Snapshot, namespace string) iter.Seq2[*T, error] {
	t := q.table(s)
	namespace, err := t.reach(namespace)
	return each[T](t, err, prefixOf(namespace), q.objects)
}

func each[T any](t *table, unreadable error, prefix string, objects func(*table) treap.Map[entry]) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		if unreadable != nil {
			yield(nil, unreadable)
			return
		}
		gvk := t.gvk()
		for _, e := range objects(t).WithPrefix(prefix) {
			if !yield(decode[T](e, gvk)) {
				return
			}
		}
	}
}

// List returns what [Query.All] yields, decoding on every core. If some objects
// are undecodable, it returns the others together with an error.
func (q *Query[T]) List(s *Snapshot) ([]*T, error) {
	t := q.table(s)
	if err := t.status.unreadable(); err != nil {
		return nil, err
	}
	all := q.objects(t)
	entries := make([]*entry, 0, all.Len())
	for _, e := range all.From("") {
		entries = append(entries, e)
	}
	objects, errs := make([]*T, len(entries)), make([]error, len(entries))
	decodeRange := func(from, to int) {
		for i := from; i < min(to, len(entries)); i++ {
			objects[i], errs[i] = decode[T](entries[i], t.gvk())
		}
	}
	const worthAGoroutine = 256
	share := max(worthAGoroutine, len(entries)/runtime.GOMAXPROCS(0)+1)
	var others sync.WaitGroup
	for from := share; from < len(entries); from += share {
		others.Go(func() { decodeRange(from, from+share) })
	}
	decodeRange(0, share)
	others.Wait()
	return slices.DeleteFunc(objects, func(object *T) bool { return object == nil }), errors.Join(errs...)
}

// Change is the difference in one object between two snapshots.
type Change[T any] struct {
	// Type is Added, Updated or Removed.
	Type            EventType
	Namespace, Name string
	UID             types.UID

	before, after       *entry
	beforeKind, nowKind schema.GroupVersionKind
}

// Old decodes the object as it was. It is nil for an addition.
func (c Change[T]) Old() (*T, error) { return decodeIfAny[T](c.before, c.beforeKind) }

// New decodes the object as it is. It is nil for a removal.
func (c Change[T]) New() (*T, error) { return decodeIfAny[T](c.after, c.nowKind) }

func decodeIfAny[T any](e *entry, gvk schema.GroupVersionKind) (*T, error) {
	if e == nil {
		return nil, nil
	}
	return decode[T](e, gvk)
}

// Changes yields what differs between any two snapshots, in the order of
// [Query.All]. It costs the number of changes, not of objects, and decodes nothing.
//
// Nothing is called removed just because it cannot be seen: the objects of a
// query that becomes forbidden stay as they were until it heals, and a query that
// has been dropped has no changes. Objects do go with their kind, once discovery
// confirms that it is no longer served in that version.
func (q *Query[T]) Changes(prev, next *Snapshot) iter.Seq[Change[T]] {
	return func(yield func(Change[T]) bool) {
		from, to := q.table(prev), q.table(next)
		if to == untracked {
			return
		}
		emit := func(what EventType, before, after *entry) bool {
			e := cmp.Or(after, before)
			namespace, name := splitKey(e.Key())
			return yield(Change[T]{what, namespace, name, types.UID(e.UID()), before, after, from.gvk(), to.gvk()})
		}
		for before, after := range treap.Diff(q.objects(from), q.objects(to)) {
			var more bool
			if before != nil && after != nil && before.UID() == after.UID() {
				more = stored.SameVersion(before, after) || emit(Updated, before, after)
			} else {
				more = (before == nil || emit(Removed, before, nil)) && (after == nil || emit(Added, nil, after))
			}
			if !more {
				return
			}
		}
	}
}
