package gitops

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// tally is what the metrics say of one application's rounds.
type tally struct {
	successes, failures, changes int
	// failed and contested count objects.
	failed, contested int
	// held counts applications.
	held int
	took time.Duration
}

func (t tally) after(round Round, of *term) tally {
	if t.took, t.contested = round.Duration, len(of.ledger.fights(time.Now())); round.Err == nil {
		t.successes++
	} else {
		t.failures++
	}
	if round.Result == nil {
		return t
	}
	t.failed = failures(round.Result)
	for _, c := range round.Result.Changes {
		if c.Action.Modifies() {
			t.changes++
		}
	}
	return t
}

// summarize sets the gauges that are about all applications. The revision is empty unless they all match it.
func (m *metrics) summarize(revision string, sum tally, fetched bool) {
	m.failing.Set(float64(sum.failed))
	m.fights.Set(float64(sum.contested))
	m.held.Set(float64(min(sum.held, 1)))
	if revision == "" {
		m.synced.Set(0)
		return
	}
	m.synced.Set(1)
	if m.show(revision); fetched {
		m.lastSuccess.SetToCurrentTime()
	}
}

// applicationMetrics makes its series as they are asked for, so that they take no memory in between and go with their applications.
type applicationMetrics struct {
	list                                                     func() []Application
	info, synced, failed, contested, rounds, changes, latest *prometheus.Desc
}

func newApplicationMetrics(list func() []Application) *applicationMetrics {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("application_"+name, help, append([]string{"kind", "application"}, labels...), nil)
	}
	return &applicationMetrics{
		list:      list,
		info:      describe("info", "The application's state, and the last revision applied without a failure.", "state", "revision"),
		synced:    describe("in_sync", "1 if the application matches the source."),
		failed:    describe("failed_objects", "Objects that failed in the application's last round."),
		contested: describe("contested_objects", "Objects that are left alone because another writer keeps changing them."),
		rounds:    describe("rounds_total", "The application's rounds, by how they ended.", "result"),
		changes:   describe("changes_total", "Objects that the application's rounds have changed."),
		latest:    describe("last_round_duration_seconds", "The time of the application's last round."),
	}
}

func (m *applicationMetrics) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.info, m.synced, m.failed, m.contested, m.rounds, m.changes, m.latest} {
		to <- desc
	}
}

func (m *applicationMetrics) Collect(to chan<- prometheus.Metric) {
	for _, a := range m.list() {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
			// A name that is not valid text has failed its application, and must not fail the scrape.
			if metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{a.Kind, a.Namespace + "/" + a.Set}, labels...)...); err == nil {
				to <- metric
			}
		}
		send(m.info, prometheus.GaugeValue, 1, string(a.State), a.Revision)
		send(m.synced, prometheus.GaugeValue, map[State]float64{StateSynced: 1}[a.State])
		send(m.failed, prometheus.GaugeValue, float64(a.tally.failed))
		send(m.contested, prometheus.GaugeValue, float64(a.tally.contested))
		send(m.rounds, prometheus.CounterValue, float64(a.tally.successes), "success")
		send(m.rounds, prometheus.CounterValue, float64(a.tally.failures), "failure")
		send(m.changes, prometheus.CounterValue, float64(a.tally.changes))
		send(m.latest, prometheus.GaugeValue, a.tally.took.Seconds())
	}
}
