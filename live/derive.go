package live

import (
	"iter"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/internal/wire/treap"
)

// derivation computes a map from a query's objects, by applying their
// difference to the last result. It runs when a reader first needs it, so
// callers' functions never run under the view's lock or hold up a write.
type derivation struct {
	// keys returns where an object belongs in the result.
	keys func(*entry, schema.GroupVersionKind) []string

	mu     sync.Mutex
	recent [3]derived // newest first: enough for prev, next and now
}

type derived struct {
	source, result treap.Map[entry]
	gvk            schema.GroupVersionKind
}

func (d *derivation) of(source treap.Map[entry], gvk schema.GroupVersionKind) treap.Map[entry] {
	if source.Len() == 0 {
		return source
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, known := range d.recent {
		if known.source == source {
			return known.result
		}
	}
	last := d.recent[0]
	result := last.result
	for before, after := range treap.Diff(last.source, source) {
		if before != nil {
			for _, key := range d.keys(before, last.gvk) {
				result = result.Set(key, nil)
			}
		}
		if after != nil {
			for _, key := range d.keys(after, gvk) {
				result = result.Set(key, after)
			}
		}
	}
	copy(d.recent[1:], d.recent[:])
	d.recent[0] = derived{source, result, gvk}
	return result
}

// Filter returns the query narrowed to the objects that keep accepts. It shares
// the stream and the objects of q. An object that stops being accepted is a
// removal; an undecodable one stays, so that it is reported.
//
// Keep runs in the reader's goroutine, for changed objects only. Its answer must
// depend on the object alone, and it must not read the query that it defines.
func (q *Query[T]) Filter(keep func(*T) bool) *Query[T] {
	filter := &derivation{keys: func(e *entry, gvk schema.GroupVersionKind) []string {
		if object, err := decode[T](e, gvk); err == nil && !keep(object) {
			return nil
		}
		return []string{e.Key()}
	}}
	return &Query[T]{view: q.view, tracked: q.tracked, filters: append(slices.Clip(q.filters), filter)}
}

// Index finds the objects of a query by values computed from them.
type Index[T any] struct {
	query   *Query[T]
	entries derivation
}

// Index returns an index under the values that the function gives for each
// object. It can be made at any time, works on any snapshot, and leaves out
// undecodable objects. The function is bound by the rules given for [Query.Filter].
func (q *Query[T]) Index(values func(*T) []string) *Index[T] {
	return &Index[T]{query: q, entries: derivation{keys: func(e *entry, gvk schema.GroupVersionKind) []string {
		object, err := decode[T](e, gvk)
		if err != nil {
			return nil
		}
		var keys []string
		for _, value := range values(object) {
			keys = append(keys, indexPrefix(value)+e.Key())
		}
		return keys
	}}}
}

// indexPrefix starts with the length, so that no value is a prefix of another.
func indexPrefix(value string) string { return strconv.Itoa(len(value)) + ":" + value }

// Lookup yields the objects that have the value, in the order and with the errors of [Query.All].
func (x *Index[T]) Lookup(s *Snapshot, value string) iter.Seq2[*T, error] {
	t := x.query.table(s)
	return each[T](t, t.status.unreadable(), indexPrefix(value), func(t *table) treap.Map[entry] {
		return x.entries.of(x.query.objects(t), t.gvk())
	})
}
