package controllerruntime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/thole-dev/thole/internal/wire/stored"
)

// Controller-runtime's informers happen to be client-go's, and operators use that to get at the store or make a lister.
var _ toolscache.SharedIndexInformer = (*informer)(nil)

var (
	errStarted  = errors.New("informer has already started")
	errReadOnly = errors.New("the cache's store cannot be written to")
)

func (i *informer) GetStore() toolscache.Store           { return store{i} }
func (i *informer) GetIndexer() toolscache.Indexer       { return store{i} }
func (i *informer) GetController() toolscache.Controller { return i }

// Run and RunWithContext do nothing, as for any informer that runs already: the cache runs its own.
func (*informer) Run(<-chan struct{})            {}
func (*informer) RunWithContext(context.Context) {}

func (i *informer) LastSyncResourceVersion() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.version
}

func (i *informer) SetWatchErrorHandler(handler toolscache.WatchErrorHandler) error {
	return i.SetWatchErrorHandlerWithContext(func(_ context.Context, r *toolscache.Reflector, err error) { handler(r, err) })
}

func (i *informer) SetWatchErrorHandlerWithContext(handler toolscache.WatchErrorHandlerWithContext) error {
	return i.beforeStart(func() { i.onError = handler })
}

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	return i.beforeStart(func() { i.codec.transform = transform })
}

func (i *informer) beforeStart(change func()) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.running != nil {
		return errStarted
	}
	change()
	return nil
}

// store reads what the cache's readers see. Like client-go's, it makes no copies.
type store struct{ *informer }

func (store) Add(any) error               { return errReadOnly }
func (store) Update(any) error            { return errReadOnly }
func (store) Delete(any) error            { return errReadOnly }
func (store) Replace([]any, string) error { return errReadOnly }
func (store) Resync() error               { return nil }
func (store) Bookmark(string)             {}

func (s store) LastStoreSyncResourceVersion() string { return s.LastSyncResourceVersion() }

func (s store) Get(object any) (any, bool, error) {
	key, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(object)
	if err != nil {
		return nil, false, toolscache.KeyError{Obj: object, Err: err}
	}
	return s.GetByKey(key)
}

func (s store) GetByKey(key string) (any, bool, error) {
	namespace, name, namespaced := strings.Cut(key, "/")
	if !namespaced {
		namespace, name = "", key
	}
	e := s.contents.get(namespace, name)
	if e == nil {
		return nil, false, nil
	}
	object, err := s.shared.decode(e)
	return object, err == nil, err
}

func (s store) all() []*stored.Entry { return slices.Collect(entriesOf(*s.contents.shown.Load(), "")) }

func (s store) List() []any        { return s.objects(s.all()) }
func (s store) ListKeys() []string { return storeKeys(s.all()) }

// objects leaves out what is unreadable, which has been reported.
func (s store) objects(entries []*stored.Entry) []any {
	objects := make([]any, 0, len(entries))
	for _, e := range entries {
		if object, err := s.shared.decode(e); err == nil {
			objects = append(objects, object)
		}
	}
	return objects
}

func storeKeys(entries []*stored.Entry) []string {
	keys := make([]string, len(entries))
	for n, e := range entries {
		keys[n] = storeKey(e)
	}
	return keys
}

// under returns the entries that have any of the values in an index, each once.
func (s store) under(index string, values ...string) ([]*stored.Entry, error) {
	s.contents.lock()
	defer s.contents.mu.RUnlock()
	var all []*stored.Entry
	for _, value := range values {
		entries, err := s.contents.indexed(index, value)
		if err != nil {
			return nil, err
		}
		all = append(all, entries...)
	}
	slices.SortFunc(all, func(a, b *stored.Entry) int { return strings.Compare(a.Key(), b.Key()) })
	return slices.Compact(all), nil
}

func (s store) ByIndex(index, value string) ([]any, error) {
	entries, err := s.under(index, value)
	return s.objects(entries), err
}

func (s store) IndexKeys(index, value string) ([]string, error) {
	entries, err := s.under(index, value)
	return storeKeys(entries), err
}

func (s store) Index(index string, object any) ([]any, error) {
	valuesOf := s.GetIndexers()[index]
	if valuesOf == nil {
		return nil, noSuchIndex(index)
	}
	values, err := valuesOf(object)
	if err != nil {
		return nil, err
	}
	entries, err := s.under(index, values...)
	return s.objects(entries), err
}

func (s store) ListIndexFuncValues(index string) []string {
	s.contents.lock()
	defer s.contents.mu.RUnlock()
	if index == toolscache.NamespaceIndex {
		namespaces := sets.New[string]()
		for key := range s.contents.byKey {
			namespace, _, _ := strings.Cut(key, "/")
			namespaces.Insert(namespace)
		}
		return sets.List(namespaces)
	} else if known := s.contents.indexes[index]; known != nil {
		return slices.Sorted(maps.Keys(known.byValue))
	}
	return nil
}

func (s store) GetIndexers() toolscache.Indexers {
	s.contents.mu.RLock()
	defer s.contents.mu.RUnlock()
	indexers := toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc}
	for name, index := range s.contents.indexes {
		indexers[name] = index.valuesOf
	}
	return indexers
}
