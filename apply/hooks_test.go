package apply_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/status"
)

// stage is a scene whose pods end as the test says.
type stage struct {
	*scene
	*handpods.Pods
}

func newStage(t *testing.T) stage {
	t.Helper()
	s := newScene(t)
	return stage{s, handpods.Tend(t, s.admin)}
}

func settings(value string) string { return configMapDoc("settings", fmt.Sprintf("key: %q", value)) }

func hookMap(name, annotations string) string {
	return configMapDoc(name+", annotations: {"+annotations+"}", "")
}

func (s stage) ran(want string) {
	s.Helper()
	testkit.Equal(s.T, "the pods that have started", strings.Join(s.Runs(), " "), want)
}

// begin starts a run. The function that it returns waits for its end, and with cancel brings that about.
func (s *scene) begin(o apply.Options, documents ...string) (end func(cancel bool) (*apply.Result, error)) {
	ctx, stop := context.WithCancel(s.Context())
	objects, done := s.load(documents...), make(chan struct{})
	var result *apply.Result
	var err error
	go func() {
		defer close(done)
		result, err = apply.Run(ctx, s.client, objects, o)
	}()
	return func(cancel bool) (*apply.Result, error) {
		defer stop()
		if cancel {
			stop()
		}
		<-done
		return result, err
	}
}

// written lists the creations and deletions since the last run began, as "+name" and "-name". It leaves out the set's own objects.
func (s *scene) written() string {
	var all []string
	for _, r := range s.proxy.Requests(faultproxy.Writes, faultproxy.Verb("apply", "delete"), faultproxy.Not(faultproxy.Path("/thole-"))) {
		all = append(all, map[string]string{"apply": "+", "delete": "-"}[r.Verb]+r.Path[strings.LastIndex(r.Path, "/")+1:])
	}
	return strings.Join(all, " ")
}

func (s *scene) wrote(want string) {
	s.Helper()
	testkit.Equal(s.T, "the writes", s.written(), s.expand(want))
}

func (s *scene) deleteSet(o apply.DeleteOptions) (*apply.Result, error) {
	s.proxy.Forget()
	return apply.DeleteSet(s.Context(), s.client, "app", o)
}

func TestPreHookEndsBeforeAnythingChanges(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"), configMapDoc("old", ""))
	migrate := func(image string) string { return handpods.Job("migrate", image, "helm.sh/hook: pre-upgrade") }
	result, err := s.try(asSet(), settings("2"), migrate("fails"))
	s.is(err, status.ErrFailed)
	s.says(err.Error(), "job.batch/migrate", "the pre-upgrade hook failed")
	s.did(result, "job/migrate failed", "configmap/settings skipped", "configmap/old skipped")
	s.exists(true, "job/migrate", "configmap/old")

	end := s.begin(asSet(), settings("2"), migrate("held"))
	s.Await("migrate")
	s.has("configmap/settings", "data.key", "1")
	s.Release("migrate", handpods.Succeeds)
	result, err = end(false)
	s.must(err)
	s.did(result, "job/migrate ran", "configmap/settings updated", "configmap/old pruned")
}

func TestPodHookMustComplete(t *testing.T) {
	s := newStage(t)
	waiting := make(chan struct{}, 100)
	end := s.begin(asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if strings.HasSuffix(e.Reason, "hook: running") {
				waiting <- struct{}{}
			}
		}
	}), settings("1"), handpods.Pod("serves", handpods.Ready, "thole.dev/hook: pre-apply"))
	<-waiting
	_, err := end(true)
	s.is(err, context.Canceled)
	s.exists(false, "configmap/settings")
}

