package apply_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/handpods"
)

// runAsFirstRelease leaves what that does: hooks as members, the history as it was, and the key of the jobs encoded anew.
func (s *scene) runAsFirstRelease(documents ...string) {
	s.Helper()
	history, _, _ := unstructured.NestedString(s.get("configmap/thole-set-app").Object, "data", "history")
	s.run(asSet(func(o *apply.Options) { o.Hooks = apply.HooksPlain }), documents...)
	s.patch("thole", "configmap/thole-set-app", fmt.Sprintf(`{"data":{"history":%s,"jobs":null}}`, testkit.Must(json.Marshal(history))))
}

func TestDeploymentByTheFirstReleaseCountsAsARevision(t *testing.T) {
	hook := hookMap("smoke", "helm.sh/hook: test")
	second := []string{settings("2"), configMapDoc("other", ""), hook}
	for name, c := range map[string]struct {
		input []string
		want  string
	}{
		"it changes":      {[]string{settings("3"), configMapDoc("other", ""), hook}, "2"},
		"it adds":         {append([]string{configMapDoc("new", "")}, second...), "2"},
		"it prunes":       {[]string{settings("2"), hook}, "2"},
		"it only repairs": {second, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), settings("1"), configMapDoc("other", ""))
			s.run(asSet(), second...)
			s.remove("configmap/other")
			s.runAsFirstRelease(c.input...)
			s.must(apply.WriteSetStatus(t.Context(), s.client, "", "app", "this must not hide it"))
			s.rollBack(0)
			s.has("configmap/settings", "data.key", c.want)
			s.exists(true, "configmap/other")
			s.exists(false, "configmap/new")
			testkit.Equal(t, "the third revision is the first release's", s.history()[2].Unseen, c.want == "2")
		})
	}
}

func TestRunsAfterADeploymentByTheFirstRelease(t *testing.T) {
	s := newStage(t)
	input := []string{settings("1"), hookMap("migrate", "thole.dev/hook: pre-apply")}
	s.run(asSet(), input...)
	before := s.save("", apply.Options{Set: "app"}, configMapDoc("new", ""))
	s.runAsFirstRelease(settings("2"))
	between := s.save("", apply.Options{Set: "app"}, configMapDoc("new", ""))
	s.runAsFirstRelease(settings("3"))
	for _, file := range [][]byte{before, between} {
		_, err := s.runSaved(file, "")
		s.says(fmt.Sprint(err), "has had revision 2 since")
	}
	s.did(s.mustRunSaved(s.save("", asSet(), input...)), "configmap/migrate ran", "configmap/settings updated")

	s.runAsFirstRelease(settings("4"))
	_, err := s.try(asSet(goingBack), settings("4"), handpods.Pod("web", "fails", ""))
	s.says(fmt.Sprint(err), "not rolled back: the first release of thole has deployed revision 4")
	s.revisions("1 deployed", "2 deployed", "3 deployed", "4 deployed", "5 failed")
}

func TestRollbackSparesWhatTheFirstReleaseHasAdopted(t *testing.T) {
	s := newScene(t)
	s.create("", configMapDoc("theirs", ""))
	time.Sleep(time.Until(s.get("configmap/theirs").GetCreationTimestamp().Add(time.Second))) // Times are whole seconds.
	s.run(asSet(), settings("1"))
	s.runAsFirstRelease(settings("2"), configMapDoc("theirs", ""))
	s.did(s.rollBack(0), "configmap/settings updated", "configmap/theirs kept")
}
