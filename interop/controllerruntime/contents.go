package controllerruntime

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
)

// contents is what an informer's readers see, and its indexes.
//
// The view only says what is to be shown. Whoever comes next, a reader or the watch, brings the
// rest up to that, so an operator's index functions never run under the view's lock.
type contents struct {
	codec *objectCodec
	shown atomic.Pointer[stored.Objects]

	mu         sync.RWMutex
	objects    stored.Objects           // what the fields below are made from
	byKey      map[string]*stored.Entry // the same, but quicker to search
	unreadable stored.Objects           // the entries that have no object, and so are in no index
	indexes    map[string]*index
}

type index struct {
	valuesOf toolscache.IndexFunc
	byValue  map[string]stored.Objects
}

func newContents(c *objectCodec) *contents {
	x := &contents{codec: c, byKey: map[string]*stored.Entry{}, indexes: map[string]*index{}}
	x.shown.Store(new(stored.Objects))
	return x
}

// Field indexes have controller-runtime's names and values, since AddIndexers can make them too.
func fieldIndexName(field string) string { return "field:" + field }

func fieldIndexValue(namespace, value string) string {
	return cmp.Or(namespace, "__all_namespaces") + "/" + value
}

func fieldIndex(valuesOf client.IndexerFunc) toolscache.IndexFunc {
	return func(value any) (values []string, err error) {
		object, ok := value.(client.Object)
		if !ok {
			return nil, fmt.Errorf("a %T has no fields to index", value)
		}
		namespace := object.GetNamespace()
		for _, value := range valuesOf(object) {
			if values = append(values, fieldIndexValue("", value)); namespace != "" {
				values = append(values, fieldIndexValue(namespace, value))
			}
		}
		return values, nil
	}
}

// catchUp applies what has been shown since the last time.
func (x *contents) catchUp() {
	x.mu.Lock()
	defer x.mu.Unlock()
	shown := *x.shown.Load()
	for before, after := range treap.Diff(x.objects, shown) {
		if before != nil {
			delete(x.byKey, before.Key())
			x.file(x.indexes, before, nil)
		}
		if after != nil {
			x.byKey[after.Key()] = after
			x.file(x.indexes, after, after)
		}
	}
	x.objects = shown
}

// file sets e's key to entry, which is e or nil, under each of its values in the indexes.
func (x *contents) file(indexes map[string]*index, e, entry *stored.Entry) {
	if x.codec.fault(e) != nil {
		x.unreadable = x.unreadable.Set(e.Key(), entry)
		return
	}
	if len(indexes) == 0 {
		return
	}
	object, _ := x.codec.decode(e) // It has no fault.
	for name, index := range indexes {
		values, err := index.valuesOf(object)
		if err != nil && entry != nil {
			logger.Error(err, "An object is left out of an index", "index", name, "kind", x.codec.gvk.Kind, "object", storeKey(e))
		}
		for _, value := range values {
			if members := index.byValue[value].Set(e.Key(), entry); members.Len() == 0 {
				delete(index.byValue, value)
			} else {
				index.byValue[strings.Clone(value)] = members // It may be cut from a larger string.
			}
		}
	}
}

// lock takes the lock for reading, with everything applied that was shown before the call.
func (x *contents) lock() {
	if x.mu.RLock(); x.objects != *x.shown.Load() {
		x.mu.RUnlock()
		x.catchUp()
		x.mu.RLock()
	}
}

func (x *contents) addIndexes(indexers toolscache.Indexers) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	taken := sets.KeySet(x.indexes).Insert(toolscache.NamespaceIndex).Intersection(sets.KeySet(indexers))
	if taken.Len() > 0 {
		return fmt.Errorf("indexer conflict: %v", taken)
	}
	added := map[string]*index{}
	for name, valuesOf := range indexers {
		added[name] = &index{valuesOf, map[string]stored.Objects{}}
	}
	for _, e := range x.objects.From("") {
		x.file(added, e, e)
	}
	maps.Copy(x.indexes, added)
	return nil
}

func (x *contents) get(namespace, name string) *stored.Entry {
	key := append(append(append(make([]byte, 0, 128), namespace...), '/'), name...)
	x.lock()
	defer x.mu.RUnlock()
	return x.byKey[string(key)]
}

// selected returns the entries that a list with these options holds, in order of keys.
func (x *contents) selected(options *client.ListOptions) (iter.Seq[*stored.Entry], error) {
	prefix := ""
	if options.Namespace != "" {
		prefix = scan.Key(options.Namespace, "")
	}
	x.lock()
	defer x.mu.RUnlock()
	if options.FieldSelector == nil {
		return withLabels(entriesOf(x.objects, prefix), options.LabelSelector), nil
	}
	// Nobody can tell whether an unreadable object has the fields, and a list without it would be a claim that it has not.
	for e := range withLabels(entriesOf(x.unreadable, prefix), options.LabelSelector) {
		return nil, x.codec.fault(e)
	}
	entries, err := x.withFields(options.Namespace, options.FieldSelector.Requirements())
	return withLabels(slices.Values(entries), options.LabelSelector), err
}

// withFields needs the lock.
func (x *contents) withFields(namespace string, requirements fields.Requirements) (entries []*stored.Entry, err error) {
	for n, required := range requirements {
		name, value := fieldIndexName(required.Field), fieldIndexValue(namespace, required.Value)
		switch index := x.indexes[name]; {
		case n == 0:
			entries, err = x.indexed(name, value)
		case index == nil:
			return nil, fmt.Errorf("index with name %s does not exist", name)
		default:
			members := index.byValue[value]
			entries = slices.DeleteFunc(entries, func(e *stored.Entry) bool { return members.Get(e.Key()) == nil })
		}
		if len(entries) == 0 {
			break
		}
	}
	return entries, err
}

func noSuchIndex(name string) error {
	return fmt.Errorf("Index with name %s does not exist", name) // The capital is client-go's.
}

// indexed returns the entries under one value of an index. It needs the lock.
func (x *contents) indexed(name, value string) ([]*stored.Entry, error) {
	if name == toolscache.NamespaceIndex {
		return slices.Collect(entriesOf(x.objects, scan.Key(value, ""))), nil
	}
	index := x.indexes[name]
	if index == nil {
		return nil, noSuchIndex(name)
	}
	members := index.byValue[value]
	entries := make([]*stored.Entry, 0, members.Len())
	for key := range members.From("") {
		// An index function whose answers change leaves old entries behind, which must not be read.
		if e := x.byKey[key]; e != nil {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func entriesOf(objects stored.Objects, prefix string) iter.Seq[*stored.Entry] {
	return func(yield func(*stored.Entry) bool) {
		for _, e := range objects.WithPrefix(prefix) {
			if !yield(e) {
				return
			}
		}
	}
}

// withLabels decodes no object. A nil selector leaves out nothing.
func withLabels(entries iter.Seq[*stored.Entry], selector labels.Selector) iter.Seq[*stored.Entry] {
	if selector == nil {
		return entries
	}
	return func(yield func(*stored.Entry) bool) {
		last := new(scan.Labels)
		matches := selector.Matches(last)
		for e := range entries {
			if text := e.Labels(); text != last.Text { // Neighbours tend to have the same labels.
				last.Text = text
				matches = selector.Matches(last)
			}
			if matches && !yield(e) {
				return
			}
		}
	}
}

// storeKey returns an entry's key as client-go spells it.
func storeKey(e *stored.Entry) string { return strings.TrimPrefix(e.Key(), "/") }
