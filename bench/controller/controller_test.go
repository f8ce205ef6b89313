// Package controller_test runs package reconcile beside controller-runtime, both with default settings.
package controller_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	crlog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	crreconcile "sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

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

	// These are the parts of the peer's controller. Its manager needs another fsnotify than the sandbox is built with.
	informers := testkit.Must(cache.New(sandboxtest.RESTConfig(t), cache.Options{DefaultNamespaces: map[string]cache.Config{c.Namespace(): {}}}))
	queue := priorityqueue.New[crreconcile.Request](p.name)
	t.Cleanup(queue.ShutDown)
	run(informers.Start)
	changes := source.Kind(informers, &corev1.ConfigMap{}, &handler.TypedEnqueueRequestForObject[*corev1.ConfigMap]{})
	testkit.Check(t, changes.Start(ctx, queue))
	testkit.Check(t, changes.WaitForSync(ctx))
	running.Go(func() {
		for request, shutDown := queue.Get(); !shutDown; request, shutDown = queue.Get() {
			p.theirs <- time.Now()
			queue.Done(request)
		}
	})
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

// shapes describes each metric about the named controller or Lease: its type, name, labels and buckets.
func shapes(registry prometheus.Gatherer, name string) map[string]bool {
	all := map[string]bool{}
	for _, family := range testkit.Must(registry.Gather()) {
		for _, metric := range family.GetMetric() {
			var labels, values, buckets []string
			for _, label := range metric.GetLabel() {
				labels, values = append(labels, label.GetName()), append(values, label.GetValue())
			}
			for _, bucket := range metric.GetHistogram().GetBucket() {
				buckets = append(buckets, fmt.Sprint(bucket.GetUpperBound()))
			}
			if slices.Contains(values, name) {
				all[fmt.Sprint(family.GetType(), " ", family.GetName(), labels, buckets)] = true
			}
		}
	}
	return all
}

// declaredShapes reads the metrics of calls from the peer's source, since their package is internal.
func declaredShapes() map[string]bool {
	module := testkit.Must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/controller-runtime").Output())
	code := testkit.Must(os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "pkg/internal/controller/metrics/metrics.go")))
	all := map[string]bool{}
	for _, m := range regexp.MustCompile(`(?s)New(\w+)Vec\(.*?Name: +"(\w+)"(.*?)\[\]string\{(.*?)\}`).FindAllStringSubmatch(string(code), -1) {
		var buckets []float64
		for _, bound := range regexp.MustCompile(`[\d.]+`).FindAllString(strings.TrimPrefix(regexp.MustCompile(`float64\{[^}]*`).FindString(m[3]), "float64"), -1) {
			buckets = append(buckets, testkit.Must(strconv.ParseFloat(bound, 64)))
		}
		all[fmt.Sprint(strings.ToUpper(m[1]), " ", m[2], regexp.MustCompile(`\w+`).FindAllString(m[4], -1), buckets)] = true
	}
	return all
}

func TestTheMetricsAreControllerRuntimes(t *testing.T) {
	p := startPair(t)
	p.change(t, 1) // A second call shows that the first has been counted.
	// The peer's registry has its queue, and our Lease, since it hooks into client-go's elections.
	peer := shapes(metrics.Registry, p.name)
	maps.Copy(peer, declaredShapes())
	delete(peer, "COUNTER leader_election_slowpath_total[name] []") // The manual names it as missing.
	ours, theirs := slices.Sorted(maps.Keys(shapes(p.monitor.Registry(), p.name))), slices.Sorted(maps.Keys(peer))
	if len(ours) == 0 || !slices.Equal(ours, theirs) {
		t.Errorf("ours:\n%s\ntheirs:\n%s", strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
	}
}
