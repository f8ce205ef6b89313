package faultproxy_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// A rig reaches one namespace's ConfigMaps through a proxy, and past it.
type rig struct {
	*faultproxy.Proxy
	t               *testing.T
	proxied, direct typedcorev1.ConfigMapInterface
}

func newRig(t *testing.T, contentType string) rig {
	t.Helper()
	t.Parallel()
	config, namespace := sandboxtest.RESTConfig(t), sandboxtest.Namespace(t)
	config.ContentType = contentType
	p := faultproxy.Start(t, config)
	return rig{
		Proxy: p, t: t,
		proxied: typedcorev1.NewForConfigOrDie(p.RESTConfig()).ConfigMaps(namespace),
		direct:  typedcorev1.NewForConfigOrDie(config).ConfigMaps(namespace),
	}
}

func create(ctx context.Context, maps typedcorev1.ConfigMapInterface, name string) error {
	_, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

func (r rig) exists(name string) bool {
	r.t.Helper()
	_, err := r.direct.Get(r.t.Context(), name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		testkit.Check(r.t, err)
	}
	return err == nil
}

// watch returns a watch through the proxy that has delivered one event.
func (r rig) watch() watch.Interface {
	r.t.Helper()
	testkit.Check(r.t, create(r.t.Context(), r.direct, "first"))
	w, err := r.proxied.Watch(r.t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	testkit.Check(r.t, err)
	r.t.Cleanup(w.Stop)
	if event := <-w.ResultChan(); event.Type != watch.Added {
		r.t.Fatalf("first event: %v", event)
	}
	return w
}

func TestRecordsRequests(t *testing.T) {
	for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		t.Run(contentType, func(t *testing.T) {
			r := newRig(t, contentType)
			testkit.Check(t, create(t.Context(), r.proxied, "a"))
			_, err := r.proxied.List(t.Context(), metav1.ListOptions{})
			testkit.Check(t, err)
			testkit.Check(t, r.proxied.Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
			testkit.Check(t, r.proxied.Delete(t.Context(), "a", metav1.DeleteOptions{}))

			var got []string
			for _, request := range r.Requests(faultproxy.Resource("configmaps")) {
				got = append(got, request.Verb+" "+request.Name+" "+http.StatusText(request.Status))
			}
			if want := "create  Created, list  OK, delete a OK, delete a OK"; strings.Join(got, ", ") != want {
				t.Errorf("recorded %q, want %q", got, want)
			}
			counts := [...]int{r.Count(faultproxy.Writes), r.Count(faultproxy.DryRuns), r.Count(faultproxy.Reads), r.MaxInFlight()}
			if want := [...]int{2, 1, 1, 1}; counts != want {
				t.Errorf("writes, dry runs, reads and most in flight are %v, want %v", counts, want)
			}
			if r.Forget(); r.Count() != 0 {
				t.Error("Forget kept requests")
			}
		})
	}
}

func TestFaultsOnAWrite(t *testing.T) {
	for name, test := range map[string]struct {
		fault       faultproxy.Fault
		takesEffect bool
	}{
		"cut":        {faultproxy.Cut(), false},
		"reset":      {faultproxy.Reset(), false},
		"refuse":     {faultproxy.Refuse(http.StatusInternalServerError, 0), false},
		"lose reply": {faultproxy.LoseReply(), true},
		"cut after":  {faultproxy.CutAfter(10), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, runtime.ContentTypeJSON)
			rule := r.Inject(test.fault, faultproxy.Writes, faultproxy.Nth(2))
			testkit.Check(t, create(t.Context(), r.proxied, "before"))
			if err := create(t.Context(), r.proxied, "hit"); err == nil {
				t.Error("the write succeeded")
			}
			testkit.Check(t, create(t.Context(), r.proxied, "after"))
			if r.exists("hit") != test.takesEffect || rule.Hits() != 1 {
				t.Errorf("took effect: %v, want %v; hits: %d", r.exists("hit"), test.takesEffect, rule.Hits())
			}
		})
	}
}

func TestStallsLastUntilTheClientGivesUp(t *testing.T) {
	for name, test := range map[string]struct {
		fault       faultproxy.Fault
		takesEffect bool
	}{
		"stall":       {faultproxy.Stall(), false},
		"delay":       {faultproxy.Delay(time.Hour), false},
		"stall reply": {faultproxy.StallReply(), true},
		"delay reply": {faultproxy.DelayReply(time.Hour), true},
		"stall after": {faultproxy.StallAfter(10), true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, runtime.ContentTypeJSON)
			r.Inject(test.fault)
			ctx, cancel := context.WithCancel(t.Context())
			result := make(chan error)
			go func() { result <- create(ctx, r.proxied, "a") }()
			testkit.Eventually(t, "the proxy has acted", func() bool { return r.Open() == 1 && r.exists("a") == test.takesEffect })
			cancel()
			if err := <-result; !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want the cancellation", err)
			}
			testkit.Eventually(t, "the proxy has acted", func() bool { return r.Open() == 0 })
		})
	}
}

