package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/gitops/internal/queue"
	"github.com/thole-dev/thole/gitops/internal/snapshot"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/manifest/kustomize"
)

const (
	// roundsAtOnce keep the limiter busy. More would only hold more objects in memory.
	roundsAtOnce    = 16
	refreshesAtOnce = 4
	// Each build has a process of about 20 MiB, and two are faster than a server applies. A HelmRelease mostly waits for the network.
	buildsAtOnce, chartsAtOnce = 2, 4
	// A reading or a round that takes longer than this is taken to be waiting for something, and lets the next begin.
	readingPatience, roundPatience = 2 * time.Second, 10 * time.Second
)

// appSync is a sync of many applications, during one spell as leader or one call of Once.
//
// One loop decides: each scan looks at every application, and starts the jobs that are due. The jobs
// fetch, read, apply and remove. They hold the lock only to store their outcomes, and then wake the loop.
type appSync struct {
	*Syncer
	repository repository
	env        apps.Env
	// once is set if nothing is fetched twice, and the loop ends when nothing is left to try. With entryOnly it leaves all applications alone.
	once, entryOnly bool
	began           time.Time

	jobs                                sync.WaitGroup
	readings, charts, rounds, refreshes *queue.Queue
	fetcher                             apps.Fetcher
	limiter                             *apply.Limiter
	router                              *router
	wake                                chan struct{}
	// reporting keeps the caller's functions to one call at a time.
	reporting sync.Mutex

	mu sync.Mutex
	fetchState
	treeState
	owners     owners
	departures map[inventory.Key]*departure
	saving     attempt
	rights     map[question]answer
	// scans numbers the scans, and next is when the one after is needed even if nothing happens.
	scans int
	next  time.Time
	// busy counts the jobs that a call of Once waits for.
	busy int
	// progress counts the rounds that may have brought what another application lacks, deletions
	// those that have deleted something, and moves the objects that have been taken from another set.
	progress, deletions, moves int
	// announced is set once the log has said that all is in sync with the newest revision.
	announced bool
	// changed is all that the rounds of a call of Once have done, by application.
	changed map[inventory.Key][]apply.Change
}

// fetchState is what is known of the applications' inputs.
type fetchState struct {
	// files and inventory are nil until a fetch has succeeded.
	files     *snapshot.Snapshot
	inventory *inventory.Inventory
	folders   mapped
	// allWords returns those of the files, or nil if they are too many. Its caller must have retained them.
	allWords func() words

	fetching, fetchWanted, askingValues bool
	// fetched is set from the end of a fetch until the loop has acted on it.
	fetched       bool
	fetchAt       time.Time
	fetchErr      error
	fetchFailures int
	// refreshing has the remotes that are being asked, and unreachable the last fault of those that have failed.
	refreshing  map[string]bool
	unreachable map[string]string

	// clock orders the changes and the beginnings of readings.
	clock         int
	changes       map[apps.ID]note
	inputsChanged bool
}

// attempt is work that is tried again after a failure.
type attempt struct {
	busy     bool
	err      error
	failures int
	retryAt  time.Time
	// progress is the sync's when the last try began.
	progress int
	// cancel ends the try under way.
	cancel func()
}

func (s *Syncer) newAppSync(once, entryOnly bool) *appSync {
	a := &appSync{
		Syncer: s, once: once, entryOnly: entryOnly, began: time.Now(), limiter: apply.NewLimiter(apply.DefaultConcurrency), router: newRouter(), wake: make(chan struct{}, 1),
		env:        apps.Env{Declared: &apps.Declarations{}, Client: s.clientOf, AllowUndefined: s.opts.Apps.AllowUndefined},
		fetchState: fetchState{fetchWanted: true, changes: map[apps.ID]note{}, refreshing: map[string]bool{}, unreachable: map[string]string{}},
		owners:     newOwners(), rights: map[question]answer{}, departures: map[inventory.Key]*departure{}, changed: map[inventory.Key][]apply.Change{},
	}
	a.env.Fetch, a.refreshes = a.fetcher.Fetch, queue.New(refreshesAtOnce, readingPatience, &a.jobs)
	a.charts = queue.New(chartsAtOnce, readingPatience, &a.jobs)
	a.repository, _ = s.source.(repository) // New has checked that.
	a.readings, a.rounds = queue.New(buildsAtOnce, readingPatience, &a.jobs), queue.New(roundsAtOnce, roundPatience, &a.jobs)
	entry, loader := a.repository.entry()
	if loader != nil {
		a.env.Keys = loader.Decrypter
	}
	a.plant(apps.Entry(entry, s.opts.Namespace, path.Base(s.opts.Set)))
	return a
}

