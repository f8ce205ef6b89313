package gitops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/release"
)

func (s *appSync) termOf(key inventory.Key, id apps.ID) *term {
	t := s.newTerm()
	t.opts.Namespace, t.opts.Set, t.application, t.deadline = key.Namespace, key.Set, id, &atomic.Int64{}
	t.log, t.record = s.log.With("application", id.String()), func(round Round, _ Status, _ int) { s.metrics.count(round) }
	t.opts.HookLog = s.hookLog()
	t.opts.Report = func(round Round) {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		if s.opts.Report != nil {
			s.opts.Report(round)
		}
	}
	return t
}

// hookLog returns nil if the caller has none.
func (s *appSync) hookLog() func(hook apply.ID, container, line string) {
	if s.opts.HookLog == nil {
		return nil
	}
	return func(hook apply.ID, container, line string) {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		s.opts.HookLog(hook, container, line)
	}
}

func (s *appSync) tell(e apply.Event) {
	if s.opts.Progress != nil {
		s.reporting.Lock()
		defer s.reporting.Unlock()
		s.opts.Progress(e)
	}
}

// appRound is one round of one application.
type appRound struct {
	*appSync
	task
	a      *application
	term   *term
	client *thole.Client
	// stepAside lets another round begin while this one waits.
	stepAside func()
	// verifies says that the reading has not yet been seen to succeed by this process.
	verifies   bool
	commit     string
	leftBefore []stranger
	// due is when the round joined the queue.
	due time.Time
	// openWave is the last sync wave whose objects it may write.
	openWave int

	// The rest is filled in on the way. The sync's lock guards left and takenFrom.
	left      map[apply.ID]leftAlone
	takenFrom []inventory.Key
	imported  bool
	// drifts says that the run leaves its objects as they are.
	drifts bool
	// haltedAt is set if it has come to a wave that is not open.
	haltedAt *waveProgress
}

type leftAlone struct {
	stranger
	why string
}

func (s *appSync) startRound(ctx context.Context, a *application, t task) {
	ctx = s.begin(ctx, &a.round)
	if a.term == nil || a.term.application != a.spec.ID {
		a.term = s.termOf(a.key, a.spec.ID)
		// One that has only just been added to the inventory has no status to recall.
		a.term.recalled = a.added
		a.term.deadline, a.term.ledger.changed = &a.deadline, func() {
			a.drifted.Store(true)
			signal(s.wake)
		}
	}
	x := &appRound{appSync: s, task: t, a: a, term: a.term, leftBefore: a.leftAlone, due: time.Now(), left: map[apply.ID]leftAlone{}}
	if a.read != nil && s.fetchErr == nil {
		x.commit = a.read.commit
	}
	if r := t.reading; r != nil {
		x.client, x.verifies = s.clientAs(r.spec.Account.User()), !t.repair && (a.tried != r || a.round.err != nil && a.shown == "")
		a.again, a.dueAt, x.openWave = false, time.Time{}, s.lastOpenWave(r)
	}
	s.rounds.Add(func(stepAside func()) {
		x.stepAside = stepAside
		round := Round{Err: ctx.Err()}
		if round.Err == nil {
			round = x.perform(ctx)
		}
		defer s.change()()
		x.conclude(round, ctx.Err() != nil)
	})
}

func (x *appRound) perform(ctx context.Context) Round {
	t, r := x.term, x.reading
	// Other processes write the status of the entry path too.
	if !t.recalled || x.opts.Apps.shared() && t.application.Kind == apps.KindEntry {
		if err := t.recall(ctx); err != nil {
			return t.finish(ctx, Round{Err: err})
		}
	}
	switch t.paused = x.pause; {
	case x.pause != "":
		t.refused = nil
		return t.finish(ctx, Round{})
	case x.fault != nil:
		// A fault that a restart finds again is no news.
		if t.stored.Error == clip(x.fault.Error())+t.opts.Advise(x.fault) {
			x.commit = t.stored.Attempted
		}
		return t.update(ctx, fetched{Revision: Revision{ID: x.commit}, err: x.fault})
	case r.expansion.InHelm:
		if err := x.importRelease(ctx); err != nil {
			return t.update(ctx, fetched{Revision: Revision{ID: x.commit}, err: err})
		}
		x.imported = true
		return Round{}
	case x.repair && !r.spec.SelfHeal && t.hold == nil:
		if rolledBack, err := x.lookForRollback(ctx); !rolledBack {
			return Round{Err: err}
		}
	}
	revision := Revision{ID: t.revisionOf(r), Objects: r.unpack()}
	x.commit, _, _ = strings.Cut(revision.ID, "+")
	x.configure(revision.Objects)
	if !x.once {
		x.router.add(setID(t.opts.Namespace, t.opts.Set), t.ledger)
		defer x.router.update(t.ledger)
	}
	defer func() { t.current.Objects, t.run = nil, nil }()
	if t.current.Objects = revision.Objects; x.repair {
		return t.repair(ctx)
	}
	return t.update(ctx, fetched{Revision: revision})
}

