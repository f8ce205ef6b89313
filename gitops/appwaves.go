package gitops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/manifest"
)

// waveProgress says that the objects of a reading are ready in all waves before one.
type waveProgress struct {
	of   *reading
	wave int
}

// waveIsDue says whether the objects that the application's parent has in earlier sync waves are ready.
func (a *application) waveIsDue() verdict {
	parent := a.parent
	if parent == nil || !parent.selected || parent.read == nil || parent.read.err != nil {
		return verdict{}
	}
	wave, waits := parent.read.expansion.ChildWave(a.spec.ID)
	if !waits || parent.reached.of == parent.read && parent.reached.wave >= wave {
		return verdict{}
	}
	v := verdict{kind: pending, reason: fmt.Sprintf("it is in a later wave than objects of %s that are not ready", parent.spec.ID)}
	if parent.tried == parent.read {
		v.kind = blocked
	}
	return v
}

// noteWritten takes in a change as it is made. A run writes an object only when the waves before it are ready.
func (x *appRound) noteWritten(c *apply.Change) {
	wave, has := x.reading.expansion.ObjectWave(c.ID)
	if !has || x.repair || !c.Action.Modifies() {
		return
	}
	defer x.change()()
	if reached := &x.a.reached; reached.of != x.reading || reached.wave < wave {
		*reached = waveProgress{x.reading, wave}
	}
}

// progressOf finds the first wave with an object that has failed, or was not tried. A run that could
// not begin holds up no child, since one of them may bring the kind that it lacks.
func progressOf(r *reading, result *apply.Result) waveProgress {
	reached := waveProgress{r, math.MaxInt}
	for i := 0; result != nil && i < len(result.Changes); i++ {
		c := &result.Changes[i]
		if wave, has := r.expansion.ObjectWave(c.ID); has && (c.Err != nil || c.Action == apply.Skipped) {
			reached.wave = min(reached.wave, wave)
		}
	}
	return reached
}

// lastOpenWave returns the first wave with a child that is not ready. Objects of later waves must not be written yet.
func (s *appSync) lastOpenWave(r *reading) int {
	open := math.MaxInt
	for child, wave := range r.expansion.AwaitedChildren() {
		if wave < open && !s.entryOnly && s.allReady([]apps.ID{child}, "waits for").kind != ready {
			open = wave
		}
	}
	return open
}

// mayGoOn says whether the children are ready for which the application's last round has halted.
func (s *appSync) mayGoOn(a *application) verdict {
	if a.halted.of == nil || a.halted.of != a.read {
		return verdict{}
	}
	var earlier []apps.ID
	for child, wave := range a.read.expansion.AwaitedChildren() {
		if wave < a.halted.wave {
			earlier = append(earlier, child)
		}
	}
	return s.allReady(earlier, "has objects in a later wave than")
}

// runOpenWaves is [apply.Run], but halts the round at the first write in a wave that is not open. The run is then
// one that was interrupted, and the next round goes on with it. So waiting for children takes none of its time.
func (x *appRound) runOpenWaves(ctx context.Context, objects []manifest.Object, opts apply.Options) (*apply.Result, error) {
	var open, closed []manifest.Object
	next := math.MaxInt
	for _, o := range objects {
		if wave := apps.Wave(o); wave > x.openWave {
			closed, next = append(closed, o), min(next, wave)
		} else {
			open = append(open, o)
		}
	}
	follow, failed := opts.Progress, false
	opts.Progress = func(e apply.Event) {
		// What follows a failure is its hooks and its rollback.
		failed = failed || e.Phase == apply.PhaseNotReady || e.Change != nil && e.Change.Action == apply.Failed
		if e.Phase == apply.PhaseApplying && !failed && x.haltedAt == nil && indexOf(open, e.ID) < 0 {
			if i := indexOf(closed, e.ID); i >= 0 {
				x.halt(apps.Wave(closed[i]))
			}
		}
		if x.haltedAt == nil {
			follow(e)
		}
	}
	result, err := apply.Run(ctx, x.client, objects, opts)
	// No run begins with a kind that a child is yet to bring, and that child may need the open waves.
	if result == nil && errors.Is(err, thole.ErrUnknownKind) && len(closed) > 0 {
		if result, err = nil, nil; len(open) > 0 {
			opts.Partial, opts.Prune, opts.Wait, opts.SetStatus = true, false, true, ""
			result, err = apply.Run(ctx, x.client, open, opts)
		}
		if err == nil && (result == nil || result.Hold == nil) {
			x.halt(next)
		}
	}
	if x.haltedAt == nil {
		return result, err
	}
	for i := 0; result != nil && i < len(result.Changes); i++ {
		if c := &result.Changes[i]; errors.Is(c.Err, context.Canceled) {
			c.Action, c.Note, c.Err = apply.Skipped, "an application of an earlier wave is not ready", nil
		}
	}
	logChanges(x.term.log, result, false)
	return result, context.Canceled
}

func (x *appRound) halt(wave int) {
	defer x.change()()
	x.haltedAt = &waveProgress{x.reading, wave}
	x.a.round.stop()
}

// indexOf finds the manifest of an object. That need not name the namespace, and that of a hook may have only the start of its name.
func indexOf(objects []manifest.Object, id apply.ID) int {
	return slices.IndexFunc(objects, func(o manifest.Object) bool {
		named := o.GetName() == id.Name || o.GetName() == "" && strings.HasPrefix(id.Name, fmt.Sprintf("%.55s", o.GetGenerateName()))
		return named && o.GroupVersionKind().GroupKind() == id.GroupKind() && (id.Namespace == "" || cmp.Or(o.GetNamespace(), id.Namespace) == id.Namespace)
	})
}
