package input

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/serverset"
)

// UpdateManager is the field manager of the writes that cannot be server-side applies. Its fields become ours at once.
func (s *Settings) UpdateManager() string { return s.Manager + set.UpdateSuffix }

// Owners sorts the managed fields of the live object, which may be nil, into those that are
// or become ours and the rest. Ours become those of the managers named in TakeOver, and kubectl apply's.
func (s *Settings) Owners(o *Object, live *object.Stored) *fields.Owners {
	owners := &fields.Owners{Manager: s.Manager}
	if live == nil || live.Meta == nil {
		return owners
	}
	owners.Entries = live.Meta.ManagedFields
	owners.Absorbs = func(e metav1.ManagedFieldsEntry) bool {
		switch {
		case e.Manager == s.UpdateManager() || slices.Contains(s.TakeOver, e.Manager):
			return true
		// Helm creates what is in a chart's crds folder, marks it as no release's, and never looks at it again.
		case o.Kept && (e.Manager == "helm" || e.Manager == "helm-controller"):
			return live.Meta.Annotations["meta.helm.sh/release-name"] == ""
		case !strings.HasPrefix(e.Manager, "kubectl") && e.Manager != "before-first-apply":
			return false
		case e.Manager == "kubectl-last-applied" && slices.Contains(s.TakeOver, "kubectl"):
			return true
		case marked.As(o.Metadata(), marked.KeepKubectlFields):
			return false
		case e.Manager == "kubectl-client-side-apply":
			return true
		case e.Operation == metav1.ManagedFieldsOperationUpdate: // Older versions of kubectl had no name of their own for an apply.
			return (e.Manager == "kubectl" || e.Manager == "before-first-apply") && fields.TreeOf(e).Field("metadata", "annotations", serverset.LastApplied) != nil
		}
		// On an object that is ours already, a server-side apply is how a person adds a field on purpose.
		return (e.Manager == "kubectl" || e.Manager == "kubectl-last-applied") && owners.Applied() == nil
	}
	return owners
}
