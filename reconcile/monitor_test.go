package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
)

// answers waits until a path of the monitor gives this status and every one of the texts.
func answers(t *testing.T, m *reconcile.Monitor, path string, code int, texts ...string) {
	t.Helper()
	for _, text := range texts {
		testkit.Eventually(t, fmt.Sprint(path, " gives ", code, " with ", text), func() bool {
			reply := httptest.NewRecorder()
			m.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
			return reply.Code == code && strings.Contains(reply.Body.String(), text)
		})
	}
}

func TestMetricsCountCallsAndTheQueue(t *testing.T) {
	t.Parallel()
	p, monitor, step := start(t), new(reconcile.Monitor), 0
	p.create("a")
	p.run(t.Context(), reconcile.Options{Name: "maps", Monitor: monitor, Timeout: 2 * time.Second}, func(ctx context.Context, _ request) (reconcile.Result, error) {
		switch step++; step {
		case 1:
			panic("broken")
		case 2:
			<-ctx.Done()
			return reconcile.Result{}, ctx.Err()
		case 3:
			return reconcile.Result{RequeueAfter: time.Millisecond}, nil
		case 4:
			return reconcile.Result{}, reconcile.Terminal(errors.New("a mistake"))
		case 6:
			<-t.Context().Done()
		}
		return reconcile.Result{}, nil
	})
	answers(t, monitor, "/metrics", http.StatusOK, `controller_runtime_terminal_reconcile_errors_total{controller="maps"} 1`+"\n")
	for _, name := range []string{"b", "c", "d"} {
		p.create(name)
	}
	answers(t, monitor, "/metrics", http.StatusOK, strings.SplitAfter(`controller_runtime_reconcile_total{controller="maps",result="success"} 1
controller_runtime_reconcile_total{controller="maps",result="error"} 3
controller_runtime_reconcile_total{controller="maps",result="requeue_after"} 1
controller_runtime_reconcile_errors_total{controller="maps"} 3
controller_runtime_reconcile_panics_total{controller="maps"} 1
controller_runtime_reconcile_timeouts_total{controller="maps"} 1
controller_runtime_reconcile_time_seconds_count{controller="maps"} 5
controller_runtime_active_workers{controller="maps"} 1
controller_runtime_max_concurrent_reconciles{controller="maps"} 1
workqueue_depth{controller="maps",name="maps",priority="0"} 1
workqueue_adds_total{controller="maps",name="maps"} 7
workqueue_retries_total{controller="maps",name="maps"} 3
go_goroutines`, "\n")...)
	answers(t, monitor, "/healthz", http.StatusServiceUnavailable, "maps: a call has run for more than twice its timeout")

	err := receive(t, p.run(t.Context(), reconcile.Options{Name: "maps", Monitor: monitor}, nil))
	testkit.Equal(t, fmt.Sprint("a second of the name gives ", err), strings.Contains(fmt.Sprint(err), "set Options.Name"), true)
}

func TestProbesFollowTheQueriesAndTheLease(t *testing.T) {
	t.Parallel()
	resign := start(t).holdLease()
	p, monitor := start(t), new(reconcile.Monitor)
	answers(t, monitor, "/healthz", http.StatusOK, "ok")
	answers(t, monitor, "/readyz", http.StatusServiceUnavailable, "no controller")

	refusal := p.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("secrets"))
	children := live.Track(p.view, thole.For[corev1.Secret](p.c))
	options := reconcile.Options{Monitor: monitor, Election: p.election(), Triggers: []reconcile.Trigger{reconcile.Owned(children)}}
	p.create("a")
	stubborn, relent := context.WithCancel(t.Context())
	defer relent()
	result := p.run(t.Context(), options, func(context.Context, request) (reconcile.Result, error) {
		<-stubborn.Done()
		return reconcile.Result{}, nil
	})
	answers(t, monitor, "/readyz", http.StatusServiceUnavailable, "configmap: a query is forbidden")
	refusal.Remove()
	answers(t, monitor, "/readyz", http.StatusOK, "ok")
	answers(t, monitor, "/metrics", http.StatusOK, `leader_election_master_status{name="lead"} 0`)
	resign()
	answers(t, monitor, "/metrics", http.StatusOK, `leader_election_master_status{name="lead"} 1`, `active_workers{controller="configmap"} 1`)
	testkit.Check(t, monitor.Healthy())

	p.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Resource("leases"))
	answers(t, monitor, "/healthz", http.StatusServiceUnavailable, "leadership lost")
	relent()
	testkit.Equal(t, "lost", errors.Is(receive(t, result), reconcile.ErrLeadershipLost), true)
	answers(t, monitor, "/metrics", http.StatusOK, `leader_election_master_status{name="lead"} 0`)
	answers(t, monitor, "/healthz", http.StatusServiceUnavailable, "ended with an error")

	p.proxy.Heal()
	p.run(t.Context(), options, tell(make(chan string, 100)))
	answers(t, monitor, "/healthz", http.StatusOK, "ok")
}
