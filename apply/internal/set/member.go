package set

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// UpdateSuffix makes of a field manager's name that of its writes which cannot be server-side applies.
const UpdateSuffix = "-update"

// Selector selects the members, and whatever has copied their labels.
func (r *Record) Selector() string {
	if r.Adopted != "" {
		return fmt.Sprintf("%s in (%s,%s)", marked.MemberLabel, r.Ref.ID(), r.Adopted)
	}
	return marked.MemberLabel + "=" + r.Ref.ID()
}

// Applier returns the field manager that made the object a member, or "" if it merely bears the
// label: controllers copy labels, and people copy whole objects. An adopted member counts as ours.
func (r *Record) Applier(id object.ID, live *metav1.ObjectMeta, ours string) string {
	label := live.Labels[marked.MemberLabel]
	adopted := label != "" && label == r.Adopted
	if !adopted && label != r.Ref.ID() {
		return ""
	}
	other := ""
	for _, e := range live.ManagedFields {
		manager, applied := e.Manager, e.Operation == metav1.ManagedFieldsOperationApply
		if manager == ours+UpdateSuffix { // A run has died before it could make this entry an apply.
			manager, applied = ours, true
		}
		if !applied && !adopted || fields.TreeOf(e).Field("metadata", "labels", marked.MemberLabel) == nil {
			continue
		}
		digest, marked := live.Annotations[object.DigestKey(manager)]
		switch genuine := strings.HasPrefix(digest, object.DigestPrefix(id)); {
		case adopted && appliedByKubectl(e, live), !adopted && manager == ours && (genuine || !marked):
			return ours
		case genuine:
			other = manager
		}
	}
	return other
}
