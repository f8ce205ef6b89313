package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/election"
	"github.com/thole-dev/thole/status/cel"
)

// DefaultInterval is what zero stands for in [Options.Interval].
const DefaultInterval = time.Minute

// Options says how to sync. Only Set is needed.
type Options struct {
	// Set names the set, and Namespace holds its record, the Lease, the Events and the
	// objects that name no namespace. It defaults to the client's.
	Set, Namespace string
	// Interval is the time from the end of one round to the next fetch.
	Interval time.Duration
	// Timeout bounds each fetch and each apply. It defaults to [apply.DefaultTimeout].
	Timeout time.Duration

	// Apps, if set, makes it a sync of many applications. Their own timeouts then hold, but none beyond a Timeout that is given.
	Apps *Apps

	// TakeOver names the field managers of other tools whose objects may be taken into the
	// set. Naming the client's own manager takes objects from thole's other sets, as ForceConflicts does.
	TakeOver []string
	// ForceConflicts settles conflicts in our favour also on objects that are not yet members.
	ForceConflicts bool
	// These mean what they do in [apply.Options]. Wait holds only for the rounds that bring a
	// revision, until one succeeds; an object that is always recreated, or that has failed, is so once per revision.
	FieldManager                    string
	Recreate                        apply.Recreate
	AllowEmpty, AllowDataLoss, Wait bool
	Progress                        func(apply.Event)
	// So do these. Hooks cannot run always, and without a HookLog their lines go to the Logger. After
	// a rollback, on failure or by hand, the set is held at that revision until the source has other objects.
	Hooks             apply.Hooks
	HookLog           func(hook apply.ID, container, line string)
	History           int
	RollbackOnFailure bool

	// NoElection makes [Syncer.Run] start at once, without the Lease "thole-sync-SET".
	NoElection bool
	// LeaseDuration is how long the other replicas wait for a leader that has died: 15 s by default.
	LeaseDuration time.Duration

	// WebhookSecret returns the secret that a git host signs "POST /fetch" with, see [Syncer.Handler]. It is called for each request.
	WebhookSecret func(context.Context) (string, error)

	// Logger is told what each round changed or failed to. Nothing is logged without one.
	Logger *slog.Logger
	// Advise, if set, returns words to add to an error in the log and the status, such as the flag that gets past it.
	Advise func(error) string
	// Report is called after each round, and holds up the next.
	Report func(Round)
}

// Syncer keeps one set matched to one source, or a set for each application in it. The rounds of a set never overlap.
type Syncer struct {
	client  *thole.Client
	source  Source
	opts    Options
	log     *slog.Logger
	metrics *metrics
	// timeoutGiven says that the timeout is the caller's, and not the default.
	timeoutGiven bool
	// apps is the sync of applications that is under way, or that Once has ended.
	apps atomic.Pointer[appSync]

	// working has a value while a call of Run or Once is at work.
	working chan struct{}
	// deadline is when the round in progress must have ended, in Unix nanoseconds, or 0.
	deadline atomic.Int64
	running  atomic.Bool
	leading  atomic.Bool
	// called has a value when a fetch is wanted before its time.
	called chan struct{}
}

