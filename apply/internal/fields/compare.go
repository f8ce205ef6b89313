package fields

import (
	"reflect"
	"slices"
)

// Holds reports whether a manager's entry has every field of the manifest. The
// manifest must be without the fields that the server never enters, such as its name.
func (t Tree) Holds(manifest any) bool {
	list, isList := manifest.([]any)
	if t == nil || t.leaf() {
		return t != nil || manifest == nil || isList && len(list) == 0 // These may leave no trace in the entry.
	}
	for i, key := range t.itemKeys(list) {
		if !t[key].Holds(list[i]) {
			return false
		}
	}
	m, _ := manifest.(map[string]any)
	for name, value := range m {
		if !t["f:"+name].Holds(value) {
			return false
		}
	}
	return true
}

// Comparison says how to compare a live object with a manifest.
type Comparison struct {
	// Defaults takes the extra fields in the items of an atomic list to be defaults.
	Defaults bool
	// ZeroIsAbsent accepts that the server leaves out false, 0 and empty values.
	ZeroIsAbsent bool
}

// Contains reports whether the live value has every value of the manifest, with
// list items in the same order. Where our entry shows a value to be atomic, it
// must have nothing else. A null in the manifest stands for an absent field.
func (c Comparison) Contains(live, manifest any, entry Tree) bool {
	return c.contains(live, manifest, entry, notAtomic)
}

// atomic says which kind of atomic value a comparison has entered.
type atomic int

const (
	notAtomic atomic = iota
	atomicMap
	atomicList
)

func (c Comparison) contains(live, manifest any, entry Tree, in atomic) bool {
	if live == nil {
		return manifest == nil || c.ZeroIsAbsent && zero(manifest)
	}
	switch wanted := manifest.(type) {
	case map[string]any:
		if in == notAtomic && entry.leaf() && len(wanted) > 0 {
			in = atomicMap
		}
		have, ok := live.(map[string]any)
		for key, value := range wanted {
			ok = ok && c.contains(have[key], value, entry["f:"+key], in)
		}
		return ok && (in == notAtomic || in == atomicList && c.Defaults || !hasMore(have, wanted))
	case []any:
		if entry.leaf() || len(wanted) == 0 {
			in = atomicList
		}
		have, ok := live.([]any)
		keys := entry.itemKeys(wanted)
		if in == notAtomic { // Others may add items, but none that repeats a key of ours.
			ours := slices.DeleteFunc(entry.itemKeys(have), func(key string) bool { return key == "" || !slices.Contains(keys, key) })
			ok = ok && len(ours) <= len(wanted)
		} else {
			ok = ok && len(have) == len(wanted)
		}
		for i, key := range keys {
			next := slices.IndexFunc(have, func(item any) bool { return c.contains(item, wanted[i], entry[key], in) })
			ok, have = ok && next >= 0, have[next+1:]
		}
		return ok
	case string, bool, nil:
		return live == wanted
	}
	_, isText := live.(string)
	return !isText && scalarText(live) == scalarText(manifest)
}

// hasMore reports whether a map has a key that the manifest lacks, apart from empty maps and the commonest defaults.
func hasMore(have, wanted map[string]any) bool {
	for key, value := range have {
		m, isMap := value.(map[string]any)
		_, ours := wanted[key]
		if !ours && (!isMap || len(m) > 0) && (key != "apiVersion" || value != "v1") && (key != "protocol" || value != "TCP") {
			return true
		}
	}
	return false
}

func zero(value any) bool {
	v := reflect.ValueOf(value)
	return v.IsZero() || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
}

// Restrict returns the values of other at the places that the manifest has, and null where other has none.
func Restrict(other, manifest any) any {
	switch manifest := manifest.(type) {
	case map[string]any:
		if have, ok := other.(map[string]any); ok {
			out := make(map[string]any, len(manifest))
			for key, value := range manifest {
				out[key] = Restrict(have[key], value)
			}
			return out
		}
	case []any:
		if have, ok := other.([]any); ok && len(have) == len(manifest) {
			out := make([]any, len(manifest))
			for i, item := range manifest {
				out[i] = Restrict(have[i], item)
			}
			return out
		}
	}
	return other
}