func TestEachHookRunsAtItsEvents(t *testing.T) {
	s := newScene(t)
	input := func(value string) []string {
		documents := []string{settings(value), namespaceDoc("$NS-more")}
		for tool, events := range map[string]string{
			"helm.sh":            "pre-install post-install pre-upgrade post-upgrade pre-rollback post-rollback pre-delete post-delete test crd-install",
			"argocd.argoproj.io": "PreSync Sync PostSync SyncFail PreDelete PostDelete Skip",
			"thole.dev":          "pre-apply post-apply on-failure",
		} {
			for event := range strings.FieldsSeq(events) {
				wave := map[string]string{"helm.sh": "", "argocd.argoproj.io": `argocd.argoproj.io/sync-wave: "1"`, "thole.dev": `thole.dev/wave: "2"`}[tool]
				documents = append(documents, hookMap(strings.ToLower(event), fmt.Sprintf("%s/hook: %s, %s", tool, event, wave)))
			}
		}
		return documents
	}
	created := func(want string) {
		t.Helper()
		var names []string
		for write := range strings.FieldsSeq(s.written()) {
			if name, created := strings.CutPrefix(write, "+"); created {
				names = append(names, name)
			}
		}
		testkit.Equal(t, "what was applied", strings.Join(names, " "), s.expand(want))
	}
	s.planAndRun(asSet(), input("1")...)
	created("$NS-more pre-install presync pre-apply settings sync post-install postsync post-apply")
	s.planAndRun(asSet(), input("2")...)
	created("pre-upgrade presync pre-apply settings sync post-upgrade postsync post-apply")
	s.rollBack(0)
	created("pre-rollback presync pre-apply settings sync post-rollback postsync post-apply")
	s.proxy.Forget()
	result, err := apply.Test(t.Context(), s.client, "app", apply.Options{})
	s.must(err)
	s.did(result, "configmap/test ran")
	s.revisions("1 deployed", "2 deployed", "3 deployed")

	_, err = s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.says(s.written(), "+pre-delete +predelete -settings +post-delete +postdelete -postdelete")
	if left := testkit.Must(thole.ForKind[metav1.PartialObjectMetadata](s.admin, "configmaps").List(t.Context())).Items; len(left) > 1 || !strings.HasSuffix(s.written(), s.ns+"-more") {
		t.Errorf("%d ConfigMaps are left, after %s", len(left), s.written())
	}
}

func TestHooksRunForAChangeAndNotOtherwise(t *testing.T) {
	s := newStage(t)
	hook := handpods.Pod("migrate", "ok", `helm.sh/hook: "pre-install, pre-upgrade"`)
	mode := func(hooks apply.Hooks) apply.Options { return asSet(func(o *apply.Options) { o.Hooks = hooks }) }
	s.did(s.planAndRun(asSet(), settings("1"), hook), "pod/migrate ran", "configmap/settings created")
	s.did(s.run(asSet(), hook, settings("1")), "configmap/settings unchanged", "pod/migrate skipped")
	s.askedNothing()
	s.remove("configmap/settings")
	s.did(s.planAndRun(asSet(), settings("1"), hook), "configmap/settings created", "pod/migrate skipped")
	s.did(s.planAndRun(mode(apply.HooksSkip), settings("2"), hook), "configmap/settings updated", "pod/migrate skipped")
	s.ran("migrate")
	s.did(s.planAndRun(mode(apply.HooksAlways), settings("2"), hook), "pod/migrate ran", "configmap/settings unchanged")
	s.did(s.planAndRun(mode(apply.HooksAlways), settings("2"), hook), "pod/migrate ran", "configmap/settings unchanged")
	s.ran("migrate migrate migrate")
	s.revisions("1 deployed", "2 deployed")

	// Only the hook changes, and then only a Secret.
	other := handpods.Pod("migrate", "ok", "helm.sh/hook: pre-upgrade")
	s.did(s.planAndRun(asSet(), settings("2"), other), "pod/migrate ran", "configmap/settings unchanged")
	s.run(asSet(), settings("2"), other, secretDoc("db", "stringData: {password: one}"))
	s.did(s.planAndRun(asSet(), settings("2"), other, secretDoc("db", "stringData: {password: two}")), "pod/migrate ran", "configmap/settings unchanged", "secret/db updated")
	s.remove("secret/db")
	s.did(s.run(asSet(), settings("2"), other, secretDoc("db", "stringData: {password: two}")), "configmap/settings unchanged", "secret/db created", "pod/migrate skipped")
	s.did(s.planAndRun(mode(apply.HooksPlain), settings("2"), hookMap("check", "helm.sh/hook: test")),
		"configmap/settings unchanged", "configmap/check created", "pod/migrate pruned", "secret/db pruned")
}

func TestHooksRunEachTimeOutsideASet(t *testing.T) {
	s := newStage(t)
	input := []string{settings("1"), handpods.Pod("setup", "ok", "helm.sh/hook: post-install"), handpods.Pod("migrate", "ok", "argocd.argoproj.io/hook: PreSync")}
	s.run(apply.Options{}, input...)
	plan := s.plan(apply.Options{}, input...)
	s.did(&plan.Result, "pod/migrate ran", "configmap/settings unchanged", "pod/setup skipped")
	testkit.Equal(t, "the diff of a hook that runs each time", plan.Changes[0].Diff(), "")
	s.run(apply.Options{}, input...)
	s.ran("migrate setup migrate")
}

