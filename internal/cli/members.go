package cli

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/owners"
)

// setMembers returns a set's members whole, but Secrets with only their metadata.
func setMembers(ctx context.Context, c *thole.Client, name string) ([]*unstructured.Unstructured, error) {
	set, err := apply.ReadSet(ctx, c, c.Namespace(), name)
	if err != nil {
		return nil, err
	}
	return membersOf(ctx, c, set)
}

func membersOf(ctx context.Context, c *thole.Client, set *apply.Set) ([]*unstructured.Unstructured, error) {
	members, err := set.Members(ctx, c)
	if err != nil {
		return nil, err
	}
	known := make([]*unstructured.Unstructured, len(members))
	for i, member := range members {
		known[i] = owners.FromMetadata(member.GroupVersionKind(), member)
	}
	whole, err := owners.Fetch(ctx, c, known)
	return slices.DeleteFunc(whole, func(obj *unstructured.Unstructured) bool { return obj == nil }), err
}
