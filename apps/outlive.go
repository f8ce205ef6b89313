package apps

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Spares reports whether the application's own tool leaves the objects of a kind in place when it deletes the application.
func (id ID) Spares(kind schema.GroupKind) bool {
	return id.Kind == KindApplication && kind == builtin.CRD
}

// keepOutliving corrects the changes of an application that has left, which deletes less than pruning does.
func (d *Difference) keepOutliving() {
	for i := range d.Changes {
		c := &d.Changes[i]
		if !d.Removed || c.Action != apply.Pruned || c.Before == nil {
			continue
		}
		if d.Application.Spares(c.GroupKind()) {
			c.Action, c.Note = apply.Kept, "Argo CD deletes no CRD with its application"
		} else if marked.As(c.Before, marked.OutliveSet) {
			c.Action, c.Note = apply.Kept, "it is marked to outlive its application"
		}
	}
}
