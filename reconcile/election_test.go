package reconcile_test

import (
	"context"
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/reconcile"
)

func (p *process) election() *reconcile.Election {
	return &reconcile.Election{Client: p.c, Name: "lead"}
}

// holdLease makes the process the leader until resign is called.
func (p *process) holdLease() (resign func()) {
	ctx, stop := context.WithCancel(p.Context())
	leading, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		testkit.Must(0, p.election().Lead(ctx, func(ctx context.Context) error {
			close(leading)
			<-ctx.Done()
			return nil
		}))
	}()
	resign = func() { stop(); <-done }
	p.Cleanup(resign)
	receive(p.T, leading)
	return resign
}

func TestControllersOfOneProcessLeadTogetherUntilTheLastHasWoundDown(t *testing.T) {
	t.Parallel()
	for name, identity := range map[string]string{"by default": "", "with an identity": "pod-1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, quickCalls, slowCalls, release := start(t), make(chan string, 100), make(chan string, 100), make(chan struct{})
			election := &reconcile.Election{Client: p.c, Name: "lead", Identity: identity}
			holder := func() string {
				return *testkit.Must(thole.For[coordinationv1.Lease](p.c).Get(t.Context(), "lead")).Spec.HolderIdentity
			}
			p.create("a")
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			quick := p.run(ctx, reconcile.Options{Election: election}, tell(quickCalls))
			slow := p.run(ctx, reconcile.Options{Election: election}, func(ctx context.Context, r request) (reconcile.Result, error) {
				slowCalls <- r.Name
				select {
				case <-release:
				case <-t.Context().Done():
				}
				return reconcile.Result{}, ctx.Err()
			})
			expect(t, quickCalls, "a true")
			expect(t, slowCalls, "a")
			failure := errors.New("its own error")
			testkit.Equal(t, "what Lead returns", election.Lead(ctx, func(context.Context) error { return failure }), failure)

			stop()
			testkit.Check(t, receive(t, quick))
			testkit.Equal(t, "the Lease is free while a call goes on", holder() == "", false)
			close(release)
			testkit.Check(t, receive(t, slow))
			testkit.Equal(t, "the holder at the end", holder(), "")
		})
	}
}

func TestLeadCallsNothingOnAReplicaThatWaits(t *testing.T) {
	t.Parallel()
	start(t).holdLease()
	second := start(t)
	ctx, stop := context.WithCancel(t.Context())
	second.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { stop() }), faultproxy.Resource("leases"), faultproxy.Nth(2))
	testkit.Check(t, second.election().Lead(ctx, func(context.Context) error { return errors.New("both lead") }))
}

func TestEventsAreSentBeforeRunAndLeadReturn(t *testing.T) {
	t.Parallel()
	p := start(t)
	ref := testkit.Must(thole.ReferenceTo(p.create("a")))
	p.proxy.Inject(faultproxy.Delay(500*time.Millisecond), faultproxy.Resource("events"), faultproxy.Writes)
	stored := func() int { return len(testkit.Must(thole.For[corev1.Event](p.c).List(t.Context())).Items) }
	ctx, stop := context.WithCancel(t.Context())
	testkit.Check(t, receive(t, p.run(ctx, reconcile.Options{}, func(ctx context.Context, _ request) (reconcile.Result, error) {
		defer stop()
		return reconcile.Result{}, p.c.RecordEvent(ctx, thole.Event{Object: ref, Reason: "Ran"})
	})))
	testkit.Equal(t, "Events after Run", stored(), 1)
	testkit.Check(t, p.election().Lead(t.Context(), func(ctx context.Context) error { return p.c.RecordEvent(ctx, thole.Event{Object: ref, Reason: "Led"}) }))
	testkit.Equal(t, "Events after Lead", stored(), 2)
}
