package apps

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/thole-dev/thole"
)

// checkRights holds what an application declares to its account. Declarations are not sent, so the API server cannot do that.
//
// The account must have the right to create the object. Since the kind may not exist, it is enough that it may create ConfigMaps
// in the same namespace; or, where the declaration confers rights, that it may impersonate the accounts in question.
func (x *expanding) checkRights(ctx context.Context) error {
	account := x.Application.Account
	if account.Name == "" || x.preview() || len(x.Children)+len(x.declared) == 0 {
		return nil
	}
	c, err := x.client(account)
	if err != nil {
		return err
	}
	answers := map[authorizationv1.ResourceAttributes]bool{}
	check := func(id ID, instead authorizationv1.ResourceAttributes) error {
		kind := declaredKinds[id.Kind]
		if id.Kind == kindArtifact {
			kind = declaredKinds[kindGenerator]
		}
		for _, question := range []authorizationv1.ResourceAttributes{instead, {Verb: "create", Group: kind.group, Resource: kind.plural, Namespace: id.Namespace}} {
			if _, asked := answers[question]; !asked {
				review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &question}}
				answer, err := thole.For[authorizationv1.SelfSubjectAccessReview](c).Create(ctx, review)
				if err != nil {
					return err
				}
				answers[question] = answer.Status.Allowed
			}
			if answers[question] {
				return nil
			}
		}
		return fmt.Errorf("the service account %s/%s may not declare %s: it may neither create %s there nor %s %s",
			account.Namespace, account.Name, id, kind.plural, instead.Verb, instead.Resource)
	}
	write := func(namespace string) authorizationv1.ResourceAttributes {
		return authorizationv1.ResourceAttributes{Verb: "create", Resource: "configmaps", Namespace: namespace}
	}
	impersonate := func(a Account) authorizationv1.ResourceAttributes {
		return authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "serviceaccounts", Namespace: a.Namespace, Name: a.Name}
	}
	for _, child := range x.Children {
		instead := write(child.Namespace)
		if child.Account != account {
			instead = impersonate(child.Account)
		}
		if err := check(child.ID, instead); err != nil {
			return placed(child.Source, err)
		}
	}
	for _, d := range x.declared {
		instead := write(d.Namespace)
		if d.Kind == kindProject {
			instead = impersonate(Account{Namespace: d.Namespace})
		}
		if err := check(d.ID, instead); err != nil {
			return placed(d.source, err)
		}
	}
	return nil
}
