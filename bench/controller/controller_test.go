// Package controller_test runs package reconcile beside controller-runtime, both with default settings.
package controller_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	crlog.SetLogger(logr.Discard())
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// pair is one controller of each library, on the ConfigMaps of one namespace. Each sends the time of every call.
type pair struct {
	name         string
	ours, theirs chan time.Time
	monitor      reconcile.Monitor
	maps         thole.Resource[corev1.ConfigMap] // of a third client, so that a change comes by the watch
}

func startPair(t testing.TB) *pair {
	ctx, c := t.Context(), sandboxtest.Client(t)
	p := &pair{name: c.Namespace(), ours: make(chan time.Time, 10), theirs: make(chan time.Time, 10), maps: thole.For[corev1.ConfigMap](sandboxtest.Client(t))}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	run := func(f func(context.Context) error) { running.Go(func() { testkit.Must(0, f(ctx)) }) }

	view := live.NewView(c)
	query := live.Track(view, thole.For[corev1.ConfigMap](c))
	run(view.Run)
	run(func(ctx context.Context) error {
		return reconcile.Run(ctx, view, query, func(context.Context, reconcile.Request[corev1.ConfigMap]) (reconcile.Result, error) {
			p.ours <- time.Now()
			return reconcile.Result{}, nil
		}, reconcile.Options{Name: p.name, Monitor: &p.monitor, Election: &reconcile.Election{Client: c, Name: p.name}})
	})

	peer := testkit.Must(manager.New(sandboxtest.RESTConfig(t), manager.Options{
		Cache:          cache.Options{DefaultNamespaces: map[string]cache.Config{c.Namespace(): {}}},
		Metrics:        server.Options{BindAddress: "0"},
		LeaderElection: true, LeaderElectionID: p.name, LeaderElectionNamespace: metav1.NamespaceDefault,
	}))
	testkit.Check(t, builder.ControllerManagedBy(peer).Named(p.name).For(&corev1.ConfigMap{}).Complete(
		crreconcile.Func(func(context.Context, crreconcile.Request) (crreconcile.Result, error) {
			p.theirs <- time.Now()
			return crreconcile.Result{}, nil
		})))
	run(peer.Start)
	p.change(t, 0)
	return p
}

// change writes the object, and returns how long after the start of the write each controller was called.
func (p *pair) change(t testing.TB, n int) (ours, theirs time.Duration) {
	started := time.Now()
	testkit.Must(p.maps.Upsert(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"n": strconv.Itoa(n)}}))
	return (<-p.ours).Sub(started), (<-p.theirs).Sub(started)
}

// The changes come up to 100 ms apart, well within the view's interval.
func BenchmarkALoneChange(b *testing.B) {
	p, random := startPair(b), rand.New(rand.NewPCG(1, 1))
	var ours, theirs []float64
	for b.Loop() {
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		our, their := p.change(b, len(ours)+1)
		ours, theirs = append(ours, our.Seconds()*1000), append(theirs, their.Seconds()*1000)
	}
	slices.Sort(ours)
	slices.Sort(theirs)
	b.ReportMetric(0, "ns/op")
	for name, at := range map[string]int{"median": len(ours) / 2, "p99": len(ours) * 99 / 100} {
		b.ReportMetric(ours[at], name+"-ms")
		b.ReportMetric(theirs[at], name+"-peer-ms")
		b.ReportMetric(ours[at]/theirs[at], name+"-ratio")
	}
}

// series describes each series about the named controller or Lease: its type, name, labels and buckets.
func series(registry prometheus.Gatherer, name string) []string {
	all := map[string]bool{}
	for _, family := range testkit.Must(registry.Gather()) {
		for _, metric := range family.GetMetric() {
			text := family.GetType().String() + " " + family.GetName()
			for _, label := range metric.GetLabel() {
				text += " " + label.GetName() + "=" + label.GetValue()
			}
			for _, bucket := range metric.GetHistogram().GetBucket() {
				text += fmt.Sprint(" ", bucket.GetUpperBound())
			}
			// The manual names these two as missing: our queue has one priority, and our Lease no count of slow renewals.
			missing := strings.Contains(text, "priority=-100") || family.GetName() == "leader_election_slowpath_total"
			if strings.Contains(text, "="+name) && !missing {
				all[text] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(all))
}

func TestTheMetricsAreControllerRuntimes(t *testing.T) {
	p := startPair(t)
	p.change(t, 1) // A second call shows that the first has been counted.
	ours, theirs := series(p.monitor.Registry(), p.name), series(metrics.Registry, p.name)
	if len(ours) == 0 || !slices.Equal(ours, theirs) {
		t.Errorf("ours:\n%s\ntheirs:\n%s", strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
	}
}
