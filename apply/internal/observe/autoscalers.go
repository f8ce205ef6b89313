package observe

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

type autoscalers struct {
	targets map[object.ID]bool
	err     error
}

// findAutoscaler looks in the input, and then in the cluster if the answer could change what
// is written. Without the right to list autoscalers, it goes by who has used the scale subresource.
func (r *Observer) findAutoscaler(ctx context.Context, o *input.Object, seen *Object) error {
	seen.Replicas, seen.Autoscaled = []string{"spec", "replicas"}, o.Autoscaled
	if o.CRD != nil && o.CRD.Replicas != nil {
		seen.Replicas = o.CRD.Replicas
	}
	scaledByController := false
	for _, e := range seen.Live.Meta.ManagedFields {
		if e.Subresource == "scale" {
			scaledByController = scaledByController || e.Manager == "kube-controller-manager" || e.Manager == "keda"
			if path := fields.TreeOf(e).Single(); path != nil {
				seen.Replicas = path
			}
		}
	}
	wanted, taken := nested.At[any](o.Manifest, seen.Replicas...) != nil, len(seen.Owners.Holders(seen.Replicas...)) > 0
	dropped := !wanted && !taken && seen.Owners.Mine().Field(seen.Replicas...) != nil
	if matters := dropped || wanted && taken || !wanted && (o.RecreateOnChange || o.RecreateAlways); !matters || o.Autoscaled {
		return nil
	}
	inCluster := r.autoscalers.Get(struct{}{}, func() autoscalers { return r.listAutoscalers(ctx) })
	if seen.Autoscaled = inCluster.targets[o.ID]; seen.Autoscaled {
		return nil
	}
	if !apierrors.IsForbidden(inCluster.err) {
		return inCluster.err
	}
	// Keeping dropped replicas is the guess that cannot cause an outage.
	seen.Autoscaled = dropped || scaledByController
	return nil
}

func (r *Observer) listAutoscalers(ctx context.Context) autoscalers {
	namespaces := sets.New[string]()
	for _, o := range r.Input.Objects {
		if o.ID.Namespace != "" && slices.Contains(o.Kind.Subresources, "scale") {
			namespaces.Insert(o.ID.Namespace)
		}
	}
	listed, err := listIn(ctx, r.API, api.Listing{Kind: builtin.V1(builtin.HorizontalPodAutoscaler), Whole: true}, namespaces)
	targets := map[object.ID]bool{}
	for _, a := range listed {
		ref := nested.Map(a.Fields(), "spec", "scaleTargetRef")
		targets[input.ScaleTarget(a.Meta.Namespace, nested.Text(ref, "apiVersion"), nested.Text(ref, "kind"), nested.Text(ref, "name"))] = true
	}
	return autoscalers{targets, err}
}