func TestSameInputGoesOnFromWhereItStopped(t *testing.T) {
	s := newStage(t)
	const helm = "helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded, helm.sh/hook-weight: "
	input := []string{settings("1"), hookMap("for-hooks", helm+`"-1"`), handpods.Pod("first", "ok", helm+`"1"`), handpods.Pod("second", "held", helm+`"2"`)}
	end := s.begin(asSet(), input...)
	s.Await("second")
	_, err := end(true)
	s.is(err, context.Canceled)
	s.revisions("1 interrupted")
	s.exists(true, "configmap/for-hooks", "pod/second")

	// The hook that is running is awaited. Its failure deletes those before it, as their policy says.
	awaited := make(chan struct{}, 100)
	end = s.begin(asSet(func(o *apply.Options) {
		o.Progress = func(e apply.Event) {
			if e.Phase == apply.PhaseWaiting {
				awaited <- struct{}{}
			}
		}
	}), input...)
	<-awaited
	s.Release("second", handpods.Fails)
	_, err = end(false)
	s.is(err, status.ErrFailed)
	s.revisions("1 failed")
	s.exists(false, "configmap/for-hooks", "pod/first", "configmap/settings")

	s.Release("second", handpods.Succeeds)
	s.did(s.planAndRun(asSet(), input...), "configmap/for-hooks ran", "pod/first skipped", "pod/second ran", "configmap/settings created")
	s.wrote("+for-hooks -second +second -second -for-hooks +settings")
	s.revisions("1 deployed")
	s.ran("first second second")
}

func TestRunningHookOfAnotherInputIsGoneBeforeItsSuccessorStarts(t *testing.T) {
	s := newStage(t)
	hook := handpods.Job("migrate", "held", "thole.dev/hook: pre-apply")
	end := s.begin(asSet(), settings("1"), hook)
	s.Await("migrate")
	_, _ = end(true)
	end = s.begin(asSet(), settings("2"), hook)
	s.eventually("it runs again", func() bool { return len(s.Runs()) == 2 })
	s.Release("migrate", handpods.Succeeds)
	_, err := end(false)
	s.must(err)
	testkit.Equal(t, "hooks that ran twice at once", len(s.Overlaps()), 0)
	s.revisions("1 interrupted", "2 deployed")
}

func TestRunningHookThatIsPrunedIsNotGoneBeforeItsPod(t *testing.T) {
	s := newStage(t)
	// The finalizer stands for a container that takes its time to stop.
	hook := strings.Replace(handpods.Job("migrate", "held", "thole.dev/hook: pre-apply"), "template: {", "template: {metadata: {finalizers: [example.com/stopping]}, ", 1)
	end := s.begin(asSet(), settings("1"), hook)
	s.Await("migrate")
	_, _ = end(true)
	pod := testkit.Must(thole.ForKind[metav1.PartialObjectMetadata](s.admin, "pods").List(t.Context())).Items[0]

	end = s.begin(asSet(), settings("2"))
	s.eventually("the Job is deleted", func() bool { return s.uid("job/migrate") == "" })
	testkit.Equal(t, "the Job is still there", s.get("job/migrate") != nil, true)
	s.patch("x", "pod/"+pod.Name, `{"metadata":{"finalizers":null}}`)
	_, err := end(false)
	s.must(err)
}

func TestInstallGoesOnUntilItsHooksHaveSucceeded(t *testing.T) {
	s := newStage(t)
	with := func(image string) []string {
		return []string{settings("1"), hookMap("kept", "helm.sh/resource-policy: keep"), handpods.Pod("setup", image, "helm.sh/hook: post-install")}
	}
	result, _ := s.try(asSet(), with("fails")...)
	s.did(result, "configmap/settings created", "configmap/kept created", "pod/setup failed")
	s.did(s.run(asSet(), with("ok")...), "configmap/settings unchanged", "configmap/kept unchanged", "pod/setup ran")
	s.did(s.run(asSet(), with("other")...), "configmap/settings unchanged", "configmap/kept unchanged", "pod/setup skipped")
	_, err := s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.did(s.run(asSet(), with("ok")...), "configmap/settings created", "configmap/kept unchanged", "pod/setup ran")
	s.revisions("1 deployed")
}

func TestJobThatDeletesItselfDoesSoOnlyOnceItsEndIsNoted(t *testing.T) {
	s := newStage(t)
	hook := strings.Replace(handpods.Job("migrate", "held", "thole.dev/hook: pre-apply"), "backoffLimit", "ttlSecondsAfterFinished: 0, backoffLimit", 1)
	end := s.begin(asSet(), settings("1"), hook)
	s.Await("migrate")
	_, _ = end(true)
	s.Release("migrate", handpods.Succeeds)
	s.eventually("it has completed", func() bool { return status.Of(s.get("job/migrate")).State == status.Ready })
	s.run(asSet(), settings("1"), hook)
	s.eventually("it has deleted itself", func() bool { return s.uid("job/migrate") == "" })
	s.ran("migrate")
}

