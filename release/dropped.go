package release

import (
	"cmp"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/manifest"
)

// dropped returns the objects that an import would take from Helm, and that the next release no longer has.
func (p *past) dropped(ctx context.Context, c *thole.Client, next *Release) (ids []apply.ID, err error) {
	placed := func(o manifest.Object) apply.ID {
		id := idOf(o)
		id.Namespace = cmp.Or(o.GetNamespace(), next.detail.Namespace)
		return id
	}
	seen := sets.New[apply.ID]()
	for _, o := range next.Objects {
		seen.Insert(placed(o))
	}
	for _, candidate := range p.candidates {
		stored, err := p.read(ctx, candidate)
		if err != nil {
			return nil, err
		}
		for _, o := range stored.objects {
			id := placed(o)
			if seen.Has(id) || id.Name == "" || stored.detail.inCRDs(id) {
				continue
			}
			seen.Insert(id)
			live, err := thole.ForGVK[metav1.PartialObjectMetadata](c, o.GroupVersionKind().GroupKind().WithVersion("")).In(id.Namespace).Get(ctx, id.Name)
			switch {
			case apierrors.IsNotFound(err) || errors.Is(err, thole.ErrUnknownKind):
			case err != nil:
				return nil, err
			case live.Labels[marked.MemberLabel] == "" && mayBeOf(live, stored.detail.Release, stored.detail.Namespace):
				id.Namespace = live.Namespace
				ids = append(ids, id)
			}
		}
	}
	return ids, nil
}
