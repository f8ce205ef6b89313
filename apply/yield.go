package apply

import (
	"context"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/fields"
)

// yieldToControllers adds the fields that the manifest itself hands to a controller.
func (it *item) yieldToControllers() {
	if it.id.GroupKind() == clusterRoleKind && it.manifest["aggregationRule"] != nil {
		it.yields = append(it.yields, fields.MustPath("rules"))
		if len(listAt(it.manifest, "rules")) == 0 {
			delete(it.manifest, "rules")
		}
	}
	for key := range mapAt(it.manifest, "metadata", "annotations") {
		if strings.HasPrefix(key, "cert-manager.io/inject-") || key == "service.beta.openshift.io/inject-cabundle" {
			it.yields = append(it.yields, fields.MustPath("webhooks[*].clientConfig.caBundle"),
				fields.MustPath("spec.conversion.webhook.clientConfig.caBundle"), fields.MustPath("spec.caBundle"))
			break
		}
	}
}

// compose sets the body to send. It is not exact if that takes values that are not known yet.
func (w *write) compose(ctx context.Context) (exact bool, err error) {
	w.body = w.marked()
	if w.meta == nil {
		return true, nil
	}
	paths, err := w.yieldReplicas(ctx)
	if err != nil {
		return false, err
	}
	if paths = append(paths, w.item.yields...); len(paths) == 0 {
		return true, nil
	}
	w.pinned = true
	w.body, exact = fields.Yield(w.body, paths, w.owners.Mine(), w.owners.Theirs(), w.live.object())
	return exact, nil
}

func (it *item) replicasKeys() []string {
	if it.definition != nil && it.definition.replicas != nil {
		return it.definition.replicas
	}
	return []string{"spec", "replicas"}
}

// yieldReplicas returns the paths that an autoscaler may have taken. If the
// manifest has dropped its replicas and nobody else holds them yet, it puts
// their live value in the body, lest the server reset them.
func (w *write) yieldReplicas(ctx context.Context) ([]fields.Path, error) {
	if !slices.Contains(w.item.kind.Subresources, "scale") {
		return nil, nil
	}
	keys := w.item.replicasKeys()
	for _, e := range w.meta.ManagedFields {
		if e.Subresource != "scale" {
			continue
		}
		if scaled := fields.TreeOf(e).Single(); scaled != nil {
			keys = scaled
		}
	}
	wanted := valueAt(w.body, keys...) != nil
	if w.live == nil && (!wanted || w.applied().Field(keys...) != nil) {
		return nil, nil
	}
	taken := len(w.owners.Holders(keys...)) > 0
	dropped := !wanted && !taken && w.owners.Mine().Field(keys...) != nil
	if !dropped && (!wanted || !taken) {
		// An autoscaler may take them at any moment.
		w.pinned = wanted && w.run.scaledByInput()[w.item.id]
		return nil, nil
	}
	scaled, err := w.autoscaled(ctx, dropped)
	if err != nil || !scaled {
		return nil, err
	}
	if live := valueAt(w.live.object(), keys...); dropped && live != nil {
		w.body, w.pinned = fields.At(keys...).With(w.body, live), true
		return nil, nil
	}
	path, err := fields.ParsePath(strings.Join(keys, "."))
	return []fields.Path{path}, err
}

func scaleTarget(namespace, apiVersion, kind, name string) ID {
	group, _, grouped := strings.Cut(apiVersion, "/")
	if !grouped {
		group = ""
	}
	// Autoscalers may leave the version out, and KEDA's the kind too.
	if apiVersion == "" && (kind == "" || kind == "Deployment" || kind == "StatefulSet" || kind == "ReplicaSet") {
		group = "apps"
	}
	if kind == "" {
		kind = "Deployment"
	}
	return ID{Group: group, Kind: kind, Namespace: namespace, Name: name}
}

// targetsInInput returns what the input's autoscalers scale.
func (r *run) targetsInInput() map[ID]bool {
	targets := map[ID]bool{}
	for _, it := range r.items {
		if kind := it.id.GroupKind(); kind == autoscalerKind || kind == (schema.GroupKind{Group: "keda.sh", Kind: "ScaledObject"}) {
			ref := mapAt(it.manifest, "spec", "scaleTargetRef")
			targets[scaleTarget(it.id.Namespace, textAt(ref, "apiVersion"), textAt(ref, "kind"), textAt(ref, "name"))] = true
		}
	}
	return targets
}

type autoscalers struct {
	targets map[ID]bool
	err     error
}

// autoscaled looks in the input, then in the cluster. Without the right to, it
// goes by who has used the scale subresource.
func (w *write) autoscaled(ctx context.Context, dropped bool) (bool, error) {
	r := w.run
	if r.scaledByInput()[w.item.id] {
		return true, nil
	}
	inCluster := r.autoscalers.get(autoscalerKind, func() autoscalers {
		namespaces := sets.New[string]()
		for _, it := range r.items {
			if it.id.Namespace != "" && slices.Contains(it.kind.Subresources, "scale") {
				namespaces.Insert(it.id.Namespace)
			}
		}
		l := listing{kind: wellKnown(autoscalerKind, "horizontalpodautoscalers", true)}
		listed, err := listIn[autoscalingv1.HorizontalPodAutoscaler](ctx, r, l, sets.List(namespaces))
		targets := map[ID]bool{}
		for _, a := range listed {
			ref := a.Spec.ScaleTargetRef
			targets[scaleTarget(a.Namespace, ref.APIVersion, ref.Kind, ref.Name)] = true
		}
		return autoscalers{targets, err}
	})
	if inCluster.targets[w.item.id] {
		return true, nil
	}
	if !apierrors.IsForbidden(inCluster.err) {
		return false, inCluster.err
	}
	// Keeping dropped replicas is the guess that cannot cause an outage.
	return dropped || slices.ContainsFunc(w.meta.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "scale" && (e.Manager == "kube-controller-manager" || e.Manager == "keda")
	}), nil
}
