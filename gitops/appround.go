package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/status"
)

// surveyPatience is how long a round that would prune waits to learn what the other applications have. After that it prunes in a second round.
const surveyPatience = 2 * time.Second

var errUnhealthy = errors.New("a health check has failed")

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
	// cancel ends the round, and stepAside lets another begin while it waits.
	cancel, stepAside func()
	// verifies says that the reading has not yet been seen to succeed by this process.
	verifies   bool
	commit     string
	leftBefore []stranger

	// The rest is filled in on the way. The sync's lock guards left and takenFrom.
	left      map[apply.ID]leftAlone
	takenFrom []inventory.Key
	imported  bool
}

type leftAlone struct {
	stranger
	why string
}

func (s *appSync) startRound(ctx context.Context, a *application, t task) {
	s.begin(&a.round)
	if a.term == nil || a.term.application != a.spec.ID {
		a.term = s.termOf(a.key, a.spec.ID)
		// One that has only just been added to the inventory has no status to recall.
		a.term.recalled = a.added
		a.term.deadline, a.term.ledger.changed = &a.deadline, func() {
			a.drifted.Store(true)
			signal(s.wake)
		}
	}
	x := &appRound{appSync: s, task: t, a: a, term: a.term, leftBefore: a.leftAlone, left: map[apply.ID]leftAlone{}}
	if a.read != nil && s.fetchErr == nil {
		x.commit = a.read.commit
	}
	if r := t.reading; r != nil {
		x.client, x.verifies = s.clientAs(r.spec.Account.User()), !t.repair && (a.tried != r || a.round.err != nil && a.shown == "")
		a.again, a.dueAt = false, time.Time{}
	}
	s.rounds.Add(func(stepAside func()) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		x.cancel, x.stepAside = cancel, stepAside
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

// configure gives the term the application's options.
func (x *appRound) configure(objects []manifest.Object) {
	expansion, o := *x.reading.expansion, &x.term.opts
	expansion.Objects = objects
	own := expansion.ApplyOptions(apply.Options{})
	o.Wait, o.Progress = x.opts.Wait || own.Wait, x.progress
	o.RollbackOnFailure = x.opts.RollbackOnFailure || own.RollbackOnFailure
	if o.Timeout = cmp.Or(own.Timeout, x.opts.Timeout); x.timeoutGiven {
		o.Timeout = min(o.Timeout, x.opts.Timeout)
	}
	if x.opts.Apps.TakeOver {
		o.TakeOver = slices.Concat(x.opts.TakeOver, x.reading.spec.Managers())
	}
	x.term.run = func(ctx context.Context, objects []manifest.Object, base apply.Options) (*apply.Result, error) {
		opts := expansion.ApplyOptions(base)
		// When to wait, and so when to prune, is the term's to say.
		opts.Wait, opts.Timeout, opts.Prune, opts.Limiter = base.Wait, base.Timeout, opts.Prune && base.Prune, x.limiter
		return x.apply(ctx, objects, opts)
	}
}

func (x *appRound) apply(ctx context.Context, objects []manifest.Object, opts apply.Options) (*apply.Result, error) {
	spec, deployed := x.reading.spec, x.term.complete == x.term.revisionOf(x.reading)
	start := time.Now()
	patient := sync.OnceValue(func() time.Time { return time.Now().Add(surveyPatience) })
	ignore, drifts := opts.Ignore, x.letsDriftBe(ctx, deployed)
	opts.Ignore = func(id apply.ID, object metav1.Object) bool {
		// What an earlier round has left to another application is not in place yet.
		if _, inInput := x.reading.claim(id); drifts && inInput && !slices.ContainsFunc(x.leftBefore, func(o stranger) bool { return o.ID == id }) {
			return true
		}
		return ignore(id, object) || x.leaves(ctx, patient, id, object)
	}
	opts.MoveFrom = func(id apply.ID, set string) bool {
		ctx, cancel := context.WithDeadline(ctx, start.Add(opts.Timeout))
		defer cancel()
		if x.stepAside(); !x.mayTake(ctx, id, set) {
			return false
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.takenFrom = append(x.takenFrom, keyOf(set))
		return true
	}
	if len(spec.HealthChecks) > 0 || spec.Test {
		opts.SetStatus = "" // The run's success is not yet the round's.
	}
	if spec.CreateNamespace && !x.repair {
		if err := createNamespace(ctx, x.client, spec.TargetNamespace, spec.NamespaceLabels, spec.NamespaceAnnotations); err != nil {
			return nil, err
		}
	}
	result, err := apply.Run(ctx, x.client, objects, opts)
	if result == nil && apierrors.IsNotFound(err) && x.createOwnNamespace(ctx) {
		result, err = apply.Run(ctx, x.client, objects, opts)
	}
	if result != nil {
		for i := range result.Changes {
			x.explain(&result.Changes[i])
		}
	}
	if err != nil || !x.verifies || result.Hold != nil {
		return result, err
	}
	ctx, cancel := context.WithDeadline(ctx, start.Add(opts.Timeout))
	defer cancel()
	if err = x.checkHealth(ctx, opts); err == nil && spec.Test && !deployed {
		var tests *apply.Result
		if tests, err = apply.Test(ctx, x.client, opts.Set, opts); tests != nil {
			result.Changes = append(result.Changes, tests.Changes...)
		}
	}
	return result, err
}

// letsDriftBe reports whether the application does not heal itself, and its revision is in place. A rollback is no drift: its hold is kept.
func (x *appRound) letsDriftBe(ctx context.Context, deployed bool) bool {
	if x.reading.spec.SelfHeal || !deployed || x.term.stored.Error != "" {
		return false
	}
	set, err := apply.ReadSet(ctx, x.client, x.a.key.Namespace, x.a.key.Set)
	return !errors.Is(err, apply.ErrNoSet) && (err != nil || set.Hold == nil)
}

// leaves reports whether an object is to be left to another application.
func (x *appRound) leaves(ctx context.Context, patient func() time.Time, id apply.ID, object metav1.Object) bool {
	o := stranger{ID: id, set: object.GetAnnotations()[memberAnnotation], commit: x.commit}
	// Only what is on the server has a UID.
	if _, inInput := x.reading.claim(id); object.GetUID() == "" || inInput && (o.set == "" || keyOf(o.set) == x.a.key) {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, patient())
	defer cancel()
	x.awaitSurvey(ctx)
	defer x.mu.Unlock()
	why := x.whyLeft(x.a, x.reading, o)
	if why != "" {
		x.left[id] = leftAlone{o, why}
	}
	return why != ""
}

func (x *appRound) explain(c *apply.Change) {
	if c.Action != apply.Ignored {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if left, ok := x.left[c.ID]; ok {
		c.Action, c.Note = apply.Kept, left.why
	}
}

func (x *appRound) progress(e apply.Event) {
	if e.Phase == apply.PhaseWaiting {
		x.stepAside()
	}
	if e.Change != nil {
		if e.Change = new(*e.Change); e.Phase == apply.PhaseWaiting && e.Change.Hook == "" {
			x.onlyWaits()
		}
		x.explain(e.Change)
	}
	x.tell(e)
}

// onlyWaits lets the children go, and lets a newer reading end the round.
func (x *appRound) onlyWaits() {
	x.stepAside()
	defer x.change()()
	if !x.repair {
		x.a.written, x.a.interrupt = x.reading, x.cancel
	}
}

func (x *appRound) checkHealth(ctx context.Context, opts apply.Options) error {
	var targets []status.Target
	for _, check := range x.reading.spec.HealthChecks {
		targets = append(targets, status.Target{Kind: schema.FromAPIVersionAndKind(check.APIVersion, check.Kind), Namespace: check.Namespace, Name: check.Name})
	}
	if len(targets) == 0 {
		return nil
	}
	x.onlyWaits()
	if _, err := status.Wait(ctx, x.client, targets, status.WaitOptions{Rule: opts.Status}); err != nil {
		return fmt.Errorf("%w: %w", errUnhealthy, err)
	}
	return nil
}

// createOwnNamespace makes the namespace of the application's record, which its own tool's installation would have brought.
// It does not if an application has that namespace, whose labels must be there before anything runs in it, nor for a tenant.
func (x *appRound) createOwnNamespace(ctx context.Context) bool {
	x.stepAside()
	spec, surveyed := x.reading.spec, x.awaitSurvey(ctx)
	declared := len(x.claims.others(apply.ID{Kind: "Namespace", Name: spec.Namespace}, nil)) > 0
	x.mu.Unlock()
	if !surveyed || declared && spec.Parent != nil {
		return false
	}
	return createNamespace(ctx, x.clientAs(cmp.Or(spec.Parent, spec).Account.User()), spec.Namespace, nil, nil) == nil
}

// createNamespace makes a namespace that joins no set. Its labels and annotations have a field manager of their own, since it may also be a member of one.
func createNamespace(ctx context.Context, c *thole.Client, name string, labels, annotations map[string]string) error {
	const manager = "thole-namespace"
	namespaces := thole.For[corev1.Namespace](c)
	live, err := namespaces.Metadata().Get(ctx, name)
	switch {
	case apierrors.IsForbidden(err) && len(labels)+len(annotations) == 0:
		return nil // Applying will tell if it is missing.
	case err != nil && !apierrors.IsNotFound(err):
		return err
	case err == nil && holdsAll(live.Labels, labels) && holdsAll(live.Annotations, annotations):
		return nil
	}
	_, err = namespaces.Apply(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: annotations}}, thole.FieldManager(manager), thole.Force())
	return err
}

func holdsAll(have, want map[string]string) bool {
	for key, value := range want {
		if has, ok := have[key]; !ok || has != value {
			return false
		}
	}
	return true
}

// conclude takes in the round's outcome, under the lock.
func (x *appRound) conclude(round Round, interrupted bool) {
	a, r := x.a, x.reading
	failedBefore, first := a.round.err, a.tried != r
	a.interrupt, a.restUntil = nil, time.Now().Add(repairRest)
	a.drifted.Store(true)
	x.keep(a.key, round.Result)
	if x.end(&a.round, round.Err); round.Result != nil && r != nil {
		a.deployed = r
	}
	if x.imported {
		x.readAgain(a)
	}
	if x.imported || interrupted {
		a.round.err = failedBefore
		return
	}
	a.revision, a.tally = x.term.complete, a.tally.after(round, x.term)
	if r == nil {
		if a.shown = x.pause; x.fault != nil {
			a.shown = x.fault.Error()
		}
		return
	}
	if a.unrepaired = x.repair && round.Err != nil; x.repair {
		// A repair does not wait, so its success says nothing of a revision that was never ready.
		a.round.err = cmp.Or(round.Err, failedBefore)
	} else {
		a.written, a.tried, a.shown = r, r, ""
	}
	if round.Result == nil {
		return
	}
	a.held = x.term.hold != nil
	if !x.repair && (first || round.Err == nil && failedBefore != nil) {
		x.appSync.progress++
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
			for _, other := range x.claims.others(c.ID, a) {
				other.again = other.again || other.round.busy || other.tried != nil
			}
		}
	}
	for _, key := range x.takenFrom {
		x.moves++
		if other := x.bySet[key]; other != nil {
			other.again = true
		} else if d := x.departures[key]; d != nil {
			d.staying = nil
		}
	}
}
