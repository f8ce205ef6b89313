package apply_test

import (
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestARunThatLosesTheRaceToTheSameInputHasNothingToDo(t *testing.T) {
	s := newScene(t)
	const settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) {
		if _, err := apply.Run(s.Context(), s.admin, s.load(settings), asSet()); err != nil {
			t.Error(err)
		}
	}), faultproxy.Verb("create"), faultproxy.Resource("configmaps"), faultproxy.First(1))
	result := s.run(asSet(), settings)
	testkit.Equal(t, "unchanged", result.Count(apply.Unchanged), 1)
	testkit.Equal(t, "the revision", result.Revision, 1)
}
