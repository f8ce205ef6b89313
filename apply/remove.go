package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/manifest"
)

// target is an object on its way out.
type target struct {
	found
	source manifest.Source
	// pruning puts it under the rules that keep data; what the caller names is not.
	pruning bool
	// member keeps it in the set's record until it is gone.
	member  bool
	gone    bool
	wave    int
	outcome *Change
}

func (t *target) change(action Action, note string) *Change {
	c := &Change{ID: t.id, Source: t.source, Action: action, Note: note}
	if t.live != nil {
		c.APIVersion, c.UID = t.kind.APIVersion(), t.live.UID
	}
	return c
}

func (t *target) failure(err error) *Change {
	c := t.change(Failed, "")
	c.Err = &ObjectError{ID: t.id, Source: t.source, Err: bare(err)}
	return c
}

func (r *run) conclude(t *target, outcome *Change) {
	t.outcome = outcome
	r.tell(Event{ID: t.id, Phase: PhaseDone, Change: outcome})
}

// The waves of deleting, the reverse of applying. Custom resources get one of
// their own, to be finalized while their operator lives.
const (
	waveAdmission = iota
	waveCustom
	waveRest
	waveBindings
	waveReferenced
	waveDefinitions
	waveNamespaces
)

func waveOf(t *target) int {
	switch kind := t.id.GroupKind(); {
	case kind == namespaceKind:
		return waveNamespaces
	case custom(t.kind):
		return waveCustom
	default:
		return [...]int{
			stageContainers: waveDefinitions, stageReferenced: waveReferenced, stageBindings: waveBindings,
			stageRest: waveRest, stageAdmission: waveAdmission,
		}[stageOf(kind)]
	}
}

// waves groups the targets so that dependants go before what they depend on.
// The namespace of the set's record goes last, and alone.
func (r *run) waves(targets []*target) [][]*target {
	byID := map[ID]*target{}
	for _, t := range targets {
		t.wave, byID[t.id] = waveOf(t), t
	}
	// The bound ends a cycle, which must not keep objects from being deleted.
	for pass, moved := 0, true; moved && pass < len(targets); pass++ {
		moved = false
		for _, t := range targets {
			for _, id := range t.comesBefore() {
				if later := byID[id]; later != nil && later != t && later.wave <= t.wave {
					later.wave, moved = t.wave+1, true
				}
			}
		}
	}
	last := 0
	for _, t := range targets {
		last = max(last, t.wave)
	}
	if home := byID[idOf(namespaceKind, "", r.namespace)]; home != nil && r.set != nil {
		home.wave = last + 1
	}
	slices.SortStableFunc(targets, func(a, b *target) int { return a.wave - b.wave })
	var waves [][]*target
	for i, t := range targets {
		if i == 0 || t.wave != targets[i-1].wave {
			waves = append(waves, nil)
		}
		waves[len(waves)-1] = append(waves[len(waves)-1], t)
	}
	return waves
}

func (t *target) comesBefore() []ID {
	if t.live == nil {
		return nil
	}
	ids := []ID{idOf(namespaceKind, "", t.id.Namespace), idOf(definitionKind, "", t.kind.GroupResource().String())}
	declared, _ := dependencies(t.live.Annotations[dependsOnAnnotation]) // one that cannot be read orders nothing
	for _, id := range declared {
		ids = append(ids, id, idOf(id.GroupKind(), cmp.Or(id.Namespace, t.id.Namespace), id.Name))
	}
	return ids
}

// remove takes every target to its outcome. A wave is gone before the next begins.
func (r *run) remove(ctx context.Context, targets []*target) {
	if len(targets) == 0 {
		return
	}
	ctx, span := r.span(ctx, "apply.delete")
	defer span.End()
	g := r.guardTargets(ctx, targets)
	for _, wave := range r.waves(targets) {
		each(r.opts.Concurrency, wave, func(t *target) {
			if t.outcome == nil {
				t.outcome = r.removeOne(ctx, g, t)
			}
			if !r.lingers(t) {
				r.conclude(t, t.outcome)
			}
		})
		each(4*r.opts.Concurrency, wave, func(t *target) {
			if !r.lingers(t) {
				return
			}
			err := r.awaitGone(ctx, t.address, t.live)
			if t.gone = err == nil; err != nil {
				t.outcome = t.failure(err)
			}
			r.conclude(t, t.outcome)
		})
		for _, t := range wave {
			if !t.outcome.Action.Modifies() && !t.gone {
				g.stays(t)
			}
		}
		r.removed = append(r.removed, wave...)
	}
}

