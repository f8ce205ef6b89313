package fields

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Tree is a set of fields in the server's FieldsV1 form. Its keys are "f:NAME"
// for a map's key, "k:{…}" for an item of a keyed list, "v:…" for an item of a
// set, and "." for the node itself. Nil holds nothing; an empty tree is a leaf.
type Tree map[string]Tree

// TreeOf returns an entry's fields. An entry that cannot be read holds none.
func TreeOf(entry metav1.ManagedFieldsEntry) Tree {
	if entry.FieldsV1 == nil {
		return nil
	}
	var t Tree
	if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &t) != nil {
		return nil
	}
	return t
}

// leaf reports that the node is held, and nothing beneath it.
func (t Tree) leaf() bool {
	return t != nil && (len(t) == 0 || len(t) == 1 && t["."] != nil)
}

// Field returns the node under the map keys.
func (t Tree) Field(keys ...string) Tree {
	for _, key := range keys {
		t = t["f:"+key]
	}
	return t
}

// Single returns the map keys of the tree's field if it holds just one.
func (t Tree) Single() []string {
	var keys []string
	for len(t) == 1 {
		name, isField := strings.CutPrefix(sortedKeys(t)[0], "f:")
		if !isField {
			return nil
		}
		keys, t = append(keys, name), t.Field(name)
	}
	if len(t) > 0 {
		return nil
	}
	return keys
}

// Union returns the fields of both trees, and may share nodes with them.
func (t Tree) Union(other Tree) Tree {
	if t == nil {
		return other
	}
	if other == nil || len(t) == 0 && len(other) == 0 {
		return t
	}
	out := make(Tree, len(t)+len(other))
	for key, child := range t {
		out[key] = child
	}
	for key, child := range other {
		out[key] = out[key].Union(child)
	}
	if len(t) == 0 || len(other) == 0 {
		out["."] = Tree{}
	}
	return out
}

// Minus returns the tree without the leaves of other and all that is beneath them.
func (t Tree) Minus(other Tree) Tree {
	if t == nil || other == nil {
		return t
	}
	if len(other) == 0 {
		return nil
	}
	if len(t) == 0 {
		return t
	}
	out := Tree{}
	for key, child := range t {
		if rest := child.Minus(other[key]); rest != nil {
			out[key] = rest
		}
	}
	switch {
	case len(out) == 0:
		return nil
	case out.leaf():
		return Tree{}
	}
	return out
}

// Leaf returns the tree that holds just the field under the map keys.
func Leaf(keys ...string) Tree {
	if len(keys) == 0 {
		return Tree{}
	}
	return Tree{"f:" + keys[0]: Leaf(keys[1:]...)}
}

// At returns the node for a location in the object.
func (t Tree) At(object map[string]any, l Location) Tree {
	var value any = object
	for _, step := range l {
		t = t[t.keyOf(value, step)]
		value, _ = step.of(value)
	}
	return t
}

func (t Tree) keyOf(container any, step Step) string {
	if step.Index < 0 {
		return "f:" + step.Key
	}
	list, _ := container.([]any)
	if step.Index >= len(list) {
		return ""
	}
	return t.itemKeys(list)[step.Index]
}

// itemKeys returns the tree's key for each item of a list, or "" where it has
// none. Items that repeat a key share it.
func (t Tree) itemKeys(list []any) []string {
	var names []string
	var identities []any
	for _, key := range sortedKeys(t) {
		var identity any
		if (strings.HasPrefix(key, "k:") || strings.HasPrefix(key, "v:")) && json.Unmarshal([]byte(key[2:]), &identity) == nil {
			names, identities = append(names, key), append(identities, identity)
		}
	}
	keys := make([]string, len(list))
	for i, j := range pair(list, identities) {
		if j < 0 {
			j = slices.IndexFunc(identities, func(identity any) bool { return identifies(identity, list[i], true) })
		}
		if j >= 0 {
			keys[i] = names[j]
		}
	}
	return keys
}

// pair returns for each item the index of the identity that it has, or -1. An
// item may leave a part of its identity to a default, so whole matches go first.
func pair(items, identities []any) []int {
	paired := make([]int, len(items))
	for i := range paired {
		paired[i] = -1
	}
	taken := make([]bool, len(identities))
	for _, partly := range []bool{false, true} {
		for i, item := range items {
			for j := 0; paired[i] < 0 && j < len(identities); j++ {
				if !taken[j] && identifies(identities[j], item, partly) {
					paired[i], taken[j] = j, true
				}
			}
		}
	}
	return paired
}

func identifies(identity, item any, partly bool) bool {
	want, keyed := identity.(map[string]any)
	if !keyed {
		return scalarText(identity) == scalarText(item)
	}
	have, _ := item.(map[string]any)
	matched := false
	for name, value := range want {
		got, ok := have[name]
		if ok && scalarText(got) != scalarText(value) || !ok && (!partly || name == "protocol" && value != "TCP") {
			return false
		}
		matched = matched || ok
	}
	return matched
}

// keyNames returns the fields that identify the items of a list, and whether
// the tree holds items one by one at all. The items of a set have no such fields.
func (t Tree) keyNames() (names []string, itemized bool) {
	for key := range t {
		var identity map[string]any
		if strings.HasPrefix(key, "v:") {
			return nil, true
		}
		if strings.HasPrefix(key, "k:") && json.Unmarshal([]byte(key[2:]), &identity) == nil {
			return sortedKeys(identity), true
		}
	}
	return nil, false
}

// counterparts returns for each item of wanted the index of the same item in live, or -1.
func counterparts(wanted, live []any, keyNames []string) []int {
	if keyNames == nil {
		return pair(wanted, live)
	}
	identities := make([]any, len(live))
	for i, item := range live {
		fields, _ := item.(map[string]any)
		identity := map[string]any{}
		for _, name := range keyNames {
			if value, ok := fields[name]; ok {
				identity[name] = value
			}
		}
		identities[i] = identity
	}
	return pair(wanted, identities)
}
