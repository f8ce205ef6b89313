package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

type request = reconcile.Request[corev1.ConfigMap]

// process is a client behind a fault proxy, with a running view of ConfigMaps.
type process struct {
	*testing.T
	proxy *faultproxy.Proxy
	c     *thole.Client
	view  *live.View
	maps  *live.Query[corev1.ConfigMap]
}

func start(t *testing.T) *process {
	return startLogging(t, slog.New(slog.NewTextHandler(t.Output(), nil)))
}

func startLogging(t *testing.T, log *slog.Logger) *process {
	p := &process{T: t, proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t))}
	p.c = testkit.Must(thole.Connect(thole.Config{REST: p.proxy.RESTConfig(), Namespace: sandboxtest.Namespace(t), Logger: log}))
	p.view = live.NewView(p.c, live.Interval(time.Hour)) // A controller must not wait for it.
	p.maps = live.Track(p.view, thole.For[corev1.ConfigMap](p.c))
	var running sync.WaitGroup
	running.Go(func() { _ = p.view.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return p
}

func (p *process) run(ctx context.Context, options reconcile.Options, fn reconcile.Func[corev1.ConfigMap]) <-chan error {
	result := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- reconcile.Run(ctx, p.view, p.maps, fn, options) })
	p.Cleanup(running.Wait)
	return result
}

func (p *process) create(name string) *corev1.ConfigMap {
	return testkit.Must(thole.For[corev1.ConfigMap](p.c).Create(p.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}))
}

func (p *process) patch(name, patch string) {
	testkit.Must(thole.For[corev1.ConfigMap](p.c).Patch(p.Context(), name, types.MergePatchType, []byte(patch)))
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return value
}

