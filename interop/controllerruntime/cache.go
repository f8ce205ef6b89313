package controllerruntime

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/discovery"
)

// viewCache is a set of informers, each made when it is first needed. Where its
// errors are worded as controller-runtime's are, that is on purpose: operators match them.
type viewCache struct {
	options cache.Options
	scopes  scopes
	conn    *conn.Conn
	kinds   sync.Map // from the schema.GroupResource of each informer to the name of its kind

	mu        sync.RWMutex
	informers map[informerKey]*informer
	running   context.Context // nil before Start
	stopped   bool
	started   *milestone
	workers   sync.WaitGroup
}

// form is one of the three ways in which a kind can be read.
type form uint8

const (
	asTyped form = iota
	asUnstructured
	asMetadata
)

// subject is a kind as the caller wants it.
type subject struct {
	gvk    schema.GroupVersionKind
	form   form
	goType reflect.Type // a pointer to a struct
}

func subjectOf(gvk schema.GroupVersionKind, example runtime.Object) subject {
	switch example.(type) {
	case runtime.Unstructured:
		return subject{gvk, asUnstructured, reflect.TypeFor[*unstructured.Unstructured]()}
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return subject{gvk, asMetadata, reflect.TypeFor[*metav1.PartialObjectMetadata]()}
	}
	return subject{gvk, asTyped, reflect.TypeOf(example)}
}

func (c *viewCache) subjectOf(object client.Object) (subject, error) {
	gvk, err := apiutil.GVKForObject(object, c.options.Scheme)
	return subjectOf(gvk, object), err
}

// informerKey names an informer. Its namespace is a key of the kind's scope.
type informerKey struct {
	gvk       schema.GroupVersionKind
	form      form
	namespace string
}

func (c *viewCache) existing(s subject, namespace string) *informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.informers[informerKey{s.gvk, s.form, namespace}]
}

// informerFor returns an informer, which it makes if need be.
func (c *viewCache) informerFor(s subject, namespace string) (*informer, error) {
	if i := c.existing(s, namespace); i != nil {
		return i, nil
	}
	mapping, err := c.options.Mapper.RESTMapping(s.gvk.GroupKind(), s.gvk.Version)
	if err == nil && s.form == asTyped {
		_, err = c.options.Scheme.New(s.gvk.GroupVersion().WithKind(s.gvk.Kind + "List"))
	}
	if err != nil {
		return nil, err
	}
	kind := discovery.Kind{
		Group: s.gvk.Group, Version: s.gvk.Version, Kind: s.gvk.Kind,
		Plural: mapping.Resource.Resource, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace,
	}
	scope := c.scopes.of(s.gvk)
	config, named := scope.namespaces[namespace]
	if !named || !kind.Namespaced {
		config = scope.whole
	}
	c.follow(kind)

	c.mu.Lock()
	defer c.mu.Unlock()
	key := informerKey{s.gvk, s.form, namespace}
	if c.informers[key] == nil {
		c.informers[key] = newInformer(c.conn, kind, s, namespace, config, c.options.DefaultWatchErrorHandler)
		c.launch(c.informers[key])
	}
	return c.informers[key], nil
}

// follow has the client's writes to a kind overheard from now on.
func (c *viewCache) follow(kind discovery.Kind) {
	c.kinds.Store(kind.GroupResource(), kind.Kind)
	if builtin.Is(kind.GroupKind(), builtin.Events) { // Two APIs write the same objects.
		for _, group := range []string{"", "events.k8s.io"} {
			c.kinds.Store(schema.GroupResource{Group: group, Resource: kind.Plural}, kind.Kind)
		}
	}
}

func (c *viewCache) kindOf(resource schema.GroupResource) string {
	known, _ := c.kinds.Load(resource)
	kind, _ := known.(string)
	return kind
}

// launch runs an informer if the cache is running. It needs the lock.
func (c *viewCache) launch(i *informer) {
	if c.running != nil && !c.stopped {
		ctx, stop := context.WithCancel(c.running)
		i.stop = stop
		c.workers.Go(func() { i.run(ctx) })
	}
}

// readable returns an informer to read from.
func (c *viewCache) readable(ctx context.Context, s subject, namespace string) (i *informer, err error) {
	if i = c.existing(s, namespace); i == nil && c.options.ReaderFailOnMissingInformer {
		return nil, &cache.ErrResourceNotCached{GVK: s.gvk}
	} else if i == nil {
		if i, err = c.informerFor(s, namespace); err != nil {
			return nil, err
		}
	}
	if !c.started.reached() {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return i, i.awaitWrites(ctx)
}

func (c *viewCache) GetInformer(ctx context.Context, object client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	s, err := c.subjectOf(object)
	if err != nil {
		return nil, err
	}
	return c.wholeKind(ctx, s, opts)
}

func (c *viewCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	example, err := c.options.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	return c.wholeKind(ctx, subjectOf(gvk, example), opts)
}

// wholeKind returns one informer for all the namespaces of a kind.
func (c *viewCache) wholeKind(ctx context.Context, s subject, opts []cache.InformerGetOption) (cache.Informer, error) {
	split, err := c.scopes.of(s.gvk).splitFor(s.gvk, c.options.Mapper)
	if err != nil {
		return nil, err
	}
	var group informerGroup
	for _, namespace := range split.all() {
		i, err := c.informerFor(s, namespace)
		if err != nil {
			return nil, err
		}
		group = append(group, i)
	}
	var options cache.InformerGetOptions
	for _, opt := range opts {
		opt(&options)
	}
	if block := options.BlockUntilSynced; (block == nil || *block) && c.started.reached() {
		for _, i := range group {
			if err := i.awaitList(ctx); err != nil {
				return nil, err
			}
		}
	}
	if len(group) == 1 {
		return group[0], nil
	}
	return &group, nil
}

func (c *viewCache) RemoveInformer(_ context.Context, object client.Object) error {
	s, err := c.subjectOf(object)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// The mapper is not asked, since an informer is often removed because its kind has gone.
	for key, i := range c.informers {
		if key.gvk == s.gvk && key.form == s.form {
			if delete(c.informers, key); i.stop != nil {
				i.stop()
			}
		}
	}
	return nil
}

func (c *viewCache) IndexField(ctx context.Context, object client.Object, field string, values client.IndexerFunc) error {
	i, err := c.GetInformer(ctx, object, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	return i.AddIndexers(toolscache.Indexers{fieldIndexName(field): fieldIndex(values)})
}

func (c *viewCache) Start(ctx context.Context) error {
	c.mu.Lock()
	if c.running != nil {
		c.mu.Unlock()
		return errors.New("informer already started")
	}
	c.running = ctx
	for _, i := range c.informers {
		c.launch(i)
	}
	c.started.reach()
	c.mu.Unlock()

	<-ctx.Done()
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	c.workers.Wait()
	return nil
}

func (c *viewCache) WaitForCacheSync(ctx context.Context) bool {
	if !c.started.wait(ctx) {
		return false
	}
	c.mu.RLock()
	informers := slices.Collect(maps.Values(c.informers))
	c.mu.RUnlock()
	return all(informers, func(i *informer) bool { return i.synced.wait(ctx) })
}

// NeedLeaderElection lets a manager that is given the cache as a runnable start it on every replica.
func (*viewCache) NeedLeaderElection() bool { return false }
