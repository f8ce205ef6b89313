package fields

import (
	"maps"
	"slices"
)

// Merge works out what a forced apply of the manifest would make of the live
// object, before defaults: fields in mine that the manifest lacks go, unless
// they are in theirs too. It needs no schema, since the two trees show which
// lists are keyed and which maps are atomic. The result shares values with the
// arguments, which are not changed.
func Merge(live, manifest map[string]any, mine, theirs Tree) map[string]any {
	return mergeMaps(live, manifest, mine, theirs)
}

func mergeValues(live, wanted any, mine, theirs Tree) any {
	known := mine.Union(theirs)
	switch live := live.(type) {
	case map[string]any:
		if m, ok := wanted.(map[string]any); (ok || wanted == nil) && (!known.leaf() || len(m) == 0) {
			return mergeMaps(live, m, mine, theirs)
		}
	case []any:
		list, ok := wanted.([]any)
		if names, itemized := known.keyNames(); itemized && (ok || wanted == nil) {
			return mergeLists(live, list, names, mine, theirs)
		}
	}
	if wanted == nil {
		return live
	}
	return wanted
}

func mergeMaps(live, wanted map[string]any, mine, theirs Tree) map[string]any {
	out := make(map[string]any, len(live))
	maps.Copy(out, live)
	for key, value := range live {
		switch {
		case wanted[key] != nil || mine.Field(key) == nil:
		case theirs.Field(key) == nil:
			delete(out, key)
		default:
			out[key] = mergeValues(value, nil, mine.Field(key), theirs.Field(key))
		}
	}
	for key, value := range wanted {
		if value != nil {
			out[key] = mergeValues(live[key], value, mine.Field(key), theirs.Field(key))
		}
	}
	return out
}

func mergeLists(live, wanted []any, keyNames []string, mine, theirs Tree) []any {
	myKeys, theirKeys := mine.itemKeys(live), theirs.itemKeys(live)
	pairs := counterparts(wanted, live, keyNames)
	isWanted := make([]bool, len(live))
	for _, j := range pairs {
		if j >= 0 {
			isWanted[j] = true
		}
	}
	out := make([]any, 0, len(live)+len(wanted))
	next := 0
	keepOthersBefore := func(end int) {
		for ; next < end; next++ {
			if !isWanted[next] && (myKeys[next] == "" || theirKeys[next] != "") {
				out = append(out, live[next])
			}
		}
	}
	for i, j := range pairs {
		if j < 0 {
			out = append(out, wanted[i])
			continue
		}
		keepOthersBefore(j)
		out = append(out, mergeValues(live[j], wanted[i], mine[myKeys[j]], theirs[theirKeys[j]]))
	}
	keepOthersBefore(len(live))
	return out
}

// Contains reports whether the manifest sets what is at a location of the
// merged object, where list items may stand at other positions.
func (t Tree) Contains(manifest, merged map[string]any, l Location) bool {
	var wanted, actual any = manifest, merged
	for _, step := range l {
		own := step
		if names, itemized := t.keyNames(); itemized && step.Index >= 0 {
			wantedItems, _ := wanted.([]any)
			actualItems, _ := actual.([]any)
			if own.Index = slices.Index(counterparts(wantedItems, actualItems, names), step.Index); own.Index < 0 {
				return false
			}
		}
		t = t[t.keyOf(actual, step)]
		actual, _ = step.of(actual)
		if wanted, _ = own.of(wanted); wanted == nil {
			return false
		}
	}
	return true
}
