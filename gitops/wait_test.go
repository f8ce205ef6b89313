package gitops_test

import (
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
)

func TestNothingIsPrunedForARevisionThatIsNotReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, err := s.once(folder(t, configMap("old", "1")), gitops.Options{})
	testkit.Check(t, err)
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {restartPolicy: Never, containers: [{name: a, image: registry.invalid/a}]}}`
	var repaired, recreated atomic.Bool
	s.run(folder(t, configMap("new", "1")+"\n---\n"+pod), gitops.Options{Wait: true, Recreate: apply.RecreateOnChange, Interval: time.Hour, Report: func(r gitops.Round) {
		repaired.Store(repaired.Load() || r.Repair && r.Err == nil)
		recreated.Store(recreated.Load() || r.Result != nil && r.Result.Count(apply.Recreated) > 0)
	}})
	s.eventually("the pod has failed", func() bool {
		_, err := thole.For[corev1.Pod](s.admin).Status().Patch(t.Context(), "a", types.MergePatchType, []byte(`{"status":{"phase":"Failed"}}`))
		return err == nil
	})
	s.awaitError("pod/a")
	s.eventually("a repair has run", func() bool {
		s.edit("new", `{"data": {"k": "by hand"}}`)
		s.await("new", "1")
		return repaired.Load()
	})
	if s.expect("old", "1"); recreated.Load() {
		t.Error("the failed pod was run again for the same revision")
	}
}