func TestGeneratedHooksDoNotPileUp(t *testing.T) {
	s := newStage(t)
	hook := strings.Replace(handpods.Pod("smoke", "ok", "argocd.argoproj.io/hook: PostSync"), "name: smoke,", "generateName: smoke-,", 1)
	pods := func(want int) {
		t.Helper()
		testkit.Equal(t, "pods", len(testkit.Must(thole.ForKind[metav1.PartialObjectMetadata](s.admin, "pods").List(t.Context())).Items), want)
	}
	for i := range 3 {
		s.run(apply.Options{Set: "app"}, settings(fmt.Sprint(i)), hook, hook)
	}
	s.rollBack(0)
	s.ran(strings.TrimSpace(strings.Repeat("smoke ", 8)))
	pods(2)
	members, err := testkit.Must(apply.ReadSet(t.Context(), s.client, "", "app")).Members(t.Context(), s.client)
	s.must(err)
	testkit.Equal(t, "members", len(members), 1)
	s.run(asSet(), settings("0"), hook)
	pods(1)
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	pods(0)
	s.exists(false, "configmap/thole-set-app")
}

func TestDeletePoliciesKeepDataAndWhatIsNotOurs(t *testing.T) {
	s := newScene(t)
	const hook = `, annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}`
	input := []string{
		claimDoc("data"+hook, "slow"), configMapDoc("marked"+strings.Replace(hook, "{", "{helm.sh/resource-policy: keep, ", 1), ""),
		configMapDoc("both"+hook, "key: hook"), configMapDoc("both", "key: member"),
	}
	s.run(asSet(), append(input, settings("1"))...)
	before := s.uid("pvc/data") + s.uid("configmap/marked") + s.uid("configmap/both")
	s.run(asSet(), append(input, settings("2"))...)
	s.says(s.written(), "+both +data +marked +")
	testkit.Equal(t, "the UIDs", s.uid("pvc/data")+s.uid("configmap/marked")+s.uid("configmap/both"), before)
	s.has("configmap/both", "data.key", "member")

	s.run(asSet(func(o *apply.Options) { o.Set = "other" }), configMapDoc("theirs", ""))
	s.refused(asSet(), []string{`belongs to the set "$NS/other"`}, settings("3"), configMapDoc("theirs"+hook, ""))
	s.has("configmap/settings", "data.key", "2")
}

func TestNoHookRunsIfAnObjectIsKnownToFail(t *testing.T) {
	s := newScene(t)
	s.run(asSet(func(o *apply.Options) { o.Set = "other" }), settings("theirs"))
	s.refused(asSet(), []string{"belongs to"}, settings("1"), hookMap("migrate", "thole.dev/hook: pre-apply"))
	s.wrote("")
}

func TestHookOfAnUnknownKindMattersOnlyAtItsTurn(t *testing.T) {
	s := newScene(t)
	hook := func(events string) string {
		return `{apiVersion: absent.example/v1, kind: Check, metadata: {name: a, annotations: {helm.sh/hook: "` + events + `"}}}`
	}
	s.did(s.planAndRun(asSet(), settings("1"), hook("test,pre-delete")), "configmap/settings created", "check/a skipped")
	s.refused(asSet(), []string{"check.absent.example/a", "no kind"}, settings("2"), hook("post-upgrade"))
	s.wroteNothing()
	_, err := apply.Test(t.Context(), s.client, "app", apply.Options{})
	s.is(err, thole.ErrUnknownKind)
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.exists(false, "configmap/thole-set-app")
}

func TestChartThatIsTurnedOffInstallsAndPrunesNothing(t *testing.T) {
	s := newScene(t)
	chart := asSet(func(o *apply.Options) { o.Source.Chart = "web" })
	s.run(chart)
	s.revisions("1 deployed")
	s.run(chart, settings("1"))
	_, err := s.try(chart)
	s.is(err, apply.ErrEmpty)
	s.wroteNothing()
}

func TestObjectsAreLookedAtAgainAfterAPreHook(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"))
	end := s.begin(asSet(), settings("1"), handpods.Pod("tidy", "held", "thole.dev/hook: pre-apply"))
	s.Await("tidy")
	s.remove("configmap/settings")
	s.Release("tidy", handpods.Succeeds)
	result, err := end(false)
	s.must(err)
	s.did(result, "pod/tidy ran", "configmap/settings created")
}

func TestPostHooksWaitForReadinessAsTheirToolDoes(t *testing.T) {
	for annotation, waits := range map[string]bool{"helm.sh/hook: post-install": false, "argocd.argoproj.io/hook: PostSync": true, "thole.dev/hook: post-apply": true} {
		for _, wait := range []bool{false, true} {
			t.Run(fmt.Sprint(annotation, " ", wait), func(t *testing.T) {
				s := newStage(t)
				reached := make(chan apply.ID, 100)
				end := s.begin(asSet(func(o *apply.Options) {
					o.Wait, o.Progress = wait, func(e apply.Event) {
						if e.Phase == apply.PhaseWaiting || e.Phase == apply.PhaseDone && e.Change.Hook != "" {
							reached <- e.ID
						}
					}
				}), handpods.Pod("web", "held", ""), hookMap("smoke", annotation))
				testkit.Equal(t, "waits for the pod", (<-reached).Name == "web", waits || wait)
				s.Release("web", handpods.Ready)
				_, err := end(false)
				s.must(err)
				s.exists(true, "configmap/smoke")
			})
		}
	}
}