// lookForRollback passes over the changes to the members so far, and reports whether a rollback has made any.
func (x *appRound) lookForRollback(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	suspects, _ := x.term.ledger.begin(false, time.Now())
	x.term.ledger.end(nil, suspects, true, time.Now())
	set, err := apply.ReadSet(ctx, x.appSync.client, x.a.key.Namespace, x.a.key.Set)
	if errors.Is(err, apply.ErrNoSet) {
		return false, nil
	}
	return err == nil && x.rolledBack(set), err
}

// revisionOf returns the commit with which the reading's objects came, and their digest. So a commit that leaves them alone changes no status.
func (t *term) revisionOf(r *reading) string {
	for _, id := range []string{t.current.ID, cmp.Or(t.stored.Attempted, t.stored.Revision), t.complete} {
		if strings.HasSuffix(id, "+"+r.digest) {
			return id
		}
	}
	return r.commit + "+" + r.digest
}

func (s *appSync) takesOver(spec *apps.Application) bool {
	return s.opts.Apps.TakeOver || slices.ContainsFunc(spec.Managers(), func(manager string) bool { return slices.Contains(s.opts.TakeOver, manager) })
}

// importRelease makes the application's set of its Helm release. The application is then read again, and finds the release's objects in its history.
func (x *appRound) importRelease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, x.opts.Timeout)
	defer cancel()
	spec := x.reading.spec
	moved, err := release.Import(ctx, x.client, spec.Release.Name, release.MoveOptions{
		Namespace: spec.Release.StorageNamespace, Set: spec.Set, SetNamespace: spec.Namespace, FieldManager: x.opts.FieldManager,
	})
	if err == nil {
		x.term.log.Info("took over the Helm release", "release", spec.Release.Name, "revisions", moved.Revisions, "objects", moved.Objects)
	}
	return err
}

// conclude takes in the round's outcome, under the lock.
func (x *appRound) conclude(round Round, interrupted bool) {
	a, r := x.a, x.reading
	failedBefore, first := a.round.err, a.tried != r
	a.waits, a.restUntil = false, time.Now().Add(repairRest)
	a.drifted.Store(true)
	x.keep(a.key, round.Result)
	if x.end(&a.round, round.Err); round.Result != nil && r != nil {
		a.deployed = r
	}
	if x.imported {
		x.readAgain(a)
	}
	if r != nil && !x.repair {
		a.halted = waveProgress{}
	}
	if x.haltedAt != nil && !x.repair {
		a.written, a.tried, a.reached, a.halted, a.round.err, a.round.failures = r, nil, *x.haltedAt, *x.haltedAt, nil, 0
		x.progress++
		x.spread(cmp.Or(round.Result, &apply.Result{}))
		return
	}
	if x.imported || interrupted {
		a.round.err = failedBefore
		return
	}
	a.revision, a.tally = x.term.complete, a.tally.after(round, x.term)
	if r == nil {
		if a.shown, a.unready = x.pause, x.unready; x.fault != nil {
			a.shown = x.fault.Error()
		}
		return
	}
	if a.unrepaired = x.repair && round.Err != nil; x.repair {
		// A repair does not wait, so its success says nothing of a revision that was never ready.
		a.round.err = cmp.Or(round.Err, failedBefore)
	} else {
		a.written, a.tried, a.shown, a.unready, a.reached = r, r, "", false, progressOf(r, round.Result)
	}
	if round.Result == nil {
		return
	}
	refused := func(c apply.Change) bool {
		_, inInput := r.find(c.ID)
		return c.Action == apply.Failed && (inInput || c.Hook != "")
	}
	if a.held = x.term.hold != nil; !x.repair && !a.held && round.Result.RolledBack == nil && !slices.ContainsFunc(round.Result.Changes, refused) {
		a.accepted = r
	}
	if !x.repair && (first || round.Err == nil && failedBefore != nil) {
		x.progress++
	}
	x.spread(cmp.Or(round.Result.RolledBack, round.Result))
}

// spread has other applications act on what the round has changed.
func (x *appRound) spread(result *apply.Result) {
	a := x.a
	a.leftAlone, a.keptAt = nil, -1
	for _, left := range x.left {
		a.leftAlone = append(a.leftAlone, left.stranger)
	}
	if result.Count(apply.Pruned) > 0 {
		x.deletions++
	}
	for _, c := range result.Changes {
		if c.HoldsData && (c.Kind == "Namespace" || c.Kind == "CustomResourceDefinition") {
			a.keptAt = x.deletions
		}
		if c.Action.Modifies() && c.Group == "" && holdsValues(c.Kind) {
			x.noteChange(apps.ID{Kind: c.Kind, Namespace: c.Namespace, Name: c.Name}, nil)
		}
		// Two that have created it at the same time have not seen each other.
		if c.Action == apply.Created {
			for _, other := range x.owners.others(c.ID, a) {
				other.again = other.again || other.round.busy || other.tried != nil
			}
		}
	}
	for _, key := range x.takenFrom {
		x.moves++
		if other := x.bySet[key]; other != nil {
			other.again = true
		} else if d := x.departures[key]; d != nil {
			d.staying, d.gave = nil, true
		}
	}
}