// change takes the lock. The function that it returns gives it back, and has the loop look at what has changed.
func (s *appSync) change() (done func()) {
	s.mu.Lock()
	return func() {
		s.mu.Unlock()
		signal(s.wake)
	}
}

// run returns when ctx ends or, in a call of Once, when nothing is left to try.
func (s *appSync) run(ctx context.Context) {
	s.apps.Store(s)
	ctx, stopProcesses := kustomize.KeepProcesses(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		s.jobs.Wait()
		stopProcesses()
		s.files.Release()
		s.folders.release()
		_ = s.fetcher.Close() // Nothing was written.
		s.deadline.Store(0)
	}()
	watches := &watches{client: s.client, members: anyMember(), log: s.log, ledger: s.router, group: &s.jobs, running: map[watchKey]*watch{}}
	watches.narrow = func(key watchKey, fault error) bool {
		defer signal(s.wake)
		return s.router.narrow(key, fault)
	}
	for called := false; ; {
		s.mu.Lock()
		start, fetched := time.Now(), s.fetched
		s.fetchWanted = s.fetchWanted || called
		s.scan(ctx, watches)
		next, over := s.next, s.once && s.busy == 0 && !s.fetching && s.next.IsZero() && len(s.wake) == 0
		s.mu.Unlock()
		took := time.Since(start)
		if watches.follow(ctx, fetched); over {
			return
		}
		// The rest keeps the scans to a small share of the time, however many applications there are.
		if conn.Sleep(ctx, min(max(20*took, time.Millisecond), 200*time.Millisecond)) != nil {
			return
		}
		timer := time.NewTimer(time.Until(cmp.Or(next, start.Add(time.Hour))))
		select {
		case <-s.called:
			called = true
		case <-s.wake:
			called = false
		case <-timer.C:
			called = false
		case <-ctx.Done():
			return
		}
		timer.Stop()
	}
}

// reached reports whether the time has come. If not, it has the loop wake then.
func (s *appSync) reached(at time.Time) bool {
	if !at.After(time.Now()) {
		return true
	}
	if s.next.IsZero() || at.Before(s.next) {
		s.next = at
	}
	return false
}

func (s *appSync) scan(ctx context.Context, watches *watches) {
	s.scans++
	s.next = time.Time{}
	if !s.fetching && (s.fetchWanted || !s.once && s.reached(s.fetchAt)) {
		s.startFetch(ctx)
	}
	if s.files != nil {
		s.survey(ctx)
	}
	if s.fetched {
		s.afterFetch(watches.failed())
	}
	quiet := s.busy == 0
	for _, a := range s.order {
		if a.selected {
			s.decide(ctx, a, quiet)
		}
	}
	if s.files != nil {
		s.removeDeparted(ctx, quiet)
		s.saveInventory(ctx, quiet)
	}
	s.askStatuses(ctx)
	s.askRights(ctx)
	s.summarize()
	s.fetched = false
}

// mayRetry reports whether work that has failed is to be tried again now. Quiet says that no job is under way.
// A call of Once tries again only what another application may have helped since.
func (s *appSync) mayRetry(t *attempt, quiet bool) bool {
	helped := s.progress > t.progress && !hadItsTime(t.err)
	return helped && quiet || (helped || !s.once) && s.reached(t.retryAt)
}

// hadItsTime reports a failure of waiting, which is not for want of another application's objects.
func hadItsTime(err error) bool {
	_, notReady := errors.AsType[*apply.NotReadyError](err)
	return notReady || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, apply.ErrRolledBack) || errors.Is(err, errUnhealthy)
}

func (s *appSync) begin(ctx context.Context, t *attempt) context.Context {
	t.busy, t.progress = true, s.progress
	s.busy++
	ctx, t.cancel = context.WithCancel(ctx)
	return ctx
}

func (t *attempt) stop() {
	if t.busy {
		t.cancel()
	}
}

func (s *appSync) end(t *attempt, err error) {
	s.busy--
	t.cancel()
	if t.busy, t.cancel, t.err, t.failures = false, nil, err, t.failures+1; err == nil {
		t.failures = 0
	}
	t.retryAt = time.Now().Add(s.pause(t.failures))
}