func TestHooksForAFailure(t *testing.T) {
	s := newStage(t)
	input := func(image string) []string {
		return []string{
			hookMap("scratch", `argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookFailed`),
			hookMap("account", `argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded`),
			handpods.Pod("smoke", image, "argocd.argoproj.io/hook: PostSync"), settings("1"),
			handpods.Pod("alarm", "ok", "argocd.argoproj.io/hook: SyncFail"),
			handpods.Pod("page", "ok", `thole.dev/hook: on-failure, thole.dev/wave: "1", thole.dev/hook-delete-policy: hook-succeeded`),
		}
	}
	result, err := s.try(asSet(), input("fails")...)
	s.is(err, status.ErrFailed)
	s.did(result, "configmap/scratch ran", "configmap/account ran", "configmap/settings created", "pod/smoke failed", "pod/alarm ran", "pod/page ran")
	s.exists(true, "configmap/account", "pod/smoke", "pod/alarm")
	s.exists(false, "configmap/scratch", "pod/page")

	// A timeout is a failure too, and leaves these hooks time to run. The one that may still be running stays.
	_, err = s.try(asSet(func(o *apply.Options) { o.Timeout = hookTimeout }), input("held")...)
	s.is(err, context.DeadlineExceeded)
	s.ran("smoke alarm page smoke alarm page")
	s.exists(true, "configmap/scratch", "pod/smoke")

	s.run(asSet(), input("ok")...)
	s.ran("smoke alarm page smoke alarm page smoke")
	s.exists(false, "configmap/account")
	s.revisions("1 failed", "2 failed", "3 deployed")
}

func TestDeleteHooksComeFromTheHistory(t *testing.T) {
	s := newStage(t)
	input := []string{
		settings("1"), hookMap("for-hooks", "helm.sh/hook: pre-install"),
		handpods.Pod("backup", "ok", "thole.dev/hook: pre-delete"), handpods.Pod("wipe", "held", "thole.dev/hook: post-delete"),
	}
	s.run(asSet(), input...)
	result, err := s.deleteSet(apply.DeleteOptions{DryRun: true})
	s.must(err)
	s.did(result, "pod/backup ran", "configmap/settings deleted", "pod/wipe ran", "configmap/for-hooks deleted")
	s.wroteNothing()

	s.Release("wipe", handpods.Fails)
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.is(err, status.ErrFailed)
	s.exists(true, "configmap/for-hooks", "configmap/thole-set-app")
	s.Release("wipe", handpods.Succeeds)
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.ran("backup wipe wipe")
	s.exists(false, "configmap/for-hooks", "configmap/thole-set-app", "pod/backup", "pod/wipe")
	testkit.Equal(t, "Secrets", len(s.secrets("")), 0)

	s.run(asSet(func(o *apply.Options) { o.History = -1 }), input...)
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.is(err, apply.ErrDeleteHooks)
	s.exists(true, "configmap/settings")
	_, err = s.deleteSet(apply.DeleteOptions{SkipHooks: true})
	s.must(err)
	s.ran("backup wipe wipe")
}

func TestHooksForTestsAndDeletionAreThoseOfWhatRuns(t *testing.T) {
	input := func(value string, more ...string) []string {
		return append(more, settings(value), namespaceDoc("$NS-more, labels: {version: v"+value+"}"), hookMap("smoke-"+value, "helm.sh/hook: test"),
			handpods.Pod("backup-"+value, "ok", "helm.sh/hook: pre-delete"), handpods.Pod("wipe", "held", "helm.sh/hook: post-delete"))
	}
	fails := func(event string) string { return handpods.Pod("migrate", "fails", "helm.sh/hook: "+event) }
	for name, c := range map[string]struct {
		later [][]string
		want  string
	}{
		"an upgrade has changed nothing":   {[][]string{input("2", fails("pre-upgrade"))}, "1"},
		"it has dropped the hooks too":     {[][]string{{settings("2"), fails("pre-upgrade")}}, "1"},
		"an upgrade has changed objects":   {[][]string{input("2", fails("post-upgrade"))}, "2"},
		"one has, and the next one hasn't": {[][]string{input("2", fails("post-upgrade")), input("3", fails("pre-upgrade"))}, "2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			s.run(asSet(), input("1")...)
			for _, documents := range c.later {
				_, err := s.try(asSet(), documents...)
				s.is(err, status.ErrFailed)
			}
			s.did(testkit.Must(apply.Test(t.Context(), s.client, "app", apply.Options{})), "configmap/smoke-"+c.want+" ran")
			s.Release("wipe", handpods.Fails)
			for range 2 { // The second finds no member to go by.
				_, err := s.deleteSet(apply.DeleteOptions{})
				s.is(err, status.ErrFailed)
			}
			s.ran(strings.Repeat("migrate ", len(c.later)) + "backup-" + c.want + " wipe wipe")
		})
	}
}

