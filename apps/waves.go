package apps

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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