// New returns a Syncer, and sends no request.
func New(c *thole.Client, source Source, opts Options) (*Syncer, error) {
	switch problems := validation.IsDNS1123Subdomain(leaseName(opts)); {
	case opts.Set == "":
		return nil, errors.New("a sync needs the name of its set")
	case len(problems) > 0:
		return nil, fmt.Errorf("%q cannot name a set: %s", opts.Set, strings.Join(problems, "; "))
	case source == nil:
		return nil, errors.New("a sync needs a source")
	case opts.Interval < 0 || opts.Timeout < 0:
		return nil, errors.New("the interval and the timeout must not be negative")
	case opts.Hooks == apply.HooksAlways:
		return nil, errors.New("a sync cannot run hooks in every round")
	case opts.RollbackOnFailure && opts.History < 0:
		return nil, errors.New("rolling back needs a history")
	case opts.LeaseDuration != 0 && opts.LeaseDuration < time.Second:
		return nil, errors.New("the lease must last at least a second")
	}
	if err := opts.Apps.check(source); err != nil {
		return nil, err
	}
	timeoutGiven := opts.Timeout != 0
	opts.Namespace = cmp.Or(opts.Namespace, c.Namespace())
	opts.Interval = cmp.Or(opts.Interval, DefaultInterval)
	opts.Timeout = cmp.Or(opts.Timeout, apply.DefaultTimeout)
	if opts.Advise == nil {
		opts.Advise = func(error) string { return "" }
	}
	opts.FieldManager = cmp.Or(opts.FieldManager, (*conn.Conn)(c).FieldManager())
	s := &Syncer{
		client: c, source: source, opts: opts, timeoutGiven: timeoutGiven,
		log:     cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("set", opts.Namespace+"/"+opts.Set),
		metrics: newMetrics(opts.Namespace, opts.Set),
		working: make(chan struct{}, 1), called: make(chan struct{}, 1),
	}
	if opts.Apps != nil {
		s.metrics.add.MustRegister(newApplicationMetrics(s.Applications))
	}
	return s, nil
}

func leaseName(opts Options) string {
	return "thole-sync-" + path.Base(opts.Set) + opts.Apps.leaseSuffix()
}

func (s *Syncer) begin(ctx context.Context) (release func(), ok bool) {
	select {
	case s.working <- struct{}{}:
		return func() { <-s.working }, true
	case <-ctx.Done():
		return nil, false
	}
}

// Once fetches and applies one time, with no election and no watch. The error is the round's.
//
// For applications, the round has the changes of them all, and its error joins an [*ApplicationError] for each
// that is not in sync. One that has failed for want of another's objects is tried again once that has been applied.
func (s *Syncer) Once(ctx context.Context) (Round, error) {
	release, ok := s.begin(ctx)
	if !ok {
		return Round{Err: ctx.Err()}, ctx.Err()
	}
	defer release()
	round := s.syncOnce(ctx, false)
	return round, round.Err
}

// syncOnce leaves all applications alone with entryOnly.
func (s *Syncer) syncOnce(ctx context.Context, entryOnly bool) Round {
	if s.opts.Apps == nil {
		return s.newTerm().update(ctx, s.fetch(ctx, ""))
	}
	all := s.newAppSync(true, entryOnly)
	all.run(ctx)
	return all.outcome(ctx)
}

// Run syncs until ctx ends, and then returns nil. Among several replicas, only the holder of the Lease
// works. A round that fails is reported and tried again; Run itself fails only if it may not use the Lease.
func (s *Syncer) Run(ctx context.Context) error {
	release, ok := s.begin(ctx)
	if !ok {
		return nil
	}
	defer release()
	s.running.Store(true)
	defer s.running.Store(false)
	s.log.Info("started", "source", s.source.String(), "interval", s.opts.Interval.String())
	defer s.log.Info("stopped")
	if s.opts.NoElection {
		return s.lead(ctx)
	}
	lease := s.lease()
	for failures := 0; ctx.Err() == nil; {
		s.log.Info("waiting to lead", "lease", lease.Name)
		switch err := election.Run(ctx, s.client, lease, s.lead); {
		case errors.Is(err, election.ErrLost):
			s.log.Warn("no longer leading: the lease could not be renewed")
		case apierrors.IsNotFound(err):
			// The Lease's namespace may be in the source. The set's own lock keeps replicas apart meanwhile.
			if s.syncOnce(ctx, true).Err != nil {
				failures++
			}
			_ = conn.Sleep(ctx, s.pause(max(failures, 1))) // The loop ends with ctx.
		case err != nil && ctx.Err() == nil:
			return err
		}
	}
	return nil
}

func (s *Syncer) lease() election.Options {
	return election.Options{
		Namespace: s.opts.Namespace, Name: leaseName(s.opts), Duration: s.opts.LeaseDuration,
		OnError: func(err error) { s.log.Warn("cannot reach the lease", "error", err.Error()) },
		OnCall:  func() { signal(s.called) },
	}
}

