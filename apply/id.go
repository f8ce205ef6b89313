package apply

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ID is an object's identity. The API version is no part of it, and Namespace
// is empty for a cluster-scoped object.
type ID struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// GroupKind returns the group and kind.
func (id ID) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: id.Group, Kind: id.Kind}
}

// KindName returns the form that commands accept, such as "deployment.apps/web".
func (id ID) KindName() string {
	return strings.ToLower(id.GroupKind().String()) + "/" + id.Name
}

// String returns the form "deployment.apps/web in shop".
func (id ID) String() string {
	if id.Namespace == "" {
		return id.KindName()
	}
	return id.KindName() + " in " + id.Namespace
}

func compareIDs(a, b ID) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name))
}
