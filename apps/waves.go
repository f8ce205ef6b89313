package apps

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
)

const argoWave = "argocd.argoproj.io/sync-wave"

func waveOf(o manifest.Object) (int, error) {
	text, has := o.GetAnnotations()[argoWave]
	if !has || o.GroupVersionKind().Group != argoGroup {
		return 0, nil
	}
	wave, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("the annotation %s must be a whole number", argoWave)
	}
	return wave, nil
}

// orderByWaves makes each of Argo CD's applications depend on those of the wave before, and those wait for their objects.
// So do all beneath them. One that is synced by hand holds up no other.
func orderByWaves(children []*Application, waves map[*Application]int) {
	byWave := map[int][]*Application{}
	for _, child := range children {
		if declaredKinds[child.Kind].group != argoGroup {
			continue
		}
		if child.Parent.Wait && declaredKinds[child.Parent.Kind].group == argoGroup && !child.Manual && !child.Suspend {
			child.Wait, child.Digest = true, digest([]byte(child.Digest), []byte("awaited"))
		}
		if child.Parent.Kind != KindApplicationSet {
			byWave[waves[child]] = append(byWave[waves[child]], child)
		}
	}
	var before []ID
	order := slices.Sorted(maps.Keys(byWave))
	for i, wave := range order {
		var automated []ID
		ofBefore := []byte(digest(fmt.Append(nil, before)))
		for _, child := range byWave[wave] {
			child.DependsOn, child.Digest = before, digest([]byte(child.Digest), ofBefore, fmt.Append(nil, i < len(order)-1))
			if !child.Manual && !child.Suspend {
				child.Wait, automated = child.Wait || i < len(order)-1, append(automated, child.ID)
			}
		}
		if len(automated) > 0 {
			before = automated
		}
	}
}

// Wave says when an object is written, among the sync waves. For Namespaces, CRDs and hooks that go before all waves it is
// [math.MinInt], as for hooks that have no turn in a sync, and for hooks that come after all waves it is [math.MaxInt].
func Wave(o manifest.Object) int {
	annotations, events := o.GetAnnotations(), hookEvents(o)
	among := func(words ...string) bool {
		return slices.ContainsFunc(events, func(event string) bool { return slices.Contains(words, event) })
	}
	switch {
	case among("presync", "pre-apply", "pre-install", "pre-upgrade"), len(events) == 0 && builtin.StageOf(objectID(o).GroupKind()) == builtin.StageContainers:
		return math.MinInt
	case len(events) == 0, among("sync"):
		wave, _ := strconv.Atoi(strings.TrimSpace(cmp.Or(annotations["thole.dev/wave"], annotations[argoWave]))) // A run refuses it, or takes it for 0 too.
		return wave
	case among("postsync", "post-apply", "post-install", "post-upgrade"):
		return math.MaxInt
	}
	return math.MinInt
}

func hookEvents(o manifest.Object) []string {
	annotations := o.GetAnnotations()
	return strings.Fields(strings.ToLower(strings.ReplaceAll(cmp.Or(annotations["thole.dev/hook"], annotations["argocd.argoproj.io/hook"], annotations[helmHook]), ",", " ")))
}

// noteWaves remembers which children come after one of the objects, and which before one. What comes first is then waited for,
// which a run does for its objects only if it has more of them to write.
func (x *expanding) noteWaves(children map[*Application]int) {
	if len(children) == 0 || x.Application.Kind == KindHelmRelease {
		return
	}
	objects, first, last := map[apply.ID]int{}, math.MaxInt, math.MinInt
	for _, o := range x.Objects {
		wave := Wave(o)
		if last = max(last, wave); wave != math.MinInt && len(hookEvents(o)) == 0 {
			objects[objectID(o)], first = wave, min(first, wave)
		}
	}
	later, earlier := map[ID]int{}, map[ID]int{}
	for child, wave := range children {
		if declaredKinds[child.Kind].group != argoGroup {
			continue
		}
		if wave > first {
			later[child.ID] = wave
		}
		if wave < last && !child.Manual && !child.Suspend {
			earlier[child.ID], child.Wait, child.Digest = wave, true, digest([]byte(child.Digest), []byte("awaited"))
		}
	}
	if len(earlier) > 0 {
		x.awaitedWaves = earlier
	}
	if len(later) > 0 {
		x.objectWaves, x.childWaves = objects, later
		x.addOption(func(o *apply.Options) { o.Wait = true })
	}
}

// AwaitedChildren returns the children that must be ready before objects of a later [Wave] are written, each with its own wave.
func (e *Expansion) AwaitedChildren() iter.Seq2[ID, int] {
	return func(yield func(ID, int) bool) {
		for _, child := range e.Children {
			if wave, awaited := e.awaitedWaves[child.ID]; awaited && !yield(child.ID, wave) {
				return
			}
		}
	}
}

// ChildWave returns the sync wave of a child that must wait until the objects of earlier waves are ready.
func (e *Expansion) ChildWave(child ID) (wave int, waits bool) {
	wave, waits = e.childWaves[child]
	return wave, waits
}

// ObjectWave returns the sync wave of one of the objects, if there are children that wait for any. Hooks, Namespaces and CRDs have none.
func (e *Expansion) ObjectWave(id apply.ID) (wave int, has bool) {
	if wave, has = e.objectWaves[id]; !has {
		id.Namespace = "" // The manifest need not name it.
		wave, has = e.objectWaves[id]
	}
	return wave, has
}
