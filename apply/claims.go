package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
)

// claimOwners maps each object that a namespace's claims would be collected with to one such claim.
type claimOwners struct {
	claims map[types.UID]string
	// hidden is set if we may not list the claims.
	hidden bool
	err    error
}

// claimsOf finds a claim that the garbage collector would delete after the object.
// Without the right to see claims, only what is known to own them is held back.
func (g *guard) claimsOf(ctx context.Context, f found) (loss string, err error) {
	if f.id.Namespace == "" && !custom(f.kind) {
		return "", nil
	}
	owners := g.claims.get(f.id.Namespace, func() claimOwners { return g.findClaimOwners(ctx, f.id.Namespace) })
	if claim := owners.claims[f.live.UID]; claim != "" {
		return "its volume claim " + claim + " would be deleted with it", nil
	}
	if owners.err != nil {
		return "", fmt.Errorf("it cannot be shown to own no volume claim: %w", owners.err)
	}
	if !owners.hidden || f.id.GroupKind() != statefulSetKind {
		return "", nil
	}
	live, err := g.run.api.get(ctx, f.address)
	if err != nil || strings.EqualFold(textAt(live.object(), "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"), "Delete") {
		return "its volume claims may be deleted with it", nil
	}
	return "", nil
}

func denied(err error) bool {
	return apierrors.IsForbidden(err) || errors.Is(err, thole.ErrNotAllowed)
}

func (g *guard) findClaimOwners(ctx context.Context, namespace string) claimOwners {
	claims, _, err := g.run.api.listMetadata(ctx, listing{kind: wellKnown(claimKind, "persistentvolumeclaims", true), namespace: namespace})
	if denied(err) {
		return claimOwners{hidden: true}
	}
	out := claimOwners{claims: map[types.UID]string{}, err: err}
	var climb func(claim string, of *metav1.ObjectMeta)
	climb = func(claim string, of *metav1.ObjectMeta) {
		for _, ref := range of.OwnerReferences {
			if out.claims[ref.UID] != "" {
				continue
			}
			out.claims[ref.UID] = claim
			gk := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
			var owner *metav1.ObjectMeta
			kind, err := g.run.client.ResolveGVK(ctx, gk.WithVersion(""))
			if err == nil {
				owner, err = g.run.api.getMetadata(ctx, address{idOf(gk, of.Namespace, ref.Name), kind})
			}
			// An owner that is gone, or that we may not read, ends the chain.
			if owner != nil {
				climb(claim, owner)
			} else if err != nil && !denied(err) && !errors.Is(err, thole.ErrUnknownKind) {
				out.err = err
			}
		}
	}
	for _, claim := range claims {
		if !ownedByPod(&claim.ObjectMeta) {
			climb(claim.Name, &claim.ObjectMeta)
		}
	}
	return out
}
