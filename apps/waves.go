package apps

import (
	"cmp"
	"fmt"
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

// noteWaves remembers the waves of the objects and the children, if a child comes after one of the objects.
// The objects are then waited for, which a run does by itself only if it has more of them to write.
func (x *expanding) noteWaves(children map[*Application]int) {
	if len(children) == 0 || x.Application.Kind == KindHelmRelease {
		return
	}
	objects, first := map[apply.ID]int{}, math.MaxInt
	for _, o := range x.Objects {
		annotations := o.GetAnnotations()
		isHook := annotations["thole.dev/hook"]+annotations["argocd.argoproj.io/hook"]+annotations[helmHook] != ""
		// Namespaces and CRDs go before all waves.
		if id := objectID(o); !isHook && builtin.StageOf(id.GroupKind()) != builtin.StageContainers {
			wave, _ := strconv.Atoi(strings.TrimSpace(cmp.Or(annotations["thole.dev/wave"], annotations[argoWave]))) // A run refuses it, or takes it for 0 too.
			objects[id], first = wave, min(first, wave)
		}
	}
	later := map[ID]int{}
	for child, wave := range children {
		if wave > first && declaredKinds[child.Kind].group == argoGroup {
			later[child.ID] = wave
		}
	}
	if len(later) > 0 {
		x.objectWaves, x.childWaves = objects, later
		x.addOption(func(o *apply.Options) { o.Wait = true })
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
