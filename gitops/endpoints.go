package gitops

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/thole-dev/thole/apply"
)

// Handler serves four paths:
//
//   - /healthz fails if a round has outlasted its timeout;
//   - /readyz succeeds while [Syncer.Run] runs and the API server answers, also on a replica that
//     is not leading, and whatever is wrong with the source;
//   - /metrics has the sync's and the process's metrics, for Prometheus;
//   - POST /fetch starts a fetch at once, if it is signed with [Options.WebhookSecret] as GitHub or GitLab
//     sign their webhooks. A replica that is not leading passes it on through the Lease.
func (s *Syncer) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /fetch", s.serveFetch)
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if deadline := s.deadline.Load(); deadline != 0 && time.Now().UnixNano() > deadline {
			http.Error(w, "a round is stuck", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
		defer cancel()
		switch {
		case !s.running.Load():
			http.Error(w, "not running", http.StatusServiceUnavailable)
		case s.client.Ping(ctx) != nil:
			http.Error(w, "the API server does not answer, or refuses the credentials", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	return mux
}

type metrics struct {
	registry                                     *prometheus.Registry
	add                                          prometheus.Registerer
	rounds, changes                              *prometheus.CounterVec
	revision                                     *prometheus.GaugeVec
	duration                                     prometheus.Histogram
	leader, synced, lastSuccess, failing, fights prometheus.Gauge
	held                                         prometheus.Gauge
	shown                                        string // the label of revision
}

func newMetrics(namespace, set string) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := prometheus.WrapRegistererWithPrefix("thole_sync_", prometheus.WrapRegistererWith(prometheus.Labels{"set": namespace + "/" + set}, registry))
	with := promauto.With(add)
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	return &metrics{
		registry: registry, add: add,
		rounds:   with.NewCounterVec(prometheus.CounterOpts{Name: "rounds_total", Help: "Rounds, by what began them and how they ended."}, []string{"trigger", "result"}),
		changes:  with.NewCounterVec(prometheus.CounterOpts{Name: "changes_total", Help: "Objects changed, by action."}, []string{"action"}),
		revision: with.NewGaugeVec(prometheus.GaugeOpts{Name: "revision_info", Help: "The last revision applied without a failure."}, []string{"revision"}),
		duration: with.NewHistogram(prometheus.HistogramOpts{
			Name: "round_duration_seconds", Help: "The time of a round, with its fetch.", Buckets: prometheus.ExponentialBuckets(0.025, 2, 15),
		}),
		leader:      gauge("leader", "1 on the replica that is leading."),
		synced:      gauge("in_sync", "1 if the set matched the source after this replica's last round."),
		lastSuccess: gauge("last_success_timestamp_seconds", "When a fetch last ended with the set matching the source."),
		failing:     gauge("failed_objects", "Objects that failed in the last round."),
		held:        gauge("held", "1 while the set is kept at a revision that it was rolled back to."),
		fights:      gauge("contested_objects", "Objects that are left alone because another writer keeps changing them."),
	}
}

// count adds a round to the counters.
func (m *metrics) count(round Round) {
	trigger, result := "fetch", "success"
	if round.Repair {
		trigger = "drift"
	}
	if round.Err != nil {
		result = "failure"
	}
	m.rounds.WithLabelValues(trigger, result).Inc()
	m.duration.Observe(round.Duration.Seconds())
	if round.Result == nil {
		return
	}
	for _, change := range round.Result.Changes {
		if change.Action.Modifies() {
			m.changes.WithLabelValues(string(change.Action)).Inc()
		}
	}
}

func (m *metrics) show(revision string) {
	if revision != m.shown {
		m.revision.Reset()
		m.revision.WithLabelValues(revision).Set(1)
		m.shown = revision
	}
}

func (m *metrics) record(round Round, status Status, fights int) {
	m.count(round)
	m.fights.Set(float64(fights))
	if m.held.Set(0); status.Hold != nil {
		m.held.Set(1)
	}
	if round.Err != nil || status.Error != "" {
		m.synced.Set(0)
	} else {
		m.synced.Set(1)
		if !round.Repair {
			m.lastSuccess.SetToCurrentTime()
		}
	}
	if m.show(status.Revision); round.Result != nil {
		m.failing.Set(float64(failures(round.Result)))
	}
}

func failures(result *apply.Result) (n int) {
	for i := range result.Changes {
		if result.Changes[i].Err != nil {
			n++
		}
	}
	return n
}
