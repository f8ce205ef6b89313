package reconcile

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/util/workqueue"
)

// metrics has controller-runtime's names, labels and buckets, so that its dashboards and alerts
// carry over. A test in bench/controller compares the two. It is a [workqueue.MetricsProvider].
type metrics struct {
	registry                                                   *prometheus.Registry
	calls, failures, terminal, panics, timeouts, adds, retries *prometheus.CounterVec
	workers, active, depth, unfinished, longest, leader        *prometheus.GaugeVec
	duration, waited, worked                                   *prometheus.HistogramVec
}

var (
	queueBuckets = prometheus.ExponentialBuckets(1e-8, 10, 12)
	callBuckets  = []float64{
		.005, .01, .025, .05, .1, .15, .2, .25, .3, .35, .4, .45, .5, .6, .7, .8, .9,
		1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50, 60,
	}
)

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return with.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: buckets,
			NativeHistogramBucketFactor: 1.1, NativeHistogramMaxBucketNumber: 100, NativeHistogramMinResetDuration: time.Hour,
		}, labels)
	}
	return &metrics{
		registry: registry,
		calls:    counter("controller_runtime_reconcile_total", "Calls, by how they ended.", "controller", "result"),
		failures: counter("controller_runtime_reconcile_errors_total", "Calls that failed.", "controller"),
		terminal: counter("controller_runtime_terminal_reconcile_errors_total", "Calls that failed and are not retried.", "controller"),
		panics:   counter("controller_runtime_reconcile_panics_total", "Calls that panicked.", "controller"),
		timeouts: counter("controller_runtime_reconcile_timeouts_total", "Calls that outlasted their timeout.", "controller"),
		duration: histogram("controller_runtime_reconcile_time_seconds", "The time of a call.", callBuckets, "controller"),
		workers:  gauge("controller_runtime_max_concurrent_reconciles", "Calls that may run at once.", "controller"),
		active:   gauge("controller_runtime_active_workers", "Calls in progress.", "controller"),

		depth:      gauge("workqueue_depth", "Keys that wait for a worker.", "name", "controller", "priority"),
		adds:       counter("workqueue_adds_total", "Keys put into the queue.", "name", "controller"),
		retries:    counter("workqueue_retries_total", "Keys put into the queue with a delay.", "name", "controller"),
		waited:     histogram("workqueue_queue_duration_seconds", "The time that a key waits for a worker.", queueBuckets, "name", "controller"),
		worked:     histogram("workqueue_work_duration_seconds", "The time that a worker spends on a key.", queueBuckets, "name", "controller"),
		unfinished: gauge("workqueue_unfinished_work_seconds", "The time spent so far on all keys in progress.", "name", "controller"),
		longest:    gauge("workqueue_longest_running_processor_seconds", "The time spent so far on the oldest key in progress.", "name", "controller"),

		leader: gauge("leader_election_master_status", "1 on the replica that holds the Lease.", "name"),
	}
}

func (m *metrics) NewDepthMetric(name string) workqueue.GaugeMetric {
	return m.depth.WithLabelValues(name, name, "0") // Every key has controller-runtime's default priority.
}

func (m *metrics) NewAddsMetric(name string) workqueue.CounterMetric {
	return m.adds.WithLabelValues(name, name)
}

func (m *metrics) NewRetriesMetric(name string) workqueue.CounterMetric {
	return m.retries.WithLabelValues(name, name)
}

func (m *metrics) NewLatencyMetric(name string) workqueue.HistogramMetric {
	return m.waited.WithLabelValues(name, name)
}

func (m *metrics) NewWorkDurationMetric(name string) workqueue.HistogramMetric {
	return m.worked.WithLabelValues(name, name)
}

func (m *metrics) NewUnfinishedWorkSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.unfinished.WithLabelValues(name, name)
}

func (m *metrics) NewLongestRunningProcessorSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.longest.WithLabelValues(name, name)
}

// queueStopped removes the gauges of a queue, which would keep their last values for ever.
func (m *metrics) queueStopped(name string) {
	for _, gauge := range []*prometheus.GaugeVec{m.depth, m.unfinished, m.longest} {
		gauge.DeletePartialMatch(prometheus.Labels{"controller": name})
	}
}

// callMetrics are the series of one controller's calls.
type callMetrics struct {
	succeeded, requeued, failed, failures, terminal, panics, timeouts prometheus.Counter
	active                                                            prometheus.Gauge
	duration                                                          prometheus.Observer
}

// of makes a controller's series, so that they read zero before anything has happened.
func (m *metrics) of(name string, workers int) callMetrics {
	m.workers.WithLabelValues(name).Set(float64(workers))
	m.calls.WithLabelValues(name, "requeue") // No call ends so, but dashboards ask for it.
	return callMetrics{
		succeeded: m.calls.WithLabelValues(name, "success"),
		requeued:  m.calls.WithLabelValues(name, "requeue_after"),
		failed:    m.calls.WithLabelValues(name, "error"),
		failures:  m.failures.WithLabelValues(name),
		terminal:  m.terminal.WithLabelValues(name),
		panics:    m.panics.WithLabelValues(name),
		timeouts:  m.timeouts.WithLabelValues(name),
		active:    m.active.WithLabelValues(name),
		duration:  m.duration.WithLabelValues(name),
	}
}

func (m callMetrics) count(result Result, err error) {
	switch {
	case err != nil:
		m.failed.Inc()
		m.failures.Inc()
		if errors.Is(err, ErrTerminal) {
			m.terminal.Inc()
		}
	case result.RequeueAfter > 0:
		m.requeued.Inc()
	default:
		m.succeeded.Inc()
	}
}
