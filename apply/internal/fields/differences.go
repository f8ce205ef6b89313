package fields

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// Empties reports whether the manifest has an empty map or list where the tree
// holds something inside it. A server-side apply turns such a value into null.
func (t Tree) Empties(manifest any) bool {
	if t == nil || t.leaf() {
		return false
	}
	switch manifest := manifest.(type) {
	case map[string]any:
		for name, value := range manifest {
			if t["f:"+name].Empties(value) {
				return true
			}
		}
		return len(manifest) == 0
	case []any:
		for i, key := range t.itemKeys(manifest) {
			if t[key].Empties(manifest[i]) {
				return true
			}
		}
		return len(manifest) == 0
	}
	return false
}

// Within returns the part of the tree that the manifest has.
func (t Tree) Within(manifest any) Tree {
	out := Tree{}
	m, _ := manifest.(map[string]any)
	for name, value := range m {
		if node := t["f:"+name]; node != nil {
			out["f:"+name] = node.Within(value)
		}
	}
	list, _ := manifest.([]any)
	for i, key := range t.itemKeys(list) {
		if key != "" {
			out[key] = t[key].Within(list[i])
		}
	}
	if len(out) > 0 && t["."] != nil {
		out["."] = Tree{}
	}
	return out
}

// Extras returns the outermost places of the object that the manifest does not
// have, in the object's order. The tree tells which lists are keyed.
func (t Tree) Extras(object, manifest any, at Location) (found []Location) {
	if manifest == nil {
		return []Location{at}
	}
	switch object := object.(type) {
	case map[string]any:
		wanted, _ := manifest.(map[string]any)
		for _, key := range sortedKeys(object) {
			found = append(found, t["f:"+key].Extras(object[key], wanted[key], at.Key(key))...)
		}
	case []any:
		wanted, _ := manifest.([]any)
		names, itemized := t.keyNames()
		if !itemized {
			return nil
		}
		pairs := counterparts(wanted, object, names)
		for j, key := range t.itemKeys(object) {
			item, _ := Step{Index: slices.Index(pairs, j)}.of(wanted)
			found = append(found, t[key].Extras(object[j], item, at.Index(j))...)
		}
	}
	return found
}

// Changed returns the paths, as the server spells them in a conflict, of the tree's fields
// that have another value afterwards. Known is the union of all entries, and tells which values are atomic.
func (t Tree) Changed(before, after any, known Tree, path string) (paths []string) {
	if before == nil || after == nil {
		return nil
	}
	if known.leaf() && !zero(before) || !isContainer(before) {
		if !reflect.DeepEqual(before, after) {
			paths = []string{path}
		}
		return paths
	}
	for _, key := range sortedKeys(t) {
		if name, isField := strings.CutPrefix(key, "f:"); isField {
			old, _ := Step{name, -1}.of(before)
			next, _ := Step{name, -1}.of(after)
			paths = append(paths, t[key].Changed(old, next, known[key], path+"."+name)...)
		} else if identity, isItem := strings.CutPrefix(key, "k:"); isItem {
			paths = append(paths, t[key].Changed(t.lastItem(before, key), t.lastItem(after, key), known[key], path+selectorOf(identity))...)
		}
	}
	return paths
}

func isContainer(value any) bool {
	kind := reflect.ValueOf(value).Kind()
	return kind == reflect.Map || kind == reflect.Slice
}

// lastItem returns the item with the key. If the key is repeated, the last item is the one that counts.
func (t Tree) lastItem(value any, key string) (item any) {
	list, _ := value.([]any)
	for i, its := range t.itemKeys(list) {
		if its == key {
			item = list[i]
		}
	}
	return item
}

// selectorOf turns {"port":80,"protocol":"TCP"} into [port=80,protocol="TCP"].
func selectorOf(identity string) string {
	var values map[string]json.RawMessage
	_ = json.Unmarshal([]byte(identity), &values) // A key that cannot be read selects nothing.
	var terms []string
	for _, name := range sortedKeys(values) {
		terms = append(terms, name+"="+string(values[name]))
	}
	return "[" + strings.Join(terms, ",") + "]"
}
