package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status"
)

// surveyPatience is how long a round that would prune waits to learn what the other applications have. After that it prunes in a second round.
const surveyPatience = 2 * time.Second

var errUnhealthy = errors.New("a health check has failed")

// configure gives the term the application's options.
func (x *appRound) configure(objects []manifest.Object) {
	expansion, o := *x.reading.expansion, &x.term.opts
	expansion.Objects = objects
	own := expansion.ApplyOptions(apply.Options{})
	o.Wait, o.Progress = x.opts.Wait || own.Wait, x.follow
	o.RollbackOnFailure = x.opts.RollbackOnFailure || own.RollbackOnFailure
	if o.Timeout = cmp.Or(own.Timeout, x.opts.Timeout); x.timeoutGiven {
		o.Timeout = min(o.Timeout, x.opts.Timeout)
	}
	if x.opts.Apps.TakeOver {
		o.TakeOver = slices.Concat(x.opts.TakeOver, x.reading.spec.Managers())
	}
	limiter := x.limiter
	if x.term.complete == "" {
		limiter = limiter.DueSince(x.due)
	}
	x.term.run = func(ctx context.Context, objects []manifest.Object, base apply.Options) (*apply.Result, error) {
		opts := expansion.ApplyOptions(base)
		// When to wait, and so when to prune, is the term's to say.
		opts.Wait, opts.Timeout, opts.Prune, opts.Limiter = base.Wait, base.Timeout, opts.Prune && base.Prune, limiter
		return x.apply(ctx, objects, opts)
	}
}

