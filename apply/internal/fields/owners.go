package fields

import (
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Owners is an object's managed fields, as one manager sees them. It decodes an
// entry when it is first needed, so it is not for use by several goroutines.
type Owners struct {
	Entries []metav1.ManagedFieldsEntry
	Manager string
	// Absorbs picks the entries whose fields are to become the manager's. It may be nil.
	Absorbs func(metav1.ManagedFieldsEntry) bool

	trees []Tree
}

func (o *Owners) tree(i int) Tree {
	if o.trees == nil {
		o.trees = make([]Tree, len(o.Entries))
	}
	if o.trees[i] == nil {
		o.trees[i] = TreeOf(o.Entries[i])
	}
	return o.trees[i]
}

func (o *Owners) own(e metav1.ManagedFieldsEntry) bool {
	return e.Manager == o.Manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
}

func (o *Owners) absorbed(e metav1.ManagedFieldsEntry) bool {
	return o.Absorbs != nil && !o.own(e) && e.Subresource == "" && o.Absorbs(e)
}

// Applied returns the fields that the manager holds by applying them, or nil.
func (o *Owners) Applied() Tree {
	if i := slices.IndexFunc(o.Entries, o.own); i >= 0 {
		return o.tree(i)
	}
	return nil
}

// Absorbed names the managers whose fields are to become ours.
func (o *Owners) Absorbed() []string {
	var names []string
	for _, e := range o.Entries {
		if o.absorbed(e) && !slices.Contains(names, e.Manager) {
			names = append(names, e.Manager)
		}
	}
	return names
}

// Mine returns what the manager holds once it has absorbed the others.
func (o *Owners) Mine() (t Tree) {
	for i, e := range o.Entries {
		if o.own(e) || o.absorbed(e) {
			t = t.Union(o.tree(i))
		}
	}
	// A Secret's stringData is entered under that name, but stored as data.
	if keys := t.Field("stringData"); keys != nil && o.Entries[0].APIVersion == "v1" {
		t = t.Minus(Leaf("stringData")).Union(Tree{"f:data": keys})
	}
	return t
}

// Others yields the entries that stay with other managers. Entries of the
// status subresource count, since controllers set annotations through it.
func (o *Owners) Others(yield func(metav1.ManagedFieldsEntry, Tree) bool) {
	for i, e := range o.Entries {
		if !o.own(e) && !o.absorbed(e) && !yield(e, o.tree(i)) {
			return
		}
	}
}

// Theirs returns what stays with other managers.
func (o *Owners) Theirs() (t Tree) {
	for _, tree := range o.Others {
		t = t.Union(tree)
	}
	return t
}

// Holders names the other managers that keep the field under the map keys.
func (o *Owners) Holders(keys ...string) []string {
	var names []string
	for e, tree := range o.Others {
		if tree.Field(keys...) != nil && !slices.Contains(names, e.Manager) {
			names = append(names, e.Manager)
		}
	}
	return names
}

// Rewrite returns the entries after the absorption, in which the manager has the fields given.
// The API version is for the case that the manager has no entry yet.
func (o *Owners) Rewrite(apiVersion string, held Tree) []metav1.ManagedFieldsEntry {
	var entries []metav1.ManagedFieldsEntry
	mine := metav1.ManagedFieldsEntry{Manager: o.Manager, Operation: metav1.ManagedFieldsOperationApply, FieldsType: "FieldsV1"}
	for _, e := range o.Entries {
		switch {
		case !o.own(e) && !o.absorbed(e):
			entries = append(entries, e)
		case o.own(e) || mine.APIVersion == "":
			mine.APIVersion, mine.Time = e.APIVersion, e.Time
		}
	}
	if held == nil {
		held = Tree{}
	}
	raw, _ := json.Marshal(held) // Maps of maps always encode.
	mine.APIVersion, mine.FieldsV1 = cmp.Or(mine.APIVersion, apiVersion), metav1.NewFieldsV1(string(raw))
	return append(entries, mine)
}
