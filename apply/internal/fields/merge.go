package fields

import (
	"maps"
	"reflect"
	"slices"
)

// Merge works out what a forced apply of the manifest would make of the live
// object, before defaults: fields in mine that the manifest lacks go, unless
// they are in theirs too. It needs no schema, since the two trees show which
// lists are keyed and which maps are atomic. The result shares values with the
// arguments, which are not changed.
//
// If the manifest has an empty map and the live one is filled, that may be with defaults.
// They are kept unless the result goes to a server, which will fill them in again.
func Merge(live, manifest map[string]any, mine, theirs Tree, forServer bool) map[string]any {
	return merger{forServer}.mergeMaps(live, manifest, mine, theirs)
}

type merger struct{ forServer bool }

func (g merger) mergeValues(live, wanted any, mine, theirs Tree) any {
	known := mine.Union(theirs)
	switch live := live.(type) {
	case map[string]any:
		if m, ok := wanted.(map[string]any); (ok || wanted == nil) && (!known.leaf() || len(m) == 0 && (!g.forServer || theirs != nil)) {
			return g.mergeMaps(live, m, mine, theirs)
		}
	case []any:
		list, ok := wanted.([]any)
		if names, itemized := known.keyNames(); itemized && (ok || wanted == nil) {
			return g.mergeLists(live, list, names, mine, theirs)
		}
	}
	if wanted == nil {
		return live
	}
	return wanted
}

func (g merger) mergeMaps(live, wanted map[string]any, mine, theirs Tree) map[string]any {
	out := make(map[string]any, len(live))
	maps.Copy(out, live)
	for key, value := range live {
		switch {
		case wanted[key] != nil || mine.Field(key) == nil:
		case theirs.Field(key) == nil:
			delete(out, key)
		default:
			out[key] = g.mergeValues(value, nil, mine.Field(key), theirs.Field(key))
		}
	}
	for key, value := range wanted {
		if value != nil || g.forServer { // The server knows whether a null is a value.
			out[key] = g.mergeValues(out[key], value, mine.Field(key), theirs.Field(key))
		}
	}
	return out
}

func (g merger) mergeLists(live, wanted []any, keyNames []string, mine, theirs Tree) []any {
	myKeys, theirKeys := mine.itemKeys(live), theirs.itemKeys(live)
	pairs := counterparts(wanted, live, keyNames)
	// The manifest's items stand for all that have their key.
	isWanted := make([]bool, len(live))
	for i, item := range live {
		isWanted[i] = slices.ContainsFunc(pairs, func(j int) bool { return j == i || j >= 0 && sameKey(item, live[j], keyNames) })
	}
	out := make([]any, 0, len(live)+len(wanted))
	next := 0
	keepOthersBefore := func(end int) {
		for ; next < end; next++ {
			switch item, isMap := live[next].(map[string]any); {
			case isWanted[next] || myKeys[next] != "" && theirKeys[next] == "":
			case isMap: // What is ours goes from a shared item, but for its key.
				key := map[string]any{}
				for _, name := range keyNames {
					key[name] = item[name]
				}
				out = append(out, g.mergeMaps(item, key, mine[myKeys[next]], theirs[theirKeys[next]]))
			default:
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
		out = append(out, g.mergeValues(live[j], wanted[i], mine[myKeys[j]], theirs[theirKeys[j]]))
	}
	keepOthersBefore(len(live))
	return out
}

func sameKey(a, b any, keyNames []string) bool {
	return len(keyNames) > 0 && !slices.ContainsFunc(keyNames, func(name string) bool {
		one, _ := Step{name, -1}.of(a)
		other, _ := Step{name, -1}.of(b)
		return !reflect.DeepEqual(one, other)
	})
}
