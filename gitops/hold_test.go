package gitops_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/live"
)

// rollOut stands in for the controller of Deployments, and makes those ready whose image is called good.
func (s *scene) rollOut() {
	var watcher sync.WaitGroup
	s.Cleanup(watcher.Wait)
	deployments := thole.For[appsv1.Deployment](s.admin)
	watcher.Go(func() {
		for event, err := range live.Watch(s.Context(), deployments) {
			if d := event.Object; err == nil && d != nil && d.Status.ObservedGeneration != d.Generation {
				ready := strings.Count(d.Spec.Template.Spec.Containers[0].Image, "good")
				patch := fmt.Sprintf(`{"status": {"observedGeneration": %d, "replicas": 1, "updatedReplicas": 1, "readyReplicas": %[2]d, "availableReplicas": %[2]d}}`, d.Generation, ready)
				_, _ = deployments.Status().Patch(s.Context(), d.Name, types.MergePatchType, []byte(patch)) // The test may be over.
			}
		}
	})
}

func (s *scene) revisions() (text string) {
	revisions, err := apply.History(s.Context(), s.admin, "", "s")
	testkit.Check(s.T, err)
	for _, r := range revisions {
		text += fmt.Sprintf("%s %.7s; ", r.Outcome, r.Source.Commit)
	}
	return text
}

func TestACommitThatIsNeverReadyIsRolledBackAndStaysSo(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	s.rollOut()
	commit := func(image string) string {
		return repository.Push(files{"all.yaml": handpods.Deployment("web", image, "") + "\n" + configMap("a", image) + configMap("only-"+image, "1")})
	}
	first := commit("good-1")
	url, server := repository.ServeHTTPS("")
	source := gitops.Git{URL: url, HTTPClient: server.Client()}
	opts := gitops.Options{Interval: 200 * time.Millisecond, Timeout: 6 * time.Second, LeaseDuration: 4 * time.Second, RollbackOnFailure: true}
	leader := s.run(source, opts)
	s.awaitRevision(first)
	standby := s.run(source, opts)

	bad := commit("bad")
	s.awaitError("held at revision 3, after a rollback from revision 2, which failed: ")
	s.awaitEvent("Held", bad)
	held := func(sync *running) {
		t.Helper()
		sync.awaitRounds(s, 2)
		s.edit("a", `{"data": {"k": "by hand"}}`)
		s.await("a", "good-1")
		s.expect("only-good-1", "1", "only-bad", absent)
		testkit.Equal(t, "the history", s.revisions(), fmt.Sprintf("deployed %.7s; failed %.7s; deployed %.7[1]s; ", first, bad))
		status := s.status()
		_, metrics := get(sync.Handler(), "/metrics")
		label := `{set="` + s.admin.Namespace() + `/s"}`
		if status.Revision != first || status.Hold == nil || !strings.Contains(metrics, "thole_sync_held"+label+" 1") || !strings.Contains(metrics, "thole_sync_in_sync"+label+" 0") {
			t.Errorf("the status is %+v, and the metrics are\n%s", status, metrics)
		}
	}
	held(leader)
	leader.stop()
	held(standby)
	standby.stop()
	restarted := s.run(source, opts)
	held(restarted)

	// A commit with the same objects changes nothing.
	same := repository.Push(files{"README.md": "words"})
	s.eventually("the commit is seen", func() bool { return s.status().Attempted == same })
	held(restarted)

	s.awaitRevision(commit("good-2"))
	s.expect("a", "good-2", "only-good-1", absent)
	s.awaitEvent("HoldEnded", "")
}

func TestARollbackByHandHoldsUntilItIsResumed(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const hook = "annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded}"
	_, err := s.once(folder(t, configMap("a", "1")+configMap("theirs", "1")), gitops.Options{})
	testkit.Check(t, err)
	var hooks, repairs int
	sync := s.run(folder(t, configMap("a", "2")+configMap("theirs", "2")+configMap("migrate", "1", hook)), gitops.Options{
		Interval: 200 * time.Millisecond,
		Report: func(r gitops.Round) {
			if hooks += r.Result.Count(apply.Ran); r.Repair {
				repairs++
			}
		},
	})
	s.await("a", "2")
	sync.awaitRounds(s, 3)
	s.edit("theirs", `{"metadata": {"annotations": {"thole.dev/ignore": "true"}}}`)
	_, err = apply.Rollback(t.Context(), s.admin, "s", 0, apply.Options{Ignore: gitops.Ignore()})
	testkit.Check(t, err)
	s.awaitError("held at revision 3")
	sync.awaitRounds(s, 2)
	s.expect("a", "1", "theirs", "2")

	testkit.Must(apply.Resume(t.Context(), s.admin, "", "s"))
	s.await("a", "2")
	s.eventually("the hold has ended", func() bool { return s.status().Error == "" })
	sync.awaitRounds(s, 2)
	sync.stop()
	if hooks != 2 || repairs > 3 {
		t.Errorf("the hook ran %d times, in %d repairs", hooks, repairs)
	}
}
