package discovery

import (
	"context"
	"sync"
	"time"
)

// Cache holds a server's catalog and reloads it when it proves too old.
// At most one load runs at a time, in the goroutine of a caller that needs it.
type Cache struct {
	fetch  Fetch
	file   string
	maxAge time.Duration

	readDisk sync.Once
	mu       sync.Mutex
	current  *edition
	flight   *flight
	begun    uint64 // how many loads have begun
}

// edition is a catalog and the number of the load that made it, 0 for the disk's.
type edition struct {
	catalog *Catalog
	load    uint64
	at      time.Time
}

type flight struct {
	done chan struct{}
	err  error // for those who waited; nil too if the loader merely gave up
}

// NewCache returns a cache for the server at that address. With a folder it
// also keeps the catalog on disk; with a maxAge it reloads catalogs older than that.
func NewCache(fetch Fetch, server, folder string, maxAge time.Duration) *Cache {
	return &Cache{fetch: fetch, file: cacheFile(folder, server), maxAge: maxAge}
}

// Catalog returns a catalog that this process had from the server itself.
func (c *Cache) Catalog(ctx context.Context) (*Catalog, error) { return c.since(ctx, 1) }

// Reload returns a catalog whose loading began after the call did.
func (c *Cache) Reload(ctx context.Context) (*Catalog, error) { return c.since(ctx, c.nextLoad()) }

// Forget drops the catalog, so that the next use loads it.
func (c *Cache) Forget() {
	c.readDisk.Do(func() {})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = nil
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

func (c *Cache) nextLoad() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.begun + 1
}

// since returns a catalog from the given load or a later one.
func (c *Cache) since(ctx context.Context, load uint64) (*Catalog, error) {
	c.readDisk.Do(func() {
		stored := readFile(c.file)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.current = stored
	})
	next := c.nextLoad()
	for {
		c.mu.Lock()
		if e := c.current; e != nil && e.load >= load && (c.maxAge <= 0 || e.load >= next || time.Since(e.at) < c.maxAge) {
			c.mu.Unlock()
			return e.catalog, nil
		}
		f := c.flight
		if f == nil {
			c.begun++
			c.flight = &flight{done: make(chan struct{})}
			f, number := c.flight, c.begun
			c.mu.Unlock()
			return c.lead(ctx, f, number)
		}
		c.mu.Unlock()
		select {
		case <-f.done:
			if f.err != nil {
				return nil, f.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Cache) lead(ctx context.Context, f *flight, number uint64) (*Catalog, error) {
	catalog, err := load(ctx, c.fetch)
	if err == nil {
		writeFile(c.file, catalog)
	} else if ctx.Err() == nil {
		f.err = err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.current = &edition{catalog: catalog, load: number, at: time.Now()}
	}
	c.flight = nil
	close(f.done)
	return catalog, err
}
