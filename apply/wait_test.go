package apply_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/status"
)

func waiting(o *apply.Options) { o.Wait = true }

// neverReady stops the run once it says why the object is not ready, and returns that.
func (s *scene) neverReady(documents ...string) (reason string) {
	s.Helper()
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	result, err := apply.Run(ctx, s.client, s.load(documents...), asSet(waiting, func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if e.Phase == apply.PhaseWaiting && e.Change != nil {
				reason = e.Reason
				stop()
			}
		}
	}))
	if s.is(err, context.Canceled); result.Changes[len(result.Changes)-1].Ready {
		s.Fatal("reported as ready")
	}
	return reason
}

func TestWaitKnowsWhatReadyMeans(t *testing.T) {
	s := newScene(t)
	s.neverReady(jobDoc("migrate", "suspend: true,", "a"))
	if result, err := s.try(asSet(waiting, func(o *apply.Options) { o.Timeout = 5 * time.Second }), jobDoc("migrate", "suspend: true,", "a")); result != nil {
		s.is(err, context.DeadlineExceeded)
		if _, said := errors.AsType[*apply.NotReadyError](result.Changes[0].Err); !said {
			t.Errorf("got %v", err)
		}
	}

	s.run(asSet(), widgetDefinitionDoc(""), widgetDoc("one", "size: 1"))
	widgets, name := s.resource(theWidget)
	_, err := widgets.Status().Patch(t.Context(), name, types.MergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"True","observedGeneration":1}]}}`), thole.FieldManager("operator"))
	s.must(err)
	s.run(asSet(waiting), widgetDefinitionDoc(""), widgetDoc("one", "size: 1"))
	s.neverReady(widgetDefinitionDoc(""), widgetDoc("one", "size: 2"))

	class := `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: a.invalid/b, volumeBindingMode: WaitForFirstConsumer}`
	if c := s.run(apply.Options{Wait: true}, class, claimDoc("data", "$NS")).Changes[1]; !c.Ready {
		t.Errorf("got %+v", c)
	}
}

func TestJobThatDeletedItselfRunsAgainOnlyWhenItChanges(t *testing.T) {
	for name, options := range map[string]apply.Options{"seen to complete": asSet(waiting), "not waited for": asSet()} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			job := func(image string) string { return jobDoc("a", "ttlSecondsAfterFinished: 0,", image) }
			s.did(s.run(options, job("first")), "job/a created")
			s.eventually("it is known to have run", func() bool {
				return s.get("job/a") == nil && s.plan(options, job("first")).Count(apply.Unchanged) == 1
			})
			s.did(s.run(asSet(waiting), job("first")), "job/a unchanged")
			s.askedNothing()
			s.did(s.run(options, job("second")), "job/a created")
		})
	}
}

func TestJobThatFailedRunsAgain(t *testing.T) {
	s := newScene(t)
	job := strings.Replace(jobDoc("a", "ttlSecondsAfterFinished: 0, activeDeadlineSeconds: 1,", "a"), "restartPolicy", "nodeSelector: {absent: node}, restartPolicy", 1)
	gone := func() bool { return s.get("job/a") == nil }
	_, err := s.try(asSet(waiting), job)
	s.is(err, status.ErrFailed)
	s.eventually("it has deleted itself", gone)
	s.did(s.run(asSet(), job), "job/a created")
	s.eventually("it has deleted itself unwatched", gone)
	s.did(s.run(asSet(), job), "job/a created")
}