func (x *appRound) apply(ctx context.Context, objects []manifest.Object, opts apply.Options) (*apply.Result, error) {
	spec, deployed := x.reading.spec, x.term.complete == x.term.revisionOf(x.reading)
	start := time.Now()
	patient := sync.OnceValue(func() time.Time { return time.Now().Add(surveyPatience) })
	ignore := opts.Ignore
	x.drifts = x.letsDriftBe(ctx, deployed)
	var generated sync.Map
	opts.Ignore = func(id apply.ID, object metav1.Object) bool {
		// The reading does not list a hook whose name the run makes. That is asked about as the input has it, before it is as the server has it.
		if _, listed := x.reading.find(id); !listed && object.GetUID() == "" {
			generated.Store(id, true)
		}
		if _, own := generated.Load(id); own {
			return ignore(id, object)
		}
		if x.takesForDrift(id) {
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
	held := x.term.hold != nil && x.term.heldFrom == x.term.revisionOf(x.reading)
	if e := x.reading.expansion; e.Forgets && len(e.Empty) == 0 && !x.repair && !deployed && !held {
		if err := x.forget(ctx, start.Add(opts.Timeout)); err != nil {
			return nil, err
		}
	}
	run := func() (*apply.Result, error) {
		if x.openWave == math.MaxInt || deployed || held {
			return apply.Run(ctx, x.client, objects, opts)
		}
		return x.runOpenWaves(ctx, objects, opts)
	}
	result, err := run()
	if result == nil && apierrors.IsNotFound(err) && x.createOwnNamespace(ctx) {
		result, err = run()
	}
	if result == nil && errors.Is(err, thole.ErrUnknownKind) && len(x.reading.expansion.Children) > 0 {
		err = errors.Join(err, x.createMissingNamespaces(ctx, objects, opts))
	}
	if result != nil {
		for i := range result.Changes {
			x.explain(&result.Changes[i])
			x.noteShared(&result.Changes[i])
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

// forget takes the members out of the set that no application has any more.
func (x *appRound) forget(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	set, err := apply.ReadSet(ctx, x.appSync.client, x.a.key.Namespace, x.a.key.Set)
	if errors.Is(err, apply.ErrNoSet) {
		return nil
	} else if err != nil {
		return err
	}
	left, err := x.idsOf(ctx, x.client, set.Members)
	left = slices.DeleteFunc(left, func(id apply.ID) bool {
		_, inInput := x.reading.find(id)
		return inInput
	})
	if err != nil || len(left) == 0 {
		return err
	}
	// One that another application has is handed over, which may be under way.
	x.stepAside()
	x.awaitSurvey(ctx)
	left = slices.DeleteFunc(left, func(id apply.ID) bool { return len(x.owners.others(id, x.a)) > 0 })
	if x.mu.Unlock(); len(left) == 0 {
		return nil
	}
	return apply.DisownMembers(ctx, x.client, x.a.key.Namespace, x.a.key.Set, left)
}

// letsDriftBe reports whether the application does not heal itself, and its objects have been deployed.
func (x *appRound) letsDriftBe(ctx context.Context, deployed bool) bool {
	if x.reading.spec.SelfHeal || x.term.complete == "" {
		return false
	}
	synced := deployed && x.term.stored.Error == ""
	set, err := apply.ReadSet(ctx, x.client, x.a.key.Namespace, x.a.key.Set)
	if err != nil {
		return synced && !errors.Is(err, apply.ErrNoSet)
	}
	// Neither another declaration nor a fault that has kept it from being applied changes its objects.
	same := set.Newest != nil && set.Newest.Outcome == apply.Deployed && !set.Deleting && x.reading.hasObjectsOf(set.Newest)
	return (synced || same) && !x.rolledBack(set)
}

// takesForDrift reports whether the run leaves an object as it is. What an earlier round has left to another application is not in place yet.
func (x *appRound) takesForDrift(id apply.ID) bool {
	_, inInput := x.reading.find(id)
	return x.drifts && inInput && !slices.ContainsFunc(x.leftBefore, func(o stranger) bool { return o.ID == id })
}

// noteShared finds again, after a restart, what was left to another application. A later round takes it once that one has let it go.
func (x *appRound) noteShared(c *apply.Change) {
	if c.Action != apply.Ignored || !x.takesForDrift(c.ID) || c.Object() == nil {
		return
	}
	o := stranger{ID: c.ID, set: c.Object().GetAnnotations()[marked.MemberAnnotation], commit: x.commit}
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, listed := x.inventory.Get(keyOf(o.set)); keyOf(o.set) != x.a.key && (listed || keyOf(o.set) == x.root.key) {
		x.left[c.ID] = leftAlone{o, "it is applied by the set " + o.set}
	}
}

// rolledBack reports whether a rollback holds the set, or has been resumed and no round has followed. Neither is drift.
func (x *appRound) rolledBack(set *apply.Set) bool {
	r := set.Newest
	return set.Hold != nil ||
		r != nil && r.RollbackTo != 0 && !r.Time.Before(StatusOf(set).Since) && !x.reading.hasObjectsOf(r)
}

// leaves reports whether an object is to be left to another application.
func (x *appRound) leaves(ctx context.Context, patient func() time.Time, id apply.ID, object metav1.Object) bool {
	o := stranger{ID: id, set: object.GetAnnotations()[marked.MemberAnnotation], commit: x.commit}
	// Only what is on the server has a UID.
	if _, inInput := x.reading.find(id); object.GetUID() == "" || inInput && (o.set == "" || keyOf(o.set) == x.a.key) {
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
	} else if x.drifts && c.Note == "" {
		c.Note = "nothing is new, and its application does not repair drift"
	}
}

// follow takes the events of the round's runs.
func (x *appRound) follow(e apply.Event) {
	if e.Phase == apply.PhaseWaiting {
		x.stepAside()
	}
	if e.Change != nil {
		if e.Change = new(*e.Change); e.Phase == apply.PhaseWaiting && e.Change.Hook == "" {
			x.onlyWaits()
		}
		x.noteWritten(e.Change)
		x.explain(e.Change)
	}
	x.tell(e)
}

// onlyWaits lets the children go, and lets a newer reading end the round.
func (x *appRound) onlyWaits() {
	x.stepAside()
	defer x.change()()
	if !x.repair {
		x.a.written, x.a.waits = x.reading, true
	}
}

func (x *appRound) checkHealth(ctx context.Context, opts apply.Options) error {
	var targets []status.Target
	for _, check := range x.reading.spec.HealthChecks {
		targets = append(targets, status.Target{Kind: schema.FromAPIVersionAndKind(check.APIVersion, check.Kind), Namespace: check.Namespace, Name: check.Name})
	}
	// What it has in common with another application is applied by that one, and is still part of its health.
	x.mu.Lock()
	for id := range x.left {
		if _, inInput := x.reading.find(id); inInput && (opts.Wait || opts.WaitIfNew) {
			targets = append(targets, status.Target{Kind: id.GroupKind().WithVersion(""), Namespace: id.Namespace, Name: id.Name})
		}
	}
	x.mu.Unlock()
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
	declared := len(x.owners.others(apply.ID{Kind: "Namespace", Name: spec.Namespace}, nil)) > 0
	x.mu.Unlock()
	if !surveyed || declared && spec.Parent != nil {
		return false
	}
	return createNamespace(ctx, x.clientAs(cmp.Or(spec.Parent, spec).Account.User()), spec.Namespace, nil, nil) == nil
}

// createMissingNamespaces is for a run that cannot begin without a kind, since the child that brings it may need them.
// They join the set with the first run that does begin.
func (x *appRound) createMissingNamespaces(ctx context.Context, objects []manifest.Object, opts apply.Options) error {
	missing := slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool {
		if o.GroupVersionKind().GroupKind() != builtin.Namespace {
			return true
		}
		_, err := thole.For[corev1.Namespace](x.client).Metadata().Get(ctx, o.GetName())
		return !apierrors.IsNotFound(err)
	})
	if len(missing) == 0 {
		return nil
	}
	result, err := apply.Run(ctx, x.client, missing, apply.Options{
		FieldManager: opts.FieldManager, Hooks: apply.HooksSkip, Ignore: Ignore(), Limiter: x.limiter, Timeout: opts.Timeout, Progress: x.tell,
	})
	logChanges(x.term.log, result, false)
	return err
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