func TestApplyingAPartOfASetKeepsItsHooksForTestsAndDeletion(t *testing.T) {
	hooks := []string{hookMap("smoke", "thole.dev/hook: test"), hookMap("backup", "thole.dev/hook: pre-delete")}
	for name, c := range map[string]struct {
		chart string
		rest  []string
		want  int
	}{
		"a part":          {"", nil, 1},
		"all the members": {"", []string{configMapDoc("other", "")}, 0},
		"a chart":         {"web", nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			partial := apply.Options{Set: "app", Source: apply.Source{Chart: c.chart}}
			s.run(partial, append([]string{settings("1"), configMapDoc("other", "")}, hooks...)...)
			s.run(partial, append(c.rest, settings("2"))...)
			s.run(partial, append(c.rest, settings("3"))...)
			s.rollBack(0)
			testkit.Equal(t, "the revision of the same input", s.run(partial, append(c.rest, settings("2"))...).Revision, 4)
			s.run(partial, append(c.rest, settings("5"))...)
			testkit.Equal(t, "tests", testkit.Must(apply.Test(t.Context(), s.client, "app", apply.Options{})).Count(apply.Ran), c.want)
			testkit.Equal(t, "delete hooks", testkit.Must(s.deleteSet(apply.DeleteOptions{})).Count(apply.Ran), c.want)
		})
	}
}

func TestDeletionUnderAnotherFieldManagerRunsNoHookAndKeepsTheHistory(t *testing.T) {
	s := newScene(t)
	s.run(asSet(func(o *apply.Options) { o.FieldManager = "ci" }), settings("1"), hookMap("wipe", "helm.sh/hook: post-delete"))
	for _, manager := range []string{"thole", ""} {
		s.did(testkit.Must(s.deleteSet(apply.DeleteOptions{FieldManager: manager})), "configmap/settings kept")
		s.revisions("1 deployed")
	}
	s.did(testkit.Must(s.deleteSet(apply.DeleteOptions{FieldManager: "ci"})), "configmap/settings deleted", "configmap/wipe ran")
	s.exists(false, "configmap/thole-set-app")
}

func TestChartWithBothToolsAnnotations(t *testing.T) {
	s := newScene(t)
	input := []string{settings("1"), hookMap("both", "helm.sh/hook: post-upgrade, argocd.argoproj.io/hook: PreSync")}
	chart := func(o *apply.Options) { o.Source.Chart = "web" }
	s.did(&s.plan(asSet(chart), input...).Result, "configmap/settings created", "configmap/both skipped")
	s.did(&s.plan(asSet(chart, func(o *apply.Options) { o.WaitForWaves = true }), input...).Result, "configmap/both ran", "configmap/settings created")

	// Helm makes an ordinary object of what is a hook only to Argo CD.
	input = []string{hookMap("skip", "argocd.argoproj.io/hook: Skip"), hookMap("sync", "argocd.argoproj.io/hook: PostSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded")}
	s.did(s.run(asSet(chart), input...), "configmap/skip created", "configmap/sync created")
	s.did(s.run(asSet(chart), input[0]), "configmap/skip unchanged", "configmap/sync pruned")
}

func TestBadHookAndWaveAnnotationsAreNamed(t *testing.T) {
	s := newScene(t)
	for annotations, words := range map[string]string{
		"thole.dev/hook: pre-install":                                                `"pre-install" is none of`,
		"thole.dev/hook: test, thole.dev/hook-delete-policy: never":                  `"never" is none of`,
		"thole.dev/wave: first":                                                      `thole.dev/wave is "first"`,
		`thole.dev/wave: "-1", config.kubernetes.io/depends-on: /ConfigMap/settings`: "it is in wave -1, and needs configmap/settings, which is in wave 0",
	} {
		s.refused(asSet(), []string{"configmap/bad", words}, settings("1"), hookMap("bad", annotations))
		s.wroteNothing()
	}
	_, err := apply.NewPlan(t.Context(), s.client, s.load(jobDoc("bad, annotations: {thole.dev/hook: pre-apply}", "parallelism: -1,", "a")), asSet())
	s.says(fmt.Sprint(err), "job.batch/bad", "parallelism")
}

