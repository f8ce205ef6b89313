package gitops_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
)

func TestNothingIsPrunedForARevisionThatIsNotReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, err := s.once(folder(t, configMap("old", "1")), gitops.Options{})
	testkit.Check(t, err)
	const failing = `{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {activeDeadlineSeconds: 1,
  template: {spec: {restartPolicy: Never, nodeSelector: {absent: node}, containers: [{name: a, image: registry.invalid/a}]}}}}`
	var repaired, recreated atomic.Bool
	s.run(folder(t, configMap("new", "1")+"\n---\n"+failing), gitops.Options{Wait: true, Recreate: apply.RecreateOnChange, Interval: time.Hour, Report: func(r gitops.Round) {
		repaired.Store(repaired.Load() || r.Repair && r.Err == nil)
		recreated.Store(recreated.Load() || r.Result != nil && r.Result.Count(apply.Recreated) > 0)
	}})
	s.awaitError("job.batch/a")
	s.eventually("a repair has run", func() bool {
		s.edit("new", `{"data": {"k": "by hand"}}`)
		s.await("new", "1")
		return repaired.Load()
	})
	if s.expect("old", "1"); recreated.Load() {
		t.Error("the failed Job was run again for the same revision")
	}
}