func (r *run) lingers(t *target) bool {
	return t.outcome.Action.Modifies() && !t.gone && !r.noWait
}

func (r *run) removeOne(ctx context.Context, g *guard, t *target) *Change {
	switch {
	case t.err != nil:
		return t.failure(t.err)
	case t.live == nil:
		t.gone = true
		return t.change(Absent, "")
	}
	switch why := g.keeps(ctx, t); {
	case ctx.Err() != nil:
		return t.change(Skipped, "the run ended first")
	case why != "":
		return t.change(Kept, why)
	}
	// Without the lease we found nothing to delete a moment ago, and must not now.
	if !r.approves(t.live.UID) || r.set != nil && r.hold == nil && !r.dry() {
		return t.change(Skipped, "deleting it was not in the plan")
	}
	r.tell(Event{ID: t.id, Phase: PhaseDeleting})
	ctx, span := r.objectSpan(ctx, "apply.delete_object", t.id)
	outcome, err := r.sendDelete(ctx, t)
	switch {
	case err != nil && ctx.Err() != nil:
		outcome = t.change(Skipped, "the run ended while it was being deleted, so it may be gone")
	case err != nil:
		r.noticeOutage(err)
		outcome = t.failure(err)
	}
	endObjectSpan(span, outcome)
	return outcome
}

func (r *run) sendDelete(ctx context.Context, t *target) (*Change, error) {
	outcome := t.change(Deleted, "")
	if t.pruning && !r.dissolve {
		outcome.Action = Pruned
	}
	if r.dry() {
		return outcome, r.rehearseDelete(ctx, t, outcome)
	}
	home := r.hold != nil && t.id == idOf(namespaceKind, "", r.namespace)
	for range staleTries {
		only := metav1.Preconditions{UID: &t.live.UID}
		if t.pruning {
			// It may have moved to another set, or been marked, since it was listed.
			only.ResourceVersion = &t.live.ResourceVersion
		}
		gone, err := r.api.remove(ctx, t.address, only, false)
		if err == nil && home {
			r.hold.Abandon()
			r.hold = nil
		}
		if !apierrors.IsConflict(err) {
			t.gone = gone
			return outcome, err
		}
		now, err := r.api.getMetadata(ctx, t.address)
		switch {
		case err != nil:
			return nil, err
		case now == nil || now.UID != t.live.UID:
			t.gone = now == nil || !t.pruning || r.applier(t.id, now) == ""
			return t.change(Absent, "it was deleted by someone else"), nil
		// Older servers refuse to delete a namespace twice.
		case now.DeletionTimestamp != nil:
			return outcome, nil
		case t.pruning && r.applier(t.id, now) == "":
			t.gone = true
			return t.change(Kept, "it has just left the set"), nil
		}
		if t.live = now; t.pruning && r.spare(t) != nil {
			return r.spare(t), nil
		}
	}
	return nil, errStale
}

func (r *run) rehearseDelete(ctx context.Context, t *target, outcome *Change) error {
	if r.opts.DryRun == DryRunServer {
		// The run deletes admission rules first, so their refusals tell nothing.
		_, err := r.api.remove(ctx, t.address, metav1.Preconditions{UID: &t.live.UID}, true)
		status, _ := refusalOf(err)
		moot := apierrors.IsConflict(err) || mentions(status.Message, "webhook", "AdmissionPolicy") && r.leavesAdmission()
		if err != nil && !moot {
			return err
		}
	}
	live, err := r.api.get(ctx, t.address)
	if t.gone = err == nil; err != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("reading what would be deleted: %w", bare(err))
	}
	outcome.show(t.kind, live.object(), nil)
	return err
}

func (r *run) leavesAdmission() bool {
	return slices.ContainsFunc(r.removed, func(t *target) bool { return t.gone && stageOf(t.id.GroupKind()) == stageAdmission })
}