func TestHookThatItsPolicyLeavesIsNotSaidToHaveRun(t *testing.T) {
	s := newStage(t)
	hook := handpods.Pod("once", "ok", `helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-failed`)
	s.run(asSet(), settings("1"), hook)
	s.did(s.planAndRun(asSet(), settings("2"), hook), "pod/once unchanged", "configmap/settings updated")
	s.ran("once")
}

func TestHookThatIsTheSetsNamespaceGoesWithTheSet(t *testing.T) {
	s := newScene(t)
	s.run(asSet(func(o *apply.Options) { o.Namespace = s.ns + "-home" }), namespaceDoc("$NS-home, annotations: {helm.sh/hook: pre-install}"), settings("1"))
	_, err := s.deleteSet(apply.DeleteOptions{Namespace: s.ns + "-home"})
	s.must(err)
	s.exists(false, "namespace/$NS-home")
}

// The first release applied hooks as members, and kept no revisions.
func TestUpgradingTholeRunsNoHookAgain(t *testing.T) {
	const presync = "argocd.argoproj.io/hook: PreSync"
	migrate := handpods.Pod("migrate", "ok", presync)
	vanishing := strings.Replace(handpods.Job("migrate", "ok", presync), "backoffLimit", "ttlSecondsAfterFinished: 0, backoffLimit", 1)
	for name, c := range map[string]struct{ before, after, value, ran string }{
		"the same input":                    {migrate, migrate, "1", ""},
		"a Job that has deleted itself":     {vanishing, vanishing, "1", ""},
		"another input":                     {migrate, migrate, "2", "migrate"},
		"another Job than the one that ran": {vanishing, strings.Replace(vanishing, "backoffLimit: 0", "backoffLimit: 1", 1), "1", "migrate"},
		"a new hook":                        {migrate, migrate + "\n---\n" + handpods.Pod("new", "ok", presync), "1", "new"},
		"a hook that has failed":            {handpods.Pod("migrate", "held", presync), handpods.Pod("migrate", "held", presync), "1", "migrate"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			rest := []string{configMapDoc("drifts", ""), hookMap("setup", "helm.sh/hook: post-install")}
			s.Release("migrate", handpods.Fails)
			_, _ = s.try(asSet(waiting, func(o *apply.Options) { o.Hooks, o.History = apply.HooksPlain, -1 }), append(rest, settings("1"), c.before)...)
			s.patch("thole", "configmap/thole-set-app", `{"data":{"history":null}}`)
			s.eventually("no Job is left", func() bool { return s.get("job/migrate") == nil })
			s.remove("configmap/drifts")
			s.Release("migrate", handpods.Succeeds)

			// Nor does a try that is cut short change that.
			rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Writes, faultproxy.Path("drifts"))
			_, _ = s.try(asSet(), append(rest, settings(c.value), c.after)...)
			s.revisions("1 failed")
			rule.Remove()
			s.run(asSet(), append(rest, settings(c.value), c.after)...)
			s.ran(strings.TrimSpace("migrate " + c.ran))
			s.revisions("1 deployed")
		})
	}
}

// A chart renders such hooks only for an install, or while lookup does not find them.
func TestHookThatAChartMakesOnceOutlivesItsTemplate(t *testing.T) {
	s := newScene(t)
	chart := func(o *apply.Options) { o.Source.Chart = "web" }
	const hook = "helm.sh/hook: pre-install"
	web := deploymentDoc("replicas: 0,", "envFrom: [{configMapRef: {name: seed}}],")
	input := []string{web, secretDoc("password, annotations: {"+hook+"}", "stringData: {key: a}"), hookMap("seed", hook), hookMap("id", hook),
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: scratch, annotations: {" + hook + "}}}"}
	s.run(asSet(chart), input...)
	s.did(s.run(asSet(chart), web), "deployment/web unchanged", "configmap/id kept", "configmap/seed kept", "secret/password kept", "serviceaccount/scratch pruned")
	s.run(asSet(chart), web)
	s.wroteNothing()
	s.did(s.run(asSet(chart, losingData), web), "deployment/web unchanged", "configmap/id pruned", "configmap/seed kept", "secret/password pruned")
	_, err := s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.exists(false, "configmap/seed", "configmap/thole-set-app")
}

