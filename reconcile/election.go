package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/election"
)

// Election names a Lease that processes compete for.
//
// A process holds the Lease once, for every [Run] and [Election.Lead] that names it with the same
// Identity, or with none and the same Client. It keeps the Lease until the last of them has returned.
type Election struct {
	Client *thole.Client
	// Namespace defaults to the client's.
	Namespace, Name string
	// Identity defaults to the host's name and a random suffix. No two processes may have the same.
	Identity string
	// Duration is how long the others wait for a leader that has died: 15 s by default, at least 1 s.
	Duration time.Duration
	// Monitor, if set, also covers the functions given to Lead.
	Monitor *Monitor
}

// ErrLeadershipLost is returned by [Run] and [Election.Lead] when the Lease could not be renewed.
var ErrLeadershipLost = election.ErrLost

var errNoClient = errors.New("the election has no client")

// Lead waits until this process is the leader, calls fn and returns its error. The context of fn
// ends with ctx, or when the Lease is lost. If ctx ends first, Lead returns nil without a call.
// Failures that are tried again are logged, and Events sent at the end, as by [Run].
func (e *Election) Lead(ctx context.Context, fn func(context.Context) error) (err error) {
	if e.Client == nil {
		return errNoClient
	}
	name, monitor := "lease "+e.Name, cmp.Or(e.Monitor, new(Monitor))
	report := logFailures((*conn.Conn)(e.Client), name)
	ended, err := monitor.add(&member{name: name})
	if err != nil {
		return err
	}
	defer flushEvents(ctx, e.Client, report)
	defer func() { ended(err) }()
	return e.lead(ctx, monitor, report, fn)
}

func (e *Election) lead(ctx context.Context, monitor *Monitor, report func(Key, error), fn func(context.Context) error) error {
	lease := election.Options{
		Namespace: e.Namespace, Name: e.Name, Identity: e.Identity, Duration: e.Duration,
		OnError: func(err error) { report(Key{}, err) },
	}
	log := (*conn.Conn)(e.Client).Logger().With("lease", e.Name)
	log.InfoContext(ctx, "waiting to lead")
	monitor.countLeaders(e.Name, 0)
	return election.Share(ctx, e.Client, lease, func(ctx context.Context) error {
		log.InfoContext(ctx, "leading")
		monitor.countLeaders(e.Name, 1)
		defer monitor.countLeaders(e.Name, -1)
		return fn(ctx)
	})
}