// signal leaves a value in a channel with room for one, unless one is there.
func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// pause returns the time until the next fetch: after failures a second, doubling up to the interval or 10 s.
func (s *Syncer) pause(failures int) time.Duration {
	if failures == 0 {
		return s.opts.Interval
	}
	return backoff.Policy{First: min(time.Second, s.opts.Interval), Max: max(s.opts.Interval, 10*time.Second)}.Step(failures)
}

type fetched struct {
	Revision
	err  error
	took time.Duration
}

func (s *Syncer) fetchTimeout(ctx context.Context) (context.Context, func()) {
	return context.WithTimeoutCause(ctx, s.opts.Timeout, fmt.Errorf("no answer within %s", s.opts.Timeout))
}

func (s *Syncer) fetch(ctx context.Context, have string) fetched {
	ctx, cancel := s.fetchTimeout(ctx)
	defer cancel()
	start := time.Now()
	revision, err := s.source.Fetch(ctx, have)
	if err == nil && revision.ID == "" {
		err = fmt.Errorf("%s gave a revision without an ID", s.source)
	} else if err == nil {
		err = cel.Check(revision.Objects)
	}
	return fetched{revision, err, time.Since(start)}
}

// lead is the work of the replica that holds the Lease.
func (s *Syncer) lead(ctx context.Context) error {
	s.log.Info("leading")
	s.metrics.leader.Set(1)
	defer s.metrics.leader.Set(0)
	s.leading.Store(true)
	defer s.leading.Store(false)
	if s.opts.Apps == nil {
		s.keepSet(ctx)
		return nil
	}
	defer s.apps.Store(nil)
	s.newAppSync(false, false).run(ctx)
	return nil
}

// A repair gathers changes for a moment, since an edit is often several writes.
// A rest follows it, so that a busy rival cannot keep the rounds back to back.
const repairGather, repairRest = 100 * time.Millisecond, 400 * time.Millisecond

// keepSet runs rounds until ctx ends. Fetches run beside it, so that a slow remote holds up no repair.
func (s *Syncer) keepSet(ctx context.Context) {
	var background sync.WaitGroup
	defer background.Wait()
	t := s.newTerm()
	changed := make(chan struct{}, 1)
	t.ledger.changed = func() { signal(changed) }
	set := apply.Set{Namespace: s.opts.Namespace, Name: path.Base(s.opts.Set)}
	watches := &watches{client: s.client, members: set.Selector(), log: s.log, ledger: t.ledger, group: &background, running: map[watchKey]*watch{}}

	results := make(chan fetched, 1)
	fetchTimer, repairTimer := time.NewTimer(0), time.NewTimer(0)
	defer fetchTimer.Stop()
	defer repairTimer.Stop()
	var fetching bool
	var failures int
	var repairAt, restUntil time.Time
	for {
		// A call during a fetch waits for its end, since that fetch may have missed the commit.
		called := s.called
		if fetching {
			called = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-called:
			fetchTimer.Reset(0)
		case <-fetchTimer.C:
			fetching = true
			have := t.current.ID
			background.Go(func() { results <- s.fetch(ctx, have) })
		case result := <-results:
			fetching = false
			if failures++; t.update(ctx, result).Err == nil {
				failures = 0
			}
			fetchTimer.Reset(s.pause(failures))
			watches.follow(ctx, true)
		case <-changed:
		case <-repairTimer.C:
			repairAt = time.Time{}
			if due, ok := t.ledger.nextRound(); ok && !due.After(time.Now()) {
				if t.repair(ctx).Err != nil && failures == 0 && !fetching {
					failures = 1
					fetchTimer.Reset(s.pause(failures))
				}
				watches.follow(ctx, false)
				restUntil = time.Now().Add(repairRest)
			}
		}
		if due, ok := t.ledger.nextRound(); ok {
			due = latest(due, restUntil, time.Now().Add(repairGather))
			if repairAt.IsZero() || due.Before(repairAt) {
				repairAt = due
				repairTimer.Reset(time.Until(due))
			}
		}
	}
}

func latest(first time.Time, others ...time.Time) time.Time {
	for _, other := range others {
		if other.After(first) {
			first = other
		}
	}
	return first
}