func TestSetWhoseDeletionWasCutShortIsInstalledAgain(t *testing.T) {
	s := newStage(t)
	input := []string{
		settings("1"), handpods.Pod("setup", "ok", "helm.sh/hook: post-install"),
		handpods.Pod("backup", "held", "helm.sh/hook: pre-delete"), handpods.Pod("wipe", "fails", "helm.sh/hook: post-delete"),
	}
	s.run(asSet(), input...)
	for _, backup := range []string{handpods.Fails, handpods.Succeeds} { // The first deletes nothing, so there is nothing to install.
		s.Release("backup", backup)
		_, err := s.deleteSet(apply.DeleteOptions{})
		s.is(err, status.ErrFailed)
		s.run(asSet(), input...)
	}
	s.ran("setup backup backup wipe setup")
	s.revisions("1 deployed", "2 deployed")
}

func TestPostDeleteHookOfTheSetsOwnKind(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), widgetDefinitionDoc(""), settings("1"), `{apiVersion: $NS.example/v1, kind: Widget, metadata: {name: tidy, annotations: {helm.sh/hook: post-delete}}}`)
	result, err := s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.did(result, "configmap/settings deleted", "widget/tidy ran", "customresourcedefinition/widgets.$NS.example deleted")
	s.exists(false, "configmap/thole-set-app")
}

func TestApplyCallsOffTheHookOfAnUnfinishedDeletion(t *testing.T) {
	s := newStage(t)
	input := []string{settings("1"), handpods.Pod("wipe", "held", "helm.sh/hook: post-delete")}
	deleting := func() bool { return testkit.Must(apply.ReadSet(t.Context(), s.admin, "", "app")).Deleting }
	s.run(asSet(), input...)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := apply.DeleteSet(ctx, s.client, "app", apply.DeleteOptions{Progress: func(e apply.Event) {
		if e.Phase == apply.PhaseWaiting && e.ID.Name == "wipe" {
			cancel()
		}
	}})
	s.is(err, context.Canceled)
	testkit.Equal(t, "it is being deleted", deleting(), true)
	s.run(apply.Options{Set: "app"}, input...)
	s.wrote("-wipe +settings")
	testkit.Equal(t, "it is being deleted", deleting(), false)
}

func TestRenamedHookDoesNotRunBesideItsUnfinishedPredecessor(t *testing.T) {
	s := newStage(t)
	migrate := func(name, image string) string { return handpods.Job(name, image, "thole.dev/hook: pre-apply") }
	s.run(asSet(), settings("0"), migrate("migrate-0", handpods.Succeeds))
	end := s.begin(asSet(), settings("1"), migrate("migrate-1", "held"))
	s.Await("migrate-1")
	_, _ = end(true)

	s.run(asSet(), settings("2"), migrate("migrate-2", handpods.Succeeds))
	s.wrote("-migrate-1 +migrate-2 +settings -migrate-0")
}

func TestPlanShowsChangesToHooksThatRunLater(t *testing.T) {
	s := newStage(t)
	later := func(name, event, image string) string { return handpods.Pod(name, image, "helm.sh/hook: "+event) }
	same, install := later("same", "test", "a"), later("first", "post-install", handpods.Succeeds)
	next := []string{settings("1"), same, install, later("backup", "pre-delete", "a"), later("check", "test", "a")}
	shown := func() (all []string) {
		for _, c := range s.plan(asSet(), next...).Changes {
			if diff := c.Diff(); diff != "" {
				all = append(all, fmt.Sprint(c.Name, " ", c.Hook, " ", c.Before != nil, " ", c.After != nil))
			}
		}
		return all
	}
	testkit.Equal(t, "the differences of an install", strings.Join(shown(), ", "),
		"settings  false true, first post-install false true, same test false true, backup pre-delete false true, check test false true")
	s.run(asSet(), next...)
	next = []string{settings("1"), same, later("first", "post-install", "b"), later("check", "test", "b"), later("wipe", "post-delete", "a")}
	testkit.Equal(t, "the differences", strings.Join(shown(), ", "), "check test true true, wipe post-delete false true, backup pre-delete true false")
	s.run(asSet(), next...)
	testkit.Equal(t, "the differences afterwards", len(shown()), 0)
}

func TestAStoredChartHasTheHooksThatItsRunHad(t *testing.T) {
	s := newScene(t)
	chart, spare := func(o *apply.Options) { o.Source.Chart = "web" }, func(o *apply.Options) { o.Prune = false }
	ordinary := hookMap("ordinary", "argocd.argoproj.io/hook: PostDelete")
	s.run(asSet(chart), settings("1"), ordinary, hookMap("backup", "helm.sh/hook: pre-delete, argocd.argoproj.io/hook: Skip"))
	s.did(&s.plan(asSet(chart), settings("1")).Result, "configmap/settings unchanged", "configmap/ordinary pruned", "configmap/backup skipped")

	// A revision that has spared the object brings it back.
	s.run(asSet(chart, spare), settings("2"))
	s.run(asSet(chart), settings("3"))
	s.exists(false, "configmap/ordinary")
	s.rollBack(2)
	s.exists(true, "configmap/ordinary")
}
