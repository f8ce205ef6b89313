package election_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/election"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

type elect = func(context.Context, *thole.Client, election.Options, func(context.Context) error) error

var leases = faultproxy.Resource("leases")

func connect(t *testing.T, p *faultproxy.Proxy) *thole.Client {
	return testkit.Must(thole.Connect(thole.Config{REST: p.RESTConfig(), Namespace: sandboxtest.Namespace(t)}))
}

func process(t *testing.T) (*thole.Client, *faultproxy.Proxy) {
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	return connect(t, p), p
}

// leader is a function that, once told to stop, goes on until it is let go.
type leader struct {
	*testing.T
	leading, told, returned chan struct{}
	stop, letGo             func()
	err                     error
}

func compete(t *testing.T, run elect, c *thole.Client, o election.Options) *leader {
	ctx, stop := context.WithCancel(t.Context())
	free := make(chan struct{})
	l := &leader{t, make(chan struct{}), make(chan struct{}), make(chan struct{}), stop, sync.OnceFunc(func() { close(free) }), nil}
	go func() {
		defer close(l.returned)
		l.err = run(ctx, c, o, func(ctx context.Context) error {
			close(l.leading)
			<-ctx.Done()
			close(l.told)
			<-free
			return nil
		})
	}()
	t.Cleanup(func() { _ = l.finish() })
	return l
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (l *leader) await(what string, c chan struct{}) {
	l.Helper()
	testkit.Eventually(l, what, func() bool { return closed(c) })
}

func (l *leader) finish() error {
	l.stop()
	l.letGo()
	l.await("it returns", l.returned)
	return l.err
}

func holder(t *testing.T) string {
	return *testkit.Must(thole.For[coordinationv1.Lease](sandboxtest.Client(t)).Get(t.Context(), "lead")).Spec.HolderIdentity
}

// twoMore waits until two further requests for the Lease have come, so that one has been answered.
func twoMore(t *testing.T, p *faultproxy.Proxy) {
	t.Helper()
	before := p.Count(leases)
	testkit.Eventually(t, "the Lease is asked for twice", func() bool { return p.Count(leases) >= before+2 })
}

func TestTheLeaseIsRenewedUntilTheLeaderHasReturnedAndThenReleased(t *testing.T) {
	t.Parallel()
	c, p := process(t)
	first := compete(t, election.Run, c, election.Options{Name: "lead", Identity: "first"})
	first.await("the first leads", first.leading)
	other, otherProxy := process(t)
	second := compete(t, election.Run, other, election.Options{Name: "lead"})
	first.stop()
	twoMore(t, p)
	twoMore(t, otherProxy)
	testkit.Equal(t, "the second leads too", closed(second.leading), false)
	testkit.Check(t, first.finish())
	testkit.Equal(t, "the first is still the holder", holder(t) == "first", false)
	second.await("the second leads", second.leading)
}

func TestRunKeepsTwoCallsOnOneClientApart(t *testing.T) {
	t.Parallel()
	c, p := process(t)
	first := compete(t, election.Run, c, election.Options{Name: "lead"})
	first.await("the first leads", first.leading)
	p.Forget()
	second := compete(t, election.Run, c, election.Options{Name: "lead"})
	testkit.Eventually(t, "the second has asked twice", func() bool { return p.Count(leases, faultproxy.Reads) >= 2 })
	testkit.Check(t, second.finish())
	testkit.Equal(t, "the second has led", closed(second.leading), false)
}

func TestTheLeaseOfADeadLeaderExpires(t *testing.T) {
	t.Parallel()
	c, _ := process(t)
	testkit.Must(thole.For[coordinationv1.Lease](c).Create(t.Context(),
		testkit.FromYAML[coordinationv1.Lease](`{metadata: {name: lead}, spec: {holderIdentity: dead, leaseDurationSeconds: 1}}`)))
	next := compete(t, election.Run, c, election.Options{Name: "lead", Identity: "next"})
	next.await("the next leads", next.leading)
	testkit.Equal(t, "holder", holder(t), "next")
}

func TestASharedLeaseIsKeptUntilTheLastHasReturned(t *testing.T) {
	t.Parallel()
	for name, identity := range map[string]string{"one client": "", "one identity and two clients": "pod-1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, p := process(t)
			o := election.Options{Name: "lead", Identity: identity}
			quick := compete(t, election.Share, c, o)
			if identity != "" {
				c = connect(t, p)
			}
			slow := compete(t, election.Share, c, o)
			quick.await("one leads", quick.leading)
			slow.await("the other leads", slow.leading)
			ours := holder(t)

			slow.stop()
			testkit.Check(t, quick.finish())
			twoMore(t, p)
			testkit.Equal(t, "the holder while one winds down", holder(t), ours)
			testkit.Check(t, slow.finish())
			testkit.Equal(t, "the holder after the last", holder(t), "")

			again := compete(t, election.Share, c, o)
			again.await("the process leads again", again.leading)
		})
	}
}

func TestALostLeaseStopsAllWhoShareItAndANewcomerWaitsForThem(t *testing.T) {
	t.Parallel()
	c, p := process(t)
	heard := make(chan error, 1000)
	o := election.Options{Name: "lead", Duration: 9 * time.Second, OnError: func(err error) { heard <- err }}
	both := []*leader{compete(t, election.Share, c, o), compete(t, election.Share, c, o)}
	for _, l := range both {
		l.await("it leads", l.leading)
	}
	p.Inject(faultproxy.Refuse(http.StatusForbidden, 0), leases)
	for _, l := range both {
		l.await("it is told to stop", l.told)
	}
	testkit.Equal(t, "the cause has been heard", len(heard) > 0 && apierrors.IsForbidden(<-heard), true)
	p.Heal()
	newcomer := compete(t, election.Share, c, o)
	for _, l := range both {
		testkit.Equal(t, "the newcomer leads early", closed(newcomer.leading), false)
		testkit.Equal(t, "lost", errors.Is(l.finish(), election.ErrLost), true)
	}
	newcomer.await("the newcomer leads", newcomer.leading)
}

func TestAFailureWhileWaitingIsHeardAndTriedAgain(t *testing.T) {
	t.Parallel()
	c, p := process(t)
	p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), leases, faultproxy.First(1))
	heard := make(chan error, 1000)
	l := compete(t, election.Run, c, election.Options{Name: "lead", OnError: func(err error) { heard <- err }})
	l.await("it leads", l.leading)
	testkit.Equal(t, "failures heard", len(heard), 1)
}

func TestWhatWaitingWouldNotCureEndsTheElection(t *testing.T) {
	t.Parallel()
	c, p := process(t)
	p.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Path("/leases/guarded"))
	running := compete(t, election.Share, c, election.Options{Name: "lead"})
	running.await("it leads", running.leading)
	for want, o := range map[string]election.Options{
		"a name":           {},
		"a second":         {Name: "brief", Duration: time.Millisecond},
		"not found":        {Name: "lead", Namespace: "absent"},
		"is invalid":       {Name: "Not_A_Name"},
		"/guarded":         {Name: "guarded"},
		"already competes": {Name: "lead", Duration: time.Minute},
	} {
		l := compete(t, election.Share, c, o)
		l.await("it gives up for "+want, l.returned)
		if l.err == nil || !strings.Contains(l.err.Error(), want) {
			t.Errorf("got %v, want an error about %q", l.err, want)
		}
	}
	testkit.Equal(t, "the one that leads was told to stop", closed(running.told), false)
}