func expect(t *testing.T, c <-chan string, want ...string) {
	t.Helper()
	for _, want := range want {
		if got := receive(t, c); !strings.HasPrefix(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// tell reports each call as its name and whether the object exists.
func tell(calls chan<- string) reconcile.Func[corev1.ConfigMap] {
	return func(_ context.Context, r request) (reconcile.Result, error) {
		calls <- fmt.Sprint(r.Name, " ", r.Object != nil)
		return reconcile.Result{}, nil
	}
}

func TestFailuresPanicsAndRequeuesAreCalledAgain(t *testing.T) {
	t.Parallel()
	p, log, step := start(t), make(chan string, 100), 0
	p.create("a")
	options := reconcile.Options{OnError: func(key reconcile.Key, err error) { log <- key.Name + " " + err.Error() }}
	p.run(t.Context(), options, func(ctx context.Context, r request) (reconcile.Result, error) {
		switch step++; step {
		case 1:
			return reconcile.Result{}, errors.New("no luck")
		case 2:
			panic("worse")
		case 3:
			return reconcile.Result{RequeueAfter: 20 * time.Millisecond}, nil
		}
		return tell(log)(ctx, r)
	})
	expect(t, log, "a no luck", "a panic: worse", "a true")
	testkit.Must(0, thole.For[corev1.ConfigMap](p.c).Delete(t.Context(), "a"))
	expect(t, log, "a false")
}

func TestATerminalErrorWaitsForAChange(t *testing.T) {
	t.Parallel()
	p, log, mistake := start(t), make(chan string, 100), errors.New("a mistake")
	p.create("a")
	// With no backoff to speak of and one worker, a retry would come before the next object.
	options := reconcile.Options{MinBackoff: 1, OnError: func(key reconcile.Key, err error) {
		log <- fmt.Sprint(key.Name, " ", errors.Is(err, mistake) && errors.Is(err, reconcile.ErrTerminal))
	}}
	p.run(t.Context(), options, func(context.Context, request) (reconcile.Result, error) {
		return reconcile.Result{RequeueAfter: 1}, fmt.Errorf("wrapped: %w", reconcile.Terminal(mistake))
	})
	expect(t, log, "a true")
	p.create("b")
	expect(t, log, "b true")
	p.patch("a", `{"data":{"k":"v"}}`)
	expect(t, log, "a true")
	testkit.Check(t, reconcile.Terminal(nil))
}

func TestACallThatTimesOutIsRetried(t *testing.T) {
	t.Parallel()
	p, log := start(t), make(chan string, 100)
	p.create("a")
	options := reconcile.Options{Timeout: 10 * time.Millisecond, OnError: func(_ reconcile.Key, err error) { log <- err.Error() }}
	p.run(t.Context(), options, func(ctx context.Context, _ request) (reconcile.Result, error) {
		<-ctx.Done()
		return reconcile.Result{}, ctx.Err()
	})
	expect(t, log, "the call timed out after 10ms", "the call timed out after 10ms")
}

func TestWorkersRunTogetherButNeverOnOneKey(t *testing.T) {
	t.Parallel()
	p, calls, release := start(t), make(chan string, 100), make(chan struct{})
	var finished atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := p.run(ctx, reconcile.Options{Workers: 3}, func(ctx context.Context, r request) (reconcile.Result, error) {
		calls <- r.Name
		<-ctx.Done()
		<-release
		finished.Add(1)
		return reconcile.Result{}, nil
	})
	p.create("a")
	expect(t, calls, "a")
	testkit.Must(thole.For[corev1.ConfigMap](p.c).Patch(ctx, "a", types.MergePatchType, []byte(`{"data":{"k":"v"}}`)))
	p.create("b")
	expect(t, calls, "b")
	stop()
	close(release)
	if err := receive(t, result); err != nil || finished.Load() != 2 {
		t.Errorf("Run returned %v after %d calls had finished", err, finished.Load())
	}
}

func TestChildrenAndMappedObjectsTriggerCalls(t *testing.T) {
	t.Parallel()
	p, calls := start(t), make(chan string, 100)
	secrets := thole.For[corev1.Secret](p.c)
	children := live.Track(p.view, secrets.Metadata())
	byLabel := reconcile.Map(children, func(s *metav1.PartialObjectMetadata) (keys []reconcile.Key) {
		if name := s.Labels["for"]; name != "" {
			keys = append(keys, reconcile.Key{Namespace: "elsewhere", Name: name}, reconcile.Key{Namespace: s.Namespace, Name: name})
		}
		return keys
	})
	owner := p.create("owner")
	p.run(t.Context(), reconcile.Options{Triggers: []reconcile.Trigger{reconcile.Owned(children), byLabel}}, tell(calls))
	expect(t, calls, "owner true")
	testkit.Must(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "child", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "other.example.com/v1", Kind: "ConfigMap", Name: "stranger", UID: "1"},
		{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: owner.UID},
	}}}))
	expect(t, calls, "owner true")
	testkit.Must(secrets.Patch(t.Context(), "child", types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null,"labels":{"for":"absent"}}}`)))
	expect(t, calls, "owner true", "absent false")
}

func TestCallsWaitWhileAQueryCannotBeTrusted(t *testing.T) {
	t.Parallel()
	p, log := start(t), make(chan string, 100)
	refusal := p.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("secrets"))
	children := live.Track(p.view, thole.For[corev1.Secret](p.c))
	p.create("a")
	options := reconcile.Options{Triggers: []reconcile.Trigger{reconcile.Owned(children)}, OnError: func(_ reconcile.Key, err error) { log <- err.Error() }}
	p.run(t.Context(), options, func(_ context.Context, r request) (reconcile.Result, error) {
		log <- string(children.Status(r.Snapshot).State)
		return reconcile.Result{}, nil
	})
	expect(t, log, "waiting for a query that is forbidden")
	refusal.Remove()
	expect(t, log, "current")
}

func TestMistakesEndTheRun(t *testing.T) {
	t.Parallel()
	p := start(t)
	foreign := live.Track(live.NewView(p.c), thole.For[corev1.Secret](p.c))
	failed := live.Track(p.view, thole.For[corev1.Secret](p.c), thole.Fields("no.such=x"))
	for want, options := range map[string]reconcile.Options{
		"Workers":                     {Workers: -1},
		"back off":                    {MinBackoff: time.Hour, MaxBackoff: time.Second},
		"no client":                   {Election: &reconcile.Election{Name: "x"}},
		"a name":                      {Election: &reconcile.Election{Client: p.c}},
		"not found":                   {Election: &reconcile.Election{Client: p.c, Namespace: "absent", Name: "x"}},
		"another view":                {Triggers: []reconcile.Trigger{reconcile.Owned(foreign)}},
		"is negative":                 {Timeout: -1},
		"a filter takes a *v1.Secret": {Filters: []reconcile.Filter{reconcile.AnyOf(reconcile.When(func(_, _ *corev1.Secret) bool { return true }))}},
		"zero value":                  {Triggers: []reconcile.Trigger{reconcile.Owned(p.maps).Filtered(reconcile.Filter{})}},
		"nor a channel":               {Triggers: []reconcile.Trigger{reconcile.Channel(nil)}},
		"no objects":                  {Triggers: []reconcile.Trigger{reconcile.Channel(make(chan reconcile.Key)).Filtered(reconcile.GenerationChanged())}},
		"no.such":                     {Triggers: []reconcile.Trigger{reconcile.Owned(failed)}},
	} {
		if err := receive(t, p.run(t.Context(), options, nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	p.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("leases"))
	if err := receive(t, p.run(t.Context(), reconcile.Options{Election: &reconcile.Election{Client: p.c, Name: "x"}}, nil)); !apierrors.IsForbidden(err) {
		t.Errorf("with no right to the Lease: %v", err)
	}
}

func TestOnlyTheLeaderIsCalledAndItsSuccessorSeesItsWrites(t *testing.T) {
	t.Parallel()
	first, second := start(t), start(t)
	firstCalls, secondCalls := make(chan string, 100), make(chan string, 100)
	first.create("a")
	ctx, resign := context.WithCancel(t.Context())
	defer resign()
	// The successor can come in time only if the Lease is released.
	firstResult := first.run(ctx, reconcile.Options{Election: &reconcile.Election{Client: first.c, Name: "lead", Duration: time.Hour}}, tell(firstCalls))
	expect(t, firstCalls, "a true")

	testkit.Must(0, second.view.Wait(t.Context()))
	second.proxy.StallOpen(faultproxy.Watches)
	secondResult := second.run(t.Context(), reconcile.Options{Election: &reconcile.Election{Client: second.c, Name: "lead", Duration: 6 * time.Second}},
		func(_ context.Context, r request) (reconcile.Result, error) {
			secondCalls <- fmt.Sprint(testkit.Must(second.maps.Len(r.Snapshot)), " objects")
			return reconcile.Result{}, nil
		})
	for second.proxy.Count(faultproxy.Resource("leases")) < 2 {
		time.Sleep(10 * time.Millisecond)
	}
	first.create("b")
	expect(t, firstCalls, "b true")
	if len(secondCalls) > 0 {
		t.Fatal("both lead")
	}
	resign()
	testkit.Must(0, receive(t, firstResult))
	expect(t, secondCalls, "2 objects")

	second.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Resource("leases"))
	if err := receive(t, secondResult); !errors.Is(err, reconcile.ErrLeadershipLost) {
		t.Errorf("when the Lease cannot be renewed: %v", err)
	}
}

// slowToSpread is a context whose end reaches those derived from it only when spread is closed.
type slowToSpread struct {
	context.Context
	spread <-chan struct{}
}

func (slowToSpread) Value(any) any { return nil }

func (c slowToSpread) AfterFunc(f func()) (stop func() bool) {
	return context.AfterFunc(c.Context, func() { <-c.spread; f() })
}

func TestAViewThatStopsIsAnErrorOnlyIfTheRunShouldGoOn(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.create("a")
	for _, together := range []bool{true, false} {
		view, calls, result := live.NewView(p.c), make(chan string, 100), make(chan error, 1)
		query := live.Track(view, thole.For[corev1.ConfigMap](p.c))
		viewing, stop := context.WithCancel(t.Context())
		defer stop()
		ctx, want := t.Context(), live.ErrStopped
		if together {
			ctx, want = slowToSpread{viewing, t.Context().Done()}, nil
		}
		go func() { _ = view.Run(viewing) }()
		go func() { result <- reconcile.Run(ctx, view, query, tell(calls), reconcile.Options{}) }()
		expect(t, calls, "a true")
		stop()
		testkit.Equal(t, fmt.Sprint("the result, with one context for both: ", together), receive(t, result), want)
	}
}
