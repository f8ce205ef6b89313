package live_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
)

// These tests look at the whole process, so they do not run in parallel.

func TestNoGoroutineOutlivesItsViewOrWatch(t *testing.T) {
	f := setUp(t)
	f.create(f.other, "a") // The connection's own goroutines are there from now on.
	before := goleak.IgnoreCurrent()
	ctx, stop := context.WithCancel(f.Context())
	defer stop()
	view := live.NewView(f.other)
	q := live.Track(view, maps(f.other))
	live.Track(view, thole.ForKind[slim](f.other, "nonesuch"))
	var running sync.WaitGroup
	running.Go(func() { check(view.Run(ctx)) })
	running.Go(func() {
		for range view.Updates(f.Context()) {
		}
	})
	check(view.Wait(f.deadline()))
	for range live.Watch(f.Context(), maps(f.other)) {
		break
	}
	stop()
	running.Wait()
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("net/http.(*http2ClientConn).readLoop"))
	status := q.Status(view.Snapshot())
	testkit.Equal(f, "a stopped view is stale", status.State == live.Stale && errors.Is(status.Err, live.ErrStopped), true)
}

func TestWritesToUntrackedKindsLeaveNothingBehind(t *testing.T) {
	f := setUp(t)
	writes := setting(t, "THOLE_WRITES", 20_000)
	// The server would need an hour for a million writes, so its reply is replayed with new names and versions.
	config, served := f.proxy.RESTConfig(), 0
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodPatch {
				return next.RoundTrip(r)
			}
			served++
			n := strconv.Itoa(1e9 + served)
			body := `{"apiVersion":"v1","kind":"Secret","metadata":{"namespace":"` + f.ns + `","name":"s` + n + `","uid":"` + n + `","resourceVersion":"` + n + `"}}`
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
		})
	})
	c := testkit.Must(thole.Connect(thole.Config{REST: config, Namespace: f.ns}))
	view := live.NewView(c)
	live.Track(view, maps(c))
	f.run(view)
	heapAfter := func(writes int) int64 {
		for range writes {
			testkit.Must(thole.For[corev1.Secret](c).Patch(f.Context(), "s", types.MergePatchType, []byte("{}")))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(100)
	grown := heapAfter(writes) - before
	if t.Logf("the heap grew by %d bytes", grown); grown > 256<<10 {
		t.Errorf("%d writes left %d bytes behind", writes, grown)
	}
	testkit.Equal(f, "requests for secrets", f.proxy.Count(faultproxy.Resource("secrets")), 0)
}