func (s *appSync) saveInventory(ctx context.Context, quiet bool) {
	if s.saving.busy || !s.inventory.Unsaved() || s.saving.err != nil && !s.mayRetry(&s.saving, quiet) {
		return
	}
	ctx = s.begin(ctx, &s.saving)
	known := s.inventory
	s.jobs.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, reportTimeout)
		defer cancel()
		err := known.Save(ctx)
		defer s.change()()
		s.end(&s.saving, err)
	})
}

func (s *appSync) list() []Application {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Application, 0, len(s.order))
	for _, a := range s.order {
		if a.selected || a == s.root && a.state == StateFailed {
			all = append(all, Application{ID: a.spec.ID, Set: a.key.Set, State: a.state, Reason: a.reason, Revision: a.revision, tally: a.tally})
		}
	}
	for _, d := range s.sortedDepartures() {
		all = append(all, Application{ID: d.ID(), Set: d.Set, State: StateLeaving, Reason: d.reason})
	}
	return all
}

// summarize sets the metrics of the whole sync, and says in the log when all is as the source has it.
func (s *appSync) summarize() {
	var sum tally
	var deadline int64
	synced := len(s.departures) == 0 && !s.surveying && s.fetchErr == nil && s.inventory != nil && !s.inventory.Unsaved() && !s.saving.busy
	for _, a := range s.order {
		synced = synced && (!a.selected || a.state == StateSynced || a.state == StateSuspended)
		if a.held {
			sum.held++
		}
		sum.failed, sum.contested = sum.failed+a.tally.failed, sum.contested+a.tally.contested
		if at := a.deadline.Load(); at != 0 {
			deadline = min(cmp.Or(deadline, at), at)
		}
	}
	s.deadline.Store(deadline)
	revision := ""
	if synced {
		revision = s.files.ID
	}
	s.metrics.summarize(revision, sum, s.fetched || !s.announced)
	if synced && !s.announced {
		s.log.Info("all applications are in sync", "revision", revision, "applications", len(s.order)-1)
	}
	s.announced = synced
}

// outcome is that of a call of Once, when its loop has ended.
func (s *appSync) outcome(ctx context.Context) Round {
	round := Round{Duration: time.Since(s.began)}
	if s.files == nil {
		round.Err = cmp.Or(s.fetchErr, context.Cause(ctx))
		return round
	}
	round.Revision, round.Result = s.files.ID, &apply.Result{}
	faults := []error{context.Cause(ctx)}
	take := func(key inventory.Key, id apps.ID, err error) {
		round.Result.Changes = append(round.Result.Changes, s.changed[key]...)
		if delete(s.changed, key); err != nil && ctx.Err() == nil {
			faults = append(faults, &ApplicationError{ID: id, Err: err})
		}
	}
	for _, a := range s.order {
		take(a.key, a.spec.ID, a.fault())
	}
	for _, d := range s.sortedDepartures() {
		take(d.Key(), d.ID(), cmp.Or(d.removal.err, errors.New(d.reason)))
	}
	for _, key := range s.removed {
		take(key, apps.ID{}, nil)
	}
	for _, name := range s.opts.Apps.Names {
		if !slices.ContainsFunc(s.order, func(a *application) bool { return a.spec.Within(name) }) && !s.leftUnder(name) {
			faults = append(faults, fmt.Errorf("there is no application %q", name))
		}
	}
	round.Err = errors.Join(faults...)
	return round
}

// ApplicationError is the failure of one application. The error of [Syncer.Once] joins one for each.
type ApplicationError struct {
	ID  apps.ID
	Err error
}

func (e *ApplicationError) Error() string { return e.ID.String() + ": " + e.Err.Error() }
func (e *ApplicationError) Unwrap() error { return e.Err }

// keep adds a round's changes to those of the call of Once. A later round that finds an object unchanged does not hide what an earlier one did to it.
func (s *appSync) keep(key inventory.Key, result *apply.Result) {
	if !s.once || result == nil {
		return
	}
	earlier := map[apply.ID]apply.Change{}
	for _, c := range s.changed[key] {
		if c.Action.Modifies() && c.Err == nil {
			earlier[c.ID] = c
		}
	}
	changes := slices.Clone(result.Changes)
	for i, c := range changes {
		if before, ok := earlier[c.ID]; ok && c.Action == apply.Unchanged {
			changes[i].Action, changes[i].Note = before.Action, before.Note
		}
		delete(earlier, c.ID)
	}
	for _, c := range s.changed[key] {
		if _, alone := earlier[c.ID]; alone {
			changes = append(changes, c)
		}
	}
	s.changed[key] = changes
}
