package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// Holdings is what would be deleted along with an object.
type Holdings struct {
	// Claim names a PersistentVolumeClaim that the object owns, directly or through others.
	Claim string
	// MayOwnClaims is set for a StatefulSet that deletes its claims, if we may not list those.
	MayOwnClaims bool
	// Contents lists what is in a Namespace, or is of a CRD's kind. Listed holds the kinds that were listed in full.
	Contents []*Object
	Listed   map[schema.GroupKind]bool
	// Err says why there may be more.
	Err error
}

// Holdings looks at what the object holds. Leaving tells which other objects are deleted too.
func (r *Observer) Holdings(ctx context.Context, o *Object, leaving map[object.ID]bool) *Holdings {
	switch {
	case o.Is(builtin.Namespace):
		return r.contents(ctx, o.ID.Name, leaving)
	case o.Is(builtin.CRD):
		instances, err := r.instances(ctx, o.Address)
		return &Holdings{Contents: instances, Err: err}
	case o.Live == nil || builtin.Is(o.ID.GroupKind(), builtin.HoldsData) || o.ID.Namespace == "" && !o.Custom():
		return &Holdings{}
	}
	owners := r.claims.Get(o.ID.Namespace, func() claimOwners { return r.findClaimOwners(ctx, o.ID.Namespace) })
	h := &Holdings{Claim: owners.claims[o.Live.UID()], Err: owners.err}
	if owners.hidden && o.Is(builtin.StatefulSet) {
		live, err := r.API.Get(ctx, o.Address)
		h.MayOwnClaims = err != nil || strings.EqualFold(nested.Text(live.Fields(), "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"), "Delete")
	}
	return h
}

func (r *Observer) instances(ctx context.Context, at object.Address) ([]*Object, error) {
	live, err := r.API.Get(ctx, at)
	if err != nil || live == nil {
		return nil, err
	}
	versions := crd.Served(live.Fields())
	if len(versions) == 0 {
		return nil, fmt.Errorf("no version of %s is served", at.ID.Name)
	}
	// A list of a kind that is not served comes back empty.
	if _, err := r.Client.ResolveGVK(ctx, versions[0].Kind.GroupVersionKind()); err != nil {
		return nil, err
	}
	return r.list(ctx, versions[0].Kind, "")
}

func (r *Observer) list(ctx context.Context, kind discovery.Kind, namespace string) (all []*Object, err error) {
	objects, _, err := r.API.Objects(ctx, api.Listing{Kind: kind, Namespace: namespace})
	for _, live := range objects {
		all = append(all, found(kind, live))
	}
	return all, err
}

func (r *Observer) contents(ctx context.Context, namespace string, leaving map[object.ID]bool) *Holdings {
	catalog, err := r.API.Conn.Kinds().Reload(ctx)
	if err != nil {
		return &Holdings{Err: err}
	}
	h := &Holdings{Listed: map[schema.GroupKind]bool{}}
	apiLeaves := func(group, version string) bool {
		return leaving[object.IDOf(builtin.APIService, "", version+"."+group)]
	}
	for _, gv := range catalog.Broken {
		if !apiLeaves(gv.Group, gv.Version) {
			h.Err = fmt.Errorf("the API %s is not answering", gv)
		}
	}
	var mu sync.Mutex
	parallel.Each(r.API.Concurrency, catalog.Preferred(), func(k discovery.Kind) {
		// What cannot be deleted is not stored, like the figures of the metrics API.
		if !k.Namespaced || !k.Supports("list") || !k.Supports("delete") || builtin.Is(k.GroupKind(), builtin.Events) || apiLeaves(k.Group, k.Version) {
			return
		}
		objects, err := r.list(ctx, k, namespace)
		mu.Lock()
		defer mu.Unlock()
		h.Contents, h.Listed[k.GroupKind()], h.Err = append(h.Contents, objects...), err == nil, cmp.Or(err, h.Err)
	})
	return h
}

// claimOwners maps each object that a namespace's claims would be collected with to one such claim.
type claimOwners struct {
	claims map[types.UID]string
	// hidden is set if we may not list the claims.
	hidden bool
	err    error
}

func (r *Observer) findClaimOwners(ctx context.Context, namespace string) claimOwners {
	claims, err := r.list(ctx, builtin.V1(builtin.PersistentVolumeClaim), namespace)
	if conn.Denied(err) {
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
			var owner *object.Stored
			kind, err := r.Client.ResolveGVK(ctx, gk.WithVersion(""))
			if err == nil {
				owner, err = r.API.GetMetadata(ctx, object.Address{ID: object.IDOf(gk, of.Namespace, ref.Name), Kind: kind})
			}
			// An owner that is gone, or that we may not read, ends the chain.
			if owner != nil {
				climb(claim, owner.Meta)
			} else if err != nil && !conn.Denied(err) && !errors.Is(err, thole.ErrUnknownKind) {
				out.err = err
			}
		}
	}
	for _, claim := range claims {
		if !claim.Ephemeral() {
			climb(claim.ID.Name, claim.Live.Meta)
		}
	}
	return out
}

// Ephemeral reports whether a PersistentVolumeClaim belongs to a pod, and is meant to go with it.
func (o *Object) Ephemeral() bool {
	owner := metav1.GetControllerOfNoCopy(o.Live.Meta)
	return owner != nil && owner.APIVersion == "v1" && owner.Kind == builtin.Pod.Kind
}
