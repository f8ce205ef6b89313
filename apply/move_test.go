package apply_test

import (
	"errors"
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
)

func TestOnlyThePickedObjectsAreMovedFromAnotherSet(t *testing.T) {
	s := newScene(t)
	const picked, other = "{apiVersion: v1, kind: ConfigMap, metadata: {name: picked}}", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}"
	s.run(asSet(), picked, other)
	result, err := s.try(asSet(func(o *apply.Options) {
		o.Set, o.MoveFrom = "next", func(id apply.ID, set string) bool { return id.Name == "picked" && set == s.ns+"/app" }
	}), picked, other)
	if _, claimed := errors.AsType[*apply.ClaimedError](err); !claimed {
		t.Fatalf("got %v", err)
	}
	for _, change := range result.Changes {
		testkit.Equal(t, change.Name+" failed", change.Err != nil, change.Name == "other")
	}
	members, err := testkit.Must(apply.ReadSet(s.Context(), s.admin, "", "next")).Members(s.Context(), s.admin)
	s.must(err)
	testkit.Equal(t, "members", len(members), 1)
}
