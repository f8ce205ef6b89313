package apply

import (
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/manifest"
)

// Order returns the objects in the order in which [Run] applies them: Namespaces and CRDs, pre-hooks, waves, post-hooks,
// and then the hooks for tests, deletions and failures. It needs no cluster. The namespace is that of objects which name none.
func Order(objects []manifest.Object, namespace string) ([]manifest.Object, error) {
	in, origins, err := input.ReadOffline(objects, namespace)
	if err != nil {
		return nil, exported(err)
	}
	ordered := make([]manifest.Object, 0, len(objects))
	for _, o := range plan.Order(in) {
		ordered = append(ordered, origins[o])
	}
	return ordered, nil
}
