package apply

import (
	"cmp"
	"slices"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
)

// Order returns the objects in the order in which [Run] would apply them. It needs no cluster.
// The namespace is that of the objects which name none.
func Order(objects []manifest.Object, namespace string) ([]manifest.Object, error) {
	return slices.SortedStableFunc(slices.Values(objects), func(a, b manifest.Object) int {
		return cmp.Compare(builtin.StageOf(a.GroupVersionKind().GroupKind()), builtin.StageOf(b.GroupVersionKind().GroupKind()))
	}), nil
}
