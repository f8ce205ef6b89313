package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Monitor tells how the controllers of a process are doing. Give the same one to each in
// [Options.Monitor], and serve its Handler. The zero value works, and must not be copied.
type Monitor struct {
	once    sync.Once
	metrics *metrics

	mu      sync.Mutex
	members []*member
	leaders map[string]int // how many functions are leading, by the Lease's name
}

// member is a call of Run or Lead that is in progress or has failed.
type member struct {
	name           string
	unique         bool         // no other may run under its name, which labels its metrics
	ready, healthy func() error // may be nil
	failed         bool
}

// Registry returns the registry behind /metrics, to which you can add metrics of your own.
func (m *Monitor) Registry() *prometheus.Registry {
	m.once.Do(func() { m.metrics, m.leaders = newMetrics(), map[string]int{} })
	return m.metrics.registry
}

// Handler serves three paths, without authentication:
//
//   - /healthz fails once a controller has lost its Lease or ended with an error, and while a
//     call has run for more than twice [Options.Timeout];
//   - /readyz succeeds while controllers run, none has failed and all their queries are current,
//     also on a replica that is not leading;
//   - /metrics has the metrics of the queues, the calls and the Lease under controller-runtime's
//     names, and those of the process.
func (m *Monitor) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.Registry(), promhttp.HandlerOpts{}))
	for path, probe := range map[string]func() error{"/healthz": m.Healthy, "/readyz": m.Ready} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := probe(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	return mux
}

// Healthy returns why /healthz fails, or nil.
func (m *Monitor) Healthy() error {
	return m.ask(nil, func(one *member) func() error { return one.healthy })
}

// Ready returns why /readyz fails, or nil.
func (m *Monitor) Ready() error {
	return m.ask(errors.New("no controller is running"), func(one *member) func() error { return one.ready })
}

// ask gives no error's text, which anybody who can reach the port could read.
func (m *Monitor) ask(ifEmpty error, probeOf func(*member) func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.members) == 0 {
		return ifEmpty
	}
	var faults []error
	for _, one := range m.members {
		if one.failed {
			faults = append(faults, fmt.Errorf("%s: it has ended with an error", one.name))
		} else if probe := probeOf(one); probe != nil {
			if err := probe(); err != nil {
				faults = append(faults, fmt.Errorf("%s: %w", one.name, err))
			}
		}
	}
	return errors.Join(faults...)
}

// add makes one a member, in place of any that has failed under its name.
func (m *Monitor) add(one *member) (ended func(error), err error) {
	m.Registry()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.members = slices.DeleteFunc(m.members, func(other *member) bool { return other.name == one.name && other.failed })
	if one.unique && slices.ContainsFunc(m.members, func(other *member) bool { return other.name == one.name }) {
		return nil, fmt.Errorf("two controllers of one Monitor are named %q; set Options.Name", one.name)
	}
	m.members = append(m.members, one)
	return func(err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if one.failed = err != nil && !errors.Is(err, context.Canceled); !one.failed {
			m.members = slices.DeleteFunc(m.members, func(other *member) bool { return other == one })
		}
	}, nil
}

func (m *Monitor) countLeaders(lease string, change int) {
	m.Registry()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaders[lease] += change
	m.metrics.leader.WithLabelValues(lease).Set(float64(min(m.leaders[lease], 1)))
}
