package fields

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Owners is an object's managed fields, as one manager sees them.
type Owners struct {
	Entries []metav1.ManagedFieldsEntry
	Manager string
	// Absorbs picks the entries whose fields are to become the manager's. It may be nil.
	Absorbs func(metav1.ManagedFieldsEntry) bool
}

func (o Owners) own(e metav1.ManagedFieldsEntry) bool {
	return e.Manager == o.Manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
}

func (o Owners) absorbed(e metav1.ManagedFieldsEntry) bool {
	return o.Absorbs != nil && !o.own(e) && e.Subresource == "" && o.Absorbs(e)
}

// Applied returns the fields that the manager holds by applying them, or nil.
func (o Owners) Applied() Tree {
	if i := slices.IndexFunc(o.Entries, o.own); i >= 0 {
		return TreeOf(o.Entries[i])
	}
	return nil
}

// Absorbed names the managers whose fields are to become ours.
func (o Owners) Absorbed() []string {
	var names []string
	for _, e := range o.Entries {
		if o.absorbed(e) && !slices.Contains(names, e.Manager) {
			names = append(names, e.Manager)
		}
	}
	return names
}

// Mine returns what the manager holds once it has absorbed the others.
func (o Owners) Mine() Tree {
	var t Tree
	for _, e := range o.Entries {
		if o.own(e) || o.absorbed(e) {
			t = t.Union(TreeOf(e))
		}
	}
	// A Secret's stringData is entered under that name, but stored as data.
	if keys := t.Field("stringData"); keys != nil && o.holdsCoreKind() {
		t = t.Minus(Leaf("stringData")).Union(Tree{"f:data": keys})
	}
	return t
}

func (o Owners) holdsCoreKind() bool { return len(o.Entries) > 0 && o.Entries[0].APIVersion == "v1" }

// Theirs returns what stays with other managers. Entries of the status
// subresource count, since controllers set annotations through it.
func (o Owners) Theirs() Tree {
	var t Tree
	for _, e := range o.Entries {
		if !o.own(e) && !o.absorbed(e) {
			t = t.Union(TreeOf(e))
		}
	}
	return t
}

// Holders names the other managers that keep the field under the map keys.
func (o Owners) Holders(keys ...string) []string {
	var names []string
	for _, e := range o.Entries {
		if !o.own(e) && !o.absorbed(e) && !slices.Contains(names, e.Manager) && TreeOf(e).Field(keys...) != nil {
			names = append(names, e.Manager)
		}
	}
	return names
}

// Rewrite returns the entries after the absorption. The manager also gets the
// fields in seize, whoever holds them, and gives up those in release.
func (o Owners) Rewrite(seize, release Tree) []metav1.ManagedFieldsEntry {
	var entries []metav1.ManagedFieldsEntry
	mine := metav1.ManagedFieldsEntry{Manager: o.Manager, Operation: metav1.ManagedFieldsOperationApply, FieldsType: "FieldsV1"}
	for _, e := range o.Entries {
		if o.own(e) || mine.APIVersion == "" && o.absorbed(e) {
			mine.APIVersion, mine.Time = e.APIVersion, e.Time
		}
		if o.own(e) || o.absorbed(e) {
			continue
		}
		if rest := TreeOf(e).Minus(seize); rest != nil {
			entries = append(entries, holding(e, rest))
		}
	}
	if mine.APIVersion == "" && len(o.Entries) > 0 {
		mine.APIVersion = o.Entries[0].APIVersion
	}
	fields := o.Mine().Union(seize).Minus(release)
	if fields == nil {
		fields = Tree{}
	}
	return append(entries, holding(mine, fields))
}

func holding(e metav1.ManagedFieldsEntry, t Tree) metav1.ManagedFieldsEntry {
	raw, _ := json.Marshal(t) // maps of maps always encode
	e.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return e
}
