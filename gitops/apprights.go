package gitops

import (
	"context"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
)

// question is whether a tenant may write an object that it would keep from being pruned. An answer holds until the next commit.
type question struct {
	tenant *application
	object apply.ID
}

type answer int

const (
	unasked answer = iota
	// allowed also stands while the server is being asked, and if it cannot be.
	allowed
	denied
)

// couldTake reports whether the application's account may write the object, as far as is known. Otherwise
// a tenant could keep anything from being pruned by naming it, such as the binding of a right that it is to lose.
func (s *appSync) couldTake(a *application, id apply.ID) bool {
	if a.spec.Account.Name == "" {
		return true
	}
	q := question{a, id}
	if _, known := s.rights[q]; !known {
		s.rights[q] = unasked
		signal(s.wake)
	}
	return s.rights[q] != denied
}

// askRights waits until the applications without an account have sent their objects, since those may grant the right in the same commit.
func (s *appSync) askRights(ctx context.Context) {
	sending := func(a *application) bool {
		return a.selected && a.spec.Account.Name == "" && a.round.busy && a.written != a.read
	}
	if len(s.rights) == 0 || s.surveying || s.saving.busy || slices.ContainsFunc(s.order, sending) {
		return
	}
	rights := s.rights
	for q, known := range rights {
		grantor := q.tenant
		for grantor.spec.Account.Name != "" {
			grantor = grantor.parent
		}
		if known != unasked || !q.tenant.attached || s.letsChildrenGo(grantor).kind != ready {
			continue
		}
		var asking attempt
		ctx, c := s.begin(ctx, &asking), s.clientAs(q.tenant.spec.Account.User())
		rights[q] = allowed
		s.rounds.Add(func(func()) {
			may, err := mayPatch(ctx, c, q.object)
			defer s.change()()
			if s.end(&asking, err); err == nil && !may {
				rights[q] = denied
			}
		})
	}
}

func mayPatch(ctx context.Context, c *thole.Client, id apply.ID) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	kind, err := c.ResolveGVK(ctx, id.GroupKind().WithVersion(""))
	if err != nil {
		return false, err
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "patch", Group: id.Group, Resource: kind.Plural, Namespace: id.Namespace, Name: id.Name}
	if review, err = thole.For[authorizationv1.SelfSubjectAccessReview](c).Create(ctx, review); err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}
