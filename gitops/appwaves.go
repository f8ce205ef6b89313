package gitops

import (
	"fmt"
	"math"

	"github.com/thole-dev/thole/apply"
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
