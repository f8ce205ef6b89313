package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// toolMarks are how other tools say that an object is theirs. The section is "labels" or "annotations".
var toolMarks = []struct{ what, manager, section, key, namespaceKey string }{
	{"Flux HelmRelease", "helm-controller", "labels", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"},
	{"Flux Kustomization", "kustomize-controller", "labels", "kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace"},
	{"Helm release", "helm", "annotations", "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"},
	{"Argo CD application", "argocd-controller", "annotations", "argocd.argoproj.io/tracking-id", ""},
	{"Argo CD application", "argocd-controller", "labels", "argocd.argoproj.io/instance", ""},
}

// checkOwner refuses an object that belongs to another set or tool, unless the caller takes it.
func (w *Write) checkOwner() error {
	meta := w.Seen.Live.Meta
	for _, mark := range toolMarks {
		values := meta.Labels
		if mark.section == "annotations" {
			values = meta.Annotations
		}
		name := values[mark.key]
		// A mark that the manifest has itself is there on purpose.
		if name == "" || name == nested.Text(w.Object.Manifest, "metadata", mark.section, mark.key) {
			continue
		}
		name, _, _ = strings.Cut(name, ":")
		if managers := w.toTakeOver(mark.manager, "metadata", mark.section, mark.key); len(managers) > 0 {
			return &OwnerError{By: fmt.Sprintf("%s %q", mark.what, path.Join(values[mark.namespaceKey], name)), Managers: managers}
		}
	}
	// By default, older versions of Argo CD mark objects only with a label that many others use.
	const instance, argo = "app.kubernetes.io/instance", "argocd-controller"
	if slices.ContainsFunc(meta.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == argo }) &&
		slices.Contains(w.Seen.Owners.Holders("metadata", "labels", instance), argo) {
		return &OwnerError{By: fmt.Sprintf("Argo CD application %q", meta.Labels[instance]), Managers: []string{argo}}
	}
	return w.checkSet()
}

// toTakeOver names the managers that must still be taken over for a mark to go.
func (w *Write) toTakeOver(usual string, keys ...string) []string {
	owners := w.Seen.Owners
	holders := owners.Holders(keys...)
	if len(holders) == 0 && owners.Applied() == nil && owners.Mine().Field(keys...) == nil && !slices.Contains(w.Input.TakeOver, usual) {
		return []string{usual}
	}
	return holders
}

func (w *Write) checkSet() error {
	in, meta := w.Input, w.Seen.Live.Meta
	label, name := meta.Labels[marked.MemberLabel], meta.Annotations[marked.MemberAnnotation]
	switch {
	case in.SetOf(w.Object) == nil || label == "" || label == in.SetID || w.Seen.Adopted:
	// Taking one object from kubectl's set would leave the members that have been dropped as orphans.
	case name == "" && w.Seen.Owners.Applied() == nil:
		managers := w.Seen.Owners.Holders("metadata", "labels", marked.MemberLabel)
		if len(managers) > 0 || len(in.TakeOver) == 0 && !in.ForceAll {
			return &OwnerError{By: fmt.Sprintf("the apply set %q of another tool, which a set of the same name would adopt", label), Managers: orKubectl(managers)}
		}
	case !in.ForceAll && (in.MoveFrom == nil || !in.MoveFrom(w.Object.ID, name)):
		return &OwnerError{By: fmt.Sprintf("the set %q", cmp.Or(name, label))}
	default:
		w.moved = true
		w.Note("moved from the set %s", cmp.Or(name, label))
	}
	return nil
}

func orKubectl(managers []string) []string {
	if len(managers) == 0 {
		return []string{"kubectl"}
	}
	return managers
}

// TakesOver reports whether the fields of other managers have to become ours, and notes whose.
func (w *Write) TakesOver() bool {
	absorbed := w.Seen.Owners.Absorbed()
	if others := slices.DeleteFunc(slices.Clone(absorbed), func(name string) bool { return name == w.Input.UpdateManager() }); len(others) > 0 {
		w.Note("taken over from %s", strings.Join(others, ", "))
	}
	return len(absorbed) > 0
}

// See goes on with the write from a newer state of the object, which a request of the write has brought about.
func (w *Write) See(live *object.Stored) {
	seen := *w.Seen
	seen.Live, seen.Owners = live, w.Input.Owners(w.Object, live)
	w.Seen = &seen
}
