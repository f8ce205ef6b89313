package fields

import "slices"

// Yield returns the manifest without the fields, at or beneath the paths, that
// are in theirs. The manifest is not changed.
//
// A path may lead into an atomic value, which has no owner per field. If theirs
// holds it, the field gets its live value instead.
func Yield(manifest map[string]any, paths []Path, mine, theirs Tree, live map[string]any) map[string]any {
	y := yielder{rest: manifest}
	for _, path := range paths {
		for _, l := range path.Find(manifest) {
			y.descend(l, place{value: manifest, live: live, mine: mine, theirs: theirs})
		}
	}
	return y.rest
}

type yielder struct{ rest map[string]any }

// place is one location as the manifest, the live object and the owners have it.
type place struct {
	at           Location
	value, live  any
	mine, theirs Tree
	keyNames     []string // of the list, at one of its items
}

func (p place) child(step Step) place {
	c := place{
		at:     append(slices.Clip(p.at), step),
		mine:   p.mine[p.mine.keyOf(p.value, step)],
		theirs: p.theirs[p.theirs.keyOf(p.value, step)],
	}
	c.value, _ = step.of(p.value)
	if names, itemized := p.theirs.keyNames(); itemized && step.Index >= 0 {
		wanted, _ := p.value.([]any)
		live, _ := p.live.([]any)
		c.keyNames = names
		if j := counterparts(wanted, live, names)[step.Index]; j >= 0 {
			c.live = live[j]
		}
		return c
	}
	c.live, _ = step.of(p.live)
	return c
}

// theirsWhole tells a value that they hold from a map that they only made, empty.
func (y *yielder) theirsWhole(p place) bool {
	if !p.theirs.leaf() || p.mine != nil && !p.mine.leaf() {
		return false
	}
	live, isMap := p.live.(map[string]any)
	_, wantMap := p.value.(map[string]any)
	return !wantMap || isMap && len(live) > 0
}

func (y *yielder) descend(l Location, p place) {
	for i, step := range l {
		if p.theirs == nil {
			return
		}
		if i > 0 && y.theirsWhole(p) {
			y.adopt(l, p)
			return
		}
		p = p.child(step)
	}
	y.drop(p)
}

func (y *yielder) adopt(l Location, p place) {
	for _, step := range l[len(p.at):] {
		p = p.child(step)
	}
	if p.live == nil {
		y.rest = l.Without(y.rest)
	} else {
		y.rest = l.With(y.rest, p.live)
	}
}

func (y *yielder) drop(p place) {
	if p.theirs == nil {
		return
	}
	if y.theirsWhole(p) && p.at[len(p.at)-1].Index < 0 {
		y.rest = p.at.Without(y.rest)
		return
	}
	switch value := p.value.(type) {
	case map[string]any:
		for key := range value {
			if !slices.Contains(p.keyNames, key) {
				y.drop(p.child(Step{key, -1}))
			}
		}
	case []any:
		for i := range value {
			y.drop(p.child(Step{Index: i}))
		}
	}
}
