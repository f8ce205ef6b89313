package discovery

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Cache holds a server's catalog and reloads it when it proves too old.
// At most one load runs at a time, in the goroutine of a caller that needs it.
type Cache struct {
	fetch  Fetch
	file   string
	maxAge time.Duration

	readDisk sync.Once
	loading  chan struct{} // full while a load runs
	begun    atomic.Uint64 // how many loads have begun
	current  atomic.Pointer[loaded]
	failure  atomic.Pointer[error] // of the last load that failed
}

// loaded is a catalog and the number of the load that made it, 0 for the disk's.
type loaded struct {
	catalog *Catalog
	load    uint64
	at      time.Time
}

// NewCache returns a cache for the server at that address. With a folder it
// also keeps the catalog on disk; with a maxAge it reloads catalogs older than that.
func NewCache(fetch Fetch, server, folder string, maxAge time.Duration) *Cache {
	return &Cache{fetch: fetch, file: cacheFile(folder, server), maxAge: maxAge, loading: make(chan struct{}, 1)}
}

// Catalog returns a catalog that this process had from the server itself.
func (c *Cache) Catalog(ctx context.Context) (*Catalog, error) { return c.since(ctx, 1) }

// Reload returns a catalog whose loading began after the call did.
func (c *Cache) Reload(ctx context.Context) (*Catalog, error) { return c.since(ctx, c.nextLoad()) }

// Forget drops the catalog, so that the next use loads it.
func (c *Cache) Forget() {
	c.readDisk.Do(func() {})
	c.current.Store(nil)
}

// Find looks a kind up, and on a miss once more in a catalog newer than the call.
func (c *Cache) Find(ctx context.Context, lookUp func(*Catalog) (Kind, error)) (Kind, error) {
	next := c.nextLoad()
	catalog, err := c.since(ctx, 0)
	if err != nil {
		return Kind{}, err
	}
	if kind, err := lookUp(catalog); err == nil {
		return kind, nil
	}
	if catalog, err = c.since(ctx, next); err != nil {
		return Kind{}, err
	}
	return lookUp(catalog)
}

// Expand returns the kind of that name, or else the preferred kinds of the category of that name, such as "all".
func (c *Cache) Expand(ctx context.Context, name string) (kinds []Kind, category bool, err error) {
	kind, err := c.Find(ctx, func(catalog *Catalog) (Kind, error) {
		kinds = slices.DeleteFunc(catalog.Preferred(), func(k Kind) bool { return !slices.Contains(k.Categories, strings.ToLower(name)) })
		return catalog.ByName(name)
	})
	switch {
	case err == nil:
		return []Kind{kind}, false, nil
	case errors.Is(err, ErrUnknownKind) && len(kinds) > 0:
		return kinds, true, nil
	}
	return nil, false, err
}

func (c *Cache) nextLoad() uint64 { return c.begun.Load() + 1 }

// since returns a catalog from the given load or a later one.
func (c *Cache) since(ctx context.Context, first uint64) (*Catalog, error) {
	c.readDisk.Do(func() { c.current.Store(readFile(c.file)) })
	next, earlierFailure := c.nextLoad(), c.failure.Load()
	usable := func(l *loaded) bool {
		return l != nil && l.load >= first && (c.maxAge <= 0 || l.load >= next || time.Since(l.at) < c.maxAge)
	}
	if l := c.current.Load(); usable(l) {
		return l.catalog, nil
	}
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Whoever has waited for another caller's load shares its outcome.
	if l := c.current.Load(); usable(l) {
		return l.catalog, nil
	} else if failure := c.failure.Load(); failure != earlierFailure {
		return nil, *failure
	}
	number := c.begun.Add(1)
	catalog, err := load(ctx, c.fetch)
	if err == nil {
		writeFile(c.file, catalog)
		c.current.Store(&loaded{catalog: catalog, load: number, at: time.Now()})
	} else if ctx.Err() == nil { // That this caller gave up is no reason for the others to.
		c.failure.Store(&err)
	}
	return catalog, err
}
