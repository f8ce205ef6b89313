package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
)

// absorbs picks the entries whose fields become ours: those that the caller
// names, and those of kubectl's client-side apply under any of its names.
func (r *run) absorbs(e metav1.ManagedFieldsEntry) bool {
	switch {
	case slices.Contains(r.opts.TakeOver, e.Manager):
		return true
	case e.Manager == "kubectl-client-side-apply":
		return true
	case e.Operation == metav1.ManagedFieldsOperationUpdate && (e.Manager == "kubectl" || e.Manager == "before-first-apply"):
		return fields.TreeOf(e).Field("metadata", "annotations", lastAppliedAnnotation) != nil
	}
	// Server-side kubectl parks the old annotation there.
	return e.Manager == "kubectl-last-applied" && slices.Contains(r.opts.TakeOver, "kubectl")
}

func (w *write) keptByKubectl(e metav1.ManagedFieldsEntry) bool {
	return e.Manager == "kubectl" && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == "" && !w.run.absorbs(e)
}

// toolMark is how another tool says that an object is its own.
type toolMark struct {
	what, manager string
	// section is "labels" or "annotations".
	section, key, namespaceKey string
}

func toolMarks() []toolMark {
	return []toolMark{
		{"Flux HelmRelease", "helm-controller", "labels", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"},
		{"Flux Kustomization", "kustomize-controller", "labels", "kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace"},
		{"Helm release", "helm", "annotations", "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"},
		{"Argo CD application", "argocd-controller", "annotations", "argocd.argoproj.io/tracking-id", ""},
		{"Argo CD application", "argocd-controller", "labels", "argocd.argoproj.io/instance", ""},
	}
}

// claim refuses an object that belongs to another set or tool, unless the options take it.
func (w *write) claim() error {
	if w.meta == nil {
		return nil
	}
	for _, mark := range toolMarks() {
		values := w.meta.Labels
		if mark.section == "annotations" {
			values = w.meta.Annotations
		}
		name := values[mark.key]
		// A mark that the manifest has itself is there on purpose.
		if name == "" || name == textAt(w.item.manifest, "metadata", mark.section, mark.key) {
			continue
		}
		name, _, _ = strings.Cut(name, ":")
		if namespace := values[mark.namespaceKey]; namespace != "" {
			name = namespace + "/" + name
		}
		if managers := w.keepers(mark.manager, "metadata", mark.section, mark.key); len(managers) > 0 {
			return &ClaimedError{By: fmt.Sprintf("%s %q", mark.what, name), Managers: managers}
		}
	}
	// By default, older versions of Argo CD mark objects only with a label that many others use.
	if app := w.meta.Labels["app.kubernetes.io/instance"]; app != "" &&
		slices.Contains(w.owners.Holders("metadata", "labels", "app.kubernetes.io/instance"), "argocd-controller") {
		return &ClaimedError{By: fmt.Sprintf("Argo CD application %q", app), Managers: []string{"argocd-controller"}}
	}
	return w.claimOfSet()
}

// keepers names the managers that must still be taken over for a mark to go.
func (w *write) keepers(usual string, keys ...string) []string {
	holders := w.owners.Holders(keys...)
	if len(holders) == 0 && w.applied() == nil && w.owners.Mine().Field(keys...) == nil && !slices.Contains(w.run.opts.TakeOver, usual) {
		return []string{usual}
	}
	return holders
}

func (w *write) claimOfSet() error {
	label, name := w.meta.Labels[record.MemberLabel], w.meta.Annotations[record.MemberAnnotation]
	switch {
	case w.run.set == nil || label == "" || label == w.run.setID:
	case name == "" && w.applied() == nil:
		if managers := w.keepers("kubectl", "metadata", "labels", record.MemberLabel); len(managers) > 0 {
			return &ClaimedError{By: fmt.Sprintf("the apply set %q of another tool", label), Managers: managers}
		}
	case w.run.opts.Force != ForceAlways:
		return &ClaimedError{By: fmt.Sprintf("the set %q", cmp.Or(name, label))}
	default:
		w.note("moved from the set %s", cmp.Or(name, label))
	}
	return nil
}

// takeOver makes the absorbed managers' fields ours, unless the apply that follows would be refused anyway.
func (w *write) takeOver(ctx context.Context) error {
	absorbed := w.owners.Absorbed()
	if len(absorbed) == 0 {
		return nil
	}
	// What is invalid now may be valid once their leftovers go.
	if _, err := w.send(ctx, true); err != nil && !apierrors.IsInvalid(err) {
		return err
	}
	w.note("taken over from %s", strings.Join(absorbed, ", "))
	return w.reassign(ctx, nil)
}

// reassign rewrites who owns what, and changes no content. It gives up the
// digest, so that a run which dies here does not leave the object looking done.
func (w *write) reassign(ctx context.Context, seize fields.Tree) error {
	entries := w.owners.Rewrite(seize, fields.Leaf("metadata", "annotations", w.run.digestKey))
	live, err := w.run.api.patch(ctx, w.item.address, []patchStep{
		{Op: "add", Path: "/metadata/managedFields", Value: entries},
		{Op: "replace", Path: "/metadata/resourceVersion", Value: w.meta.ResourceVersion},
	}, false)
	if err != nil {
		return w.staleIfConflict(err)
	}
	w.see(live.meta, live)
	return nil
}

// tryWhole has the server default and validate an object that was worked out here.
func (w *write) tryWhole(ctx context.Context, object map[string]any) (*stored, error) {
	escape := strings.NewReplacer("~", "~0", "/", "~1").Replace
	var steps []patchStep
	for key := range w.live.object() {
		if object[key] == nil {
			steps = append(steps, patchStep{Op: "remove", Path: "/" + escape(key)})
		}
	}
	for key, value := range object {
		if value != nil {
			steps = append(steps, patchStep{Op: "add", Path: "/" + escape(key), Value: value})
		}
	}
	w.local = w.dry
	after, err := w.run.api.patch(ctx, w.item.address, steps, true)
	return after, w.staleIfConflict(err)
}