func TestRefusalCarriesRetryAfter(t *testing.T) {
	r := newRig(t, runtime.ContentTypeJSON)
	rule := r.Inject(faultproxy.Refuse(http.StatusTooManyRequests, 1500*time.Millisecond))
	config, err := clientcmd.BuildConfigFromFlags("", r.Kubeconfig("default"))
	testkit.Check(t, err)
	client, err := rest.HTTPClientFor(config)
	testkit.Check(t, err)
	get := func() (int, string) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+"/api", nil)
		testkit.Check(t, err)
		resp, err := client.Do(req)
		testkit.Check(t, err)
		testkit.Check(t, resp.Body.Close())
		return resp.StatusCode, resp.Header.Get("Retry-After")
	}
	if code, after := get(); code != http.StatusTooManyRequests || after != "2" {
		t.Errorf("got %d with Retry-After %q", code, after)
	}
	rule.Remove()
	if code, _ := get(); code != http.StatusOK {
		t.Errorf("without the rule, got %d", code)
	}
}

func TestExpiresWatches(t *testing.T) {
	for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		t.Run(contentType, func(t *testing.T) {
			r := newRig(t, contentType)
			open := r.watch()
			r.ExpireOpen()
			r.Inject(faultproxy.Expire())
			later, err := r.proxied.Watch(t.Context(), metav1.ListOptions{})
			testkit.Check(t, err)
			defer later.Stop()
			for _, w := range []watch.Interface{open, later} {
				if event := <-w.ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
					t.Errorf("got %v, want 410", event)
				}
			}
			if _, err := r.proxied.List(t.Context(), metav1.ListOptions{}); !apierrors.IsResourceExpired(err) {
				t.Errorf("list: got %v, want 410", err)
			}
		})
	}
}

func TestHoldsEventsBack(t *testing.T) {
	r := newRig(t, runtime.ContentTypeProtobuf)
	w := r.watch()
	resume := r.StallOpen(faultproxy.Watches)
	r.Inject(faultproxy.DelayEvents(time.Hour), faultproxy.Watches)
	late, err := r.proxied.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	testkit.Check(t, err)
	defer late.Stop()
	testkit.Check(t, create(t.Context(), r.proxied, "second"))
	select {
	case event := <-w.ResultChan():
		t.Fatalf("a stalled watch gave %v", event)
	case event := <-late.ResultChan():
		t.Fatalf("a delayed watch gave %v", event)
	case <-time.After(300 * time.Millisecond):
	}
	resume()
	if got, ok := (<-w.ResultChan()).Object.(*corev1.ConfigMap); !ok || got.Name != "second" {
		t.Errorf("after the stall, got %v", got)
	}
}

func TestEndsAndCutsWatches(t *testing.T) {
	t.Run("end", func(t *testing.T) {
		r := newRig(t, runtime.ContentTypeJSON)
		w := r.watch()
		r.EndOpen()
		if event, open := <-w.ResultChan(); open {
			t.Errorf("got %v, want a clean end", event)
		}
	})
	t.Run("cut", func(t *testing.T) {
		r := newRig(t, runtime.ContentTypeJSON)
		w := r.watch()
		r.CutOpen(faultproxy.Watches)
		if event := <-w.ResultChan(); event.Type != watch.Error {
			t.Errorf("got %v, want an error", event)
		}
	})
}

func TestConnectionFaults(t *testing.T) {
	r := newRig(t, runtime.ContentTypeJSON)
	restore := r.Offline()
	if err := create(t.Context(), r.proxied, "a"); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("offline: got %v, want a reset", err)
	}
	restore()
	testkit.Check(t, create(t.Context(), r.proxied, "a"))

	r.SilenceConnections()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := create(ctx, r.proxied, "b"); !errors.Is(err, context.DeadlineExceeded) || r.exists("b") {
		t.Errorf("silenced: got %v, want a timeout and no object", err)
	}
}

func TestPassesUpgrades(t *testing.T) {
	t.Parallel()
	var echoes sync.WaitGroup
	defer echoes.Wait()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		echoes.Add(1)
		defer echoes.Done()
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = buffered.WriteTo(conn)
	}))
	defer echo.Close()
	p := faultproxy.Start(t, &rest.Config{Host: echo.URL})
	tlsConfig, err := rest.TLSConfigFor(p.RESTConfig())
	testkit.Check(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.RESTConfig().Host, nil)
	testkit.Check(t, err)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := (&http.Transport{TLSClientConfig: tlsConfig}).RoundTrip(req)
	testkit.Check(t, err)
	defer resp.Body.Close()

	_, err = io.WriteString(resp.Body.(io.Writer), "ping")
	testkit.Check(t, err)
	got := make([]byte, 4)
	if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != "ping" {
		t.Errorf("got %q, %v", got, err)
	}
	if cut := p.CutOpen(faultproxy.Upgrades); cut != 1 {
		t.Errorf("cut %d connections, want 1", cut)
	}
	if _, err := resp.Body.Read(got); err == nil {
		t.Error("the connection outlived the cut")
	}
}
