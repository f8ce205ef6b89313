package discovery_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/thole-dev/thole/internal/wire/discovery"
)

// documents gives the two documents of discovery, at a moment of the test's choosing.
type documents struct {
	loads atomic.Int32
	gate  chan struct{} // if set, a load waits for it to close
}

func (d *documents) fetch(ctx context.Context, path, _ string) ([]byte, error) {
	if path == "/api" {
		return []byte(`{"kind":"APIGroupDiscoveryList","items":[{"versions":[{"version":"v1","resources":[
			{"resource":"events","responseKind":{"kind":"Event"},"scope":"Namespaced","shortNames":["ev","crate"]}]}]}]}`), nil
	}
	load := d.loads.Add(1)
	if d.gate != nil {
		select {
		case <-d.gate:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return fmt.Appendf(nil, `{"kind":"APIGroupDiscoveryList","items":[
		{"metadata":{"name":"example.com"},"versions":[
			{"version":"v2","resources":[{"resource":"crates","responseKind":{"kind":"Crate"}},{"resource":"load%d","responseKind":{"kind":"Load"}}]},
			{"version":"v1","resources":[{"resource":"crates","responseKind":{"kind":"Crate"}},{"resource":"events","responseKind":{"kind":"Event"}}]}]},
		{"metadata":{"name":"metrics.example.com"},"versions":[{"version":"v1","freshness":"Stale"}]}]}`, load), nil
}

func find(ctx context.Context, cache *discovery.Cache, name string) (discovery.Kind, error) {
	return cache.Find(ctx, func(c *discovery.Catalog) (discovery.Kind, error) { return c.ByName(name) })
}

func TestNames(t *testing.T) {
	cache := discovery.NewCache(new(documents).fetch, "server", "", 0)
	for name, want := range map[string]string{
		"ev":                        "v1 Event",
		"Events":                    "v1 Event",
		"events.example":            "example.com/v1 Event",
		"crate":                     "example.com/v2 Crate", // A full name wins over a short one.
		"crates.v1.example.com":     "example.com/v1 Crate",
		"cartes":                    `the server has no kind "cartes"; did you mean "crates.example.com"?`,
		"pods":                      `the server has no kind "pods"; it may belong to metrics.example.com/v1, which is not answering`,
		"nodes.metrics.example.com": "the API metrics.example.com/v1 is registered but not answering; see APIService v1.metrics.example.com",
	} {
		kind, err := find(t.Context(), cache, name)
		got := kind.APIVersion() + " " + kind.Kind
		if err != nil {
			got = err.Error()
		}
		if got != want || errors.Is(err, discovery.ErrUnknownKind) != strings.Contains(want, "has no kind") {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestAMissWaitsForALoadThatBeganAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &documents{gate: make(chan struct{})}
		cache := discovery.NewCache(server.fetch, "server", "", 0)
		var callers sync.WaitGroup
		callers.Go(func() { _, _ = cache.Catalog(t.Context()) })
		synctest.Wait()
		for range 10 {
			callers.Go(func() {
				if _, err := find(t.Context(), cache, "load2"); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		close(server.gate)
		if callers.Wait(); server.loads.Load() != 2 {
			t.Errorf("got %d loads, want 2", server.loads.Load())
		}
	})
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &documents{gate: make(chan struct{})}
		cache := discovery.NewCache(server.fetch, "server", "", 0)
		hasty, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() { _, _ = cache.Catalog(hasty) }()
		synctest.Wait()
		time.AfterFunc(time.Minute, func() { close(server.gate) })
		if _, err := find(t.Context(), cache, "crates"); err != nil {
			t.Error(err)
		}
	})
}

func TestCallersThatWaitedShareAFailureAndLaterOnesTryAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		broken := errors.New("broken")
		cache := discovery.NewCache(func(context.Context, string, string) ([]byte, error) {
			fetches.Add(1)
			time.Sleep(time.Second)
			return nil, broken
		}, "server", "", 0)
		for round := range int32(2) {
			var callers sync.WaitGroup
			for range 10 {
				callers.Go(func() {
					if _, err := cache.Catalog(t.Context()); !errors.Is(err, broken) {
						t.Errorf("got %v", err)
					}
				})
			}
			if callers.Wait(); fetches.Load() != 2*(round+1) {
				t.Errorf("round %d: got %d fetches, want two a round", round, fetches.Load())
			}
		}
	})
}

func TestTheFileServesTheNextProcessUnlessItIsDamagedOldOrForAnotherServer(t *testing.T) {
	folder, server := t.TempDir(), new(documents)
	expect := func(when, address string, loads int32) {
		t.Helper()
		if _, err := find(t.Context(), discovery.NewCache(server.fetch, address, folder, 0), "crates"); err != nil || server.loads.Load() != loads {
			t.Errorf("%s: got %v after %d loads, want %d", when, err, server.loads.Load(), loads)
		}
	}
	expect("at first", "a", 1)
	expect("from the file", "a", 1)
	files, _ := filepath.Glob(filepath.Join(folder, "*"))
	if err := os.Truncate(files[0], 40); err != nil {
		t.Fatal(err)
	}
	expect("damaged", "a", 2)
	if err := os.Chtimes(files[0], time.Time{}, time.Now().Add(-7*time.Hour)); err != nil {
		t.Fatal(err)
	}
	expect("old", "a", 3)
	expect("another server", "b", 4)
}

func TestAWebPageIsNotTakenForAnEmptyCatalog(t *testing.T) {
	for _, page := range []string{"<html>Log in</html>", `{"status":"ok"}`, ""} {
		fetch := func(context.Context, string, string) ([]byte, error) { return []byte(page), nil }
		if _, err := discovery.NewCache(fetch, "server", "", 0).Catalog(t.Context()); err == nil || !strings.Contains(err.Error(), "check the server's address") {
			t.Errorf("%q: got %v", page, err)
		}
	}
}
