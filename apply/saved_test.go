package apply_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	"github.com/thole-dev/thole/status"
)

func (s *scene) save(passphrase string, o apply.Options, documents ...string) []byte {
	s.Helper()
	var file bytes.Buffer
	s.must(s.plan(o, documents...).Save(s.Context(), &file, passphrase))
	return file.Bytes()
}

func (s *scene) runSaved(file []byte, passphrase string) (*apply.Result, error) {
	s.Helper()
	plan, err := apply.ReadPlan(bytes.NewReader(file))
	s.must(err)
	s.proxy.Forget()
	return plan.Run(s.Context(), s.client, passphrase, apply.Options{})
}

func (s *scene) mustRunSaved(file []byte) *apply.Result {
	s.Helper()
	result, err := s.runSaved(file, "")
	s.must(err)
	return result
}

func TestSavedPlanRunsAsReviewedAndOnlyOnce(t *testing.T) {
	for name, options := range map[string]apply.Options{"in a set": asSet(), "always with hooks": asSet(func(o *apply.Options) { o.Hooks = apply.HooksAlways }), "outside a set": {}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			fresh := hookMap("fresh", "thole.dev/recreate: always")
			s.run(options, settings("1"), fresh, deploymentDoc("replicas: 0,", ""))
			input := []string{settings("2"), fresh, deploymentDoc("replicas: 0,", "args: [a],"), hookMap("migrate", "thole.dev/hook: pre-apply"), serviceDoc("new", "ports: [{port: 80}]")}
			plan := s.plan(options, input...)
			file := s.save("", options, input...)
			saved, err := apply.ReadPlan(bytes.NewReader(file))
			s.must(err)
			s.did(&saved.Result, actionsOf(&plan.Result)...)
			testkit.Equal(t, "the diff", saved.Changes[1].Diff(), plan.Changes[1].Diff())

			// What is not ours does not count, in a list either.
			s.patch("x", "configmap/settings", `{"metadata":{"annotations":{"seen":"yes"}},"data":{"other":"x"}}`)
			s.patch("x", "deployment/web", `[{"op":"add","path":"/spec/template/spec/containers/0","value":{"name":"sidecar","image":"registry.invalid/sidecar"}}]`)
			s.did(s.mustRunSaved(file), actionsOf(&plan.Result)...)
			s.has("configmap/settings", "data", "map[key:2 other:x]")
			s.mustRunSaved(file)
			s.wroteNothing()
		})
	}
}

func TestSavedPlanIsRefusedIfItWouldDoMore(t *testing.T) {
	input := []string{configMapDoc("settings", `key: "2", same: a`), configMapDoc("steady", ""), configMapDoc("new", "")}
	for words, meanwhile := range map[string]func(*scene){
		"has had revision 2 since":                           func(s *scene) { s.run(apply.Options{Set: "app"}, configMapDoc("steady", "")) },
		"has been deleted since":                             func(s *scene) { _, _ = s.deleteSet(apply.DeleteOptions{}) },
		"settings in $NS: the plan is stale: data.key has":   func(s *scene) { s.patch("x", "configmap/settings", `{"data":{"key":"hotfix"}}`) },
		"data.same would change":                             func(s *scene) { s.patch("x", "configmap/settings", `{"data":{"same":"hotfix"}}`) },
		"data.same would change, which was not reviewed":     func(s *scene) { s.patch("x", "configmap/settings", `{"data":{"same":null}}`) },
		"steady in $NS: the plan is stale: it would be crea": func(s *scene) { s.remove("configmap/steady") },
		"new in $NS: the plan is stale: it would be updated": func(s *scene) { s.create("", configMapDoc("new", "key: theirs")) },
		"old in $NS: the plan is stale: it would be pruned, and is another object": func(s *scene) {
			old := s.get("configmap/old")
			s.remove("configmap/old")
			s.applyAs("thole", configMapDoc(fmt.Sprintf("old, labels: %s, annotations: %s", testkit.Must(json.Marshal(old.GetLabels())), testkit.Must(json.Marshal(old.GetAnnotations()))), ""))
		},
		"kept in $NS: the plan is stale: it would be pruned, which": func(s *scene) {
			s.patch("x", "configmap/kept", `{"metadata":{"annotations":{"thole.dev/prune":null}}}`)
		},
	} {
		t.Run(words, func(t *testing.T) {
			s := newScene(t)
			s.run(asSet(), configMapDoc("settings", `key: "1", same: a`), configMapDoc("steady", ""), configMapDoc("old", ""), hookMap("kept", "thole.dev/prune: disabled"))
			file := s.save("", asSet(forcing), input...)
			meanwhile(s)
			result, err := s.runSaved(file, "")
			s.is(err, apply.ErrStalePlan)
			s.says(err.Error(), words)
			if s.wroteNothing(); result != nil {
				t.Errorf("there is a result: %q", actionsOf(result))
			}
		})
	}
}

func TestSavedPlanIsRefusedByAnotherClusterAndAtAConflict(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"))
	file := s.save("", asSet(), configMapDoc("first", ""), settings("2"))
	// Another address is the same cluster, unless nothing else can tell.
	s.proxy = faultproxy.Start(t, sandboxtest.RESTConfig(t))
	s.reconnect(thole.Config{})
	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Path("kube-system"))
	_, err := s.runSaved(file, "")
	s.says(fmt.Sprint(err), "made for another cluster")
	rule.Remove()

	s.patch("x", "configmap/settings", `{"data":{"key":"theirs"}}`)
	_, err = s.runSaved(file, "")
	s.says(fmt.Sprint(err), `data.key is owned by "x"`)
	s.wroteNothing()

	_, err = testkit.Must(apply.ReadPlan(bytes.NewReader(file))).Run(t.Context(), s.client, "", apply.Options{Namespace: "elsewhere"})
	s.says(fmt.Sprint(err), `made for the namespace "$NS"`)
}

func TestSavedPlanThatWasStoppedIsFinished(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""), deploymentDoc("replicas: 0,", ""))
	file := s.save("", asSet(recreating), namespaceDoc("$NS-new"), configMapDoc("inside, namespace: $NS-new", ""), withOtherSelector(deploymentDoc("replicas: 0,", "")))
	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Writes, faultproxy.Verb("apply"), faultproxy.Resource("deployments"), faultproxy.Nth(2))
	_, err := s.runSaved(file, "")
	s.is(err, apply.ErrGone)
	rule.Remove()
	s.did(s.mustRunSaved(file), "namespace/$NS-new unchanged", "configmap/inside unchanged", "deployment/web created", "configmap/old pruned")
	s.revisions("1 deployed", "2 deployed")
}

func TestSavedPlanIsHeldToItsReviewAroundHooks(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"), configMapDoc("steady", ""))
	file := s.save("", asSet(forcing), settings("2"), configMapDoc("steady", ""), handpods.Pod("migrate", "held", "thole.dev/hook: pre-apply"),
		hookMap("scratch", "thole.dev/hook: pre-apply"), hookMap("settings", "thole.dev/hook: post-apply"), handpods.Pod("alarm", "ok", "thole.dev/hook: on-failure"),
		namespaceDoc("$NS-new"), `{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: $NS-new}, automountServiceAccountToken: false}`)
	s.create("", configMapDoc("scratch", "key: precious"))
	_, err := s.runSaved(file, "")
	s.says(fmt.Sprint(err), "would replace an object of its name")
	s.remove("configmap/scratch")

	s.Release("migrate", handpods.Fails)
	for range 2 {
		_, err = s.runSaved(file, "")
		s.is(err, status.ErrFailed)
		s.eventually("the namespace has its account", func() bool { return s.get("serviceaccount/default in $NS-new") != nil })
	}
	s.ran("migrate alarm migrate alarm")

	s.Release("migrate", "")
	var meddler sync.WaitGroup
	meddler.Go(func() {
		s.Await("migrate")
		s.patch("x", "configmap/steady", `{"data":{"key":"hotfix"}}`)
		s.Release("migrate", handpods.Succeeds)
	})
	_, err = s.runSaved(file, "")
	meddler.Wait()
	s.is(err, apply.ErrStalePlan)
	s.has("configmap/steady", "data.key", "hotfix")
	s.has("configmap/settings", "data.key", "1")
}

func TestSavedRollback(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"))
	s.run(asSet(), settings("2"))
	var file bytes.Buffer
	s.must(testkit.Must(apply.NewRollbackPlan(t.Context(), s.client, "app", 0, apply.Options{})).Save(t.Context(), &file, ""))
	testkit.Equal(t, "the hold", *s.mustRunSaved(file.Bytes()).Hold, apply.Hold{From: 2, At: 3})
	s.mustRunSaved(file.Bytes())
	s.wroteNothing()
}

func TestSavedPlanHoldsSecretsOnlyEncrypted(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), secretDoc("db", "stringData: {password: the-old-password}"))
	input := secretDoc("db", "stringData: {password: correct-horse-battery}")
	s.is(s.plan(asSet(), input).Save(t.Context(), &bytes.Buffer{}, ""), apply.ErrPassphrase)
	file := s.save("a long passphrase", asSet(), input)
	for _, value := range []string{"the-old-password", "correct-horse-battery"} {
		if bytes.Contains(file, []byte(value)) || bytes.Contains(file, []byte(base64.StdEncoding.EncodeToString([]byte(value)))) || bytes.Contains(file, []byte("reviewed")) {
			t.Errorf("the file is %s", file)
		}
	}
	for _, wrong := range []string{"", "another"} {
		_, err := s.runSaved(file, wrong)
		s.is(err, apply.ErrPassphrase)
	}
	_, err := s.runSaved(file, "a long passphrase")
	s.must(err)
	s.has("secret/db", "data.password", base64.StdEncoding.EncodeToString([]byte("correct-horse-battery")))
}

func TestPlanNeedsAPassphraseForSecretsThatNoObjectHas(t *testing.T) {
	s := newScene(t)
	password := map[string]any{"db": map[string]any{"password": "hunter2"}}
	for words, source := range map[string]apply.Source{
		"<nil>": {Values: password, Detail: []byte(`{"defaults": "db: {password: hunter2}", "notes": "Hello"}`)},
		"the value db.password looks like a secret": {Values: password},
		"needs its passphrase":                      {Detail: []byte(`{"decrypted": ["a"]}`)},
		"notes may quote a Secret":                  {Detail: []byte(`{"notes": "hunter2", "seen": {"lookups": [{"kind": "Secret"}]}}`)},
	} {
		plan := s.plan(asSet(func(o *apply.Options) { o.Source = source }), settings("1"))
		s.says(fmt.Sprint(plan.Save(t.Context(), &bytes.Buffer{}, "")), words)
	}
	s.run(asSet(), hookMap("settings", "thole.dev/decrypted: data.key"))
	s.is(s.plan(asSet(), settings("1")).Save(t.Context(), &bytes.Buffer{}, ""), apply.ErrPassphrase)
}

func TestWhatCannotBeSaved(t *testing.T) {
	s := newScene(t)
	for words, options := range map[string]apply.Options{
		"Ignore":      {Ignore: func(apply.ID, metav1.Object) bool { return false }},
		"not checked": {DryRun: apply.DryRunClient},
	} {
		s.says(fmt.Sprint(s.plan(options, settings("1")).Save(t.Context(), &bytes.Buffer{}, "")), words)
	}
	plan, _ := apply.NewPlan(t.Context(), s.client, s.load(configMapDoc("bad", `"not a key": x`)), apply.Options{})
	s.says(fmt.Sprint(plan.Save(t.Context(), &bytes.Buffer{}, "")), "an object fails")
}

func TestDamagedPlanIsRefused(t *testing.T) {
	t.Parallel()
	file := string(testkit.Must(os.ReadFile("testdata/stored/plan.json")))
	var indented bytes.Buffer
	testkit.Check(t, json.Indent(&indented, []byte(file), "", "  "))
	for text, words := range map[string]string{
		strings.ReplaceAll(indented.String(), "\n", "\r\n"): "<nil>",
		"":                                  "not a saved plan",
		"apiVersion: v1\nkind: ConfigMap\n": "not a saved plan",
		file[:len(file)/2]:                  "damaged",
		strings.ReplaceAll(file, `"key":"2"`, `"key":"3"`): "changed since it was saved",
		strings.Replace(file, "plan/v1", "plan/v2", 1):     "upgrade thole",
	} {
		if _, err := apply.ReadPlan(strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func FuzzReadPlan(f *testing.F) {
	f.Add(testkit.Must(os.ReadFile("testdata/stored/plan.json")))
	f.Fuzz(func(t *testing.T, file []byte) {
		if plan, err := apply.ReadPlan(bytes.NewReader(file)); (plan == nil) == (err == nil) {
			t.Errorf("got %v and %v", plan, err)
		}
	})
}

func TestSavedPlanIsHeldToItsReviewAfterEachWait(t *testing.T) {
	for name, first := range map[string]struct{ annotation, end string }{
		"for a wave":      {`thole.dev/wave: "-1"`, handpods.Ready},
		"for a Sync hook": {`argocd.argoproj.io/hook: Sync, argocd.argoproj.io/sync-wave: "-1"`, handpods.Succeeds},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			s.run(asSet(), settings("1"))
			file := s.save("", asSet(forcing), handpods.Pod("first", "held", first.annotation), settings("2"), configMapDoc("new", ""))
			var meddler sync.WaitGroup
			meddler.Go(func() {
				s.Await("first")
				s.patch("x", "configmap/settings", `{"data":{"key":"hotfix"}}`)
				s.create("", configMapDoc("new", "key: theirs"))
				s.Release("first", first.end)
			})
			_, err := s.runSaved(file, "")
			meddler.Wait()
			s.is(err, apply.ErrStalePlan)
			s.has("configmap/settings", "data.key", "hotfix")
			s.has("configmap/new", "data.key", "theirs")
		})
	}
}

func TestSavedInstallOutsideASetStaysAnInstall(t *testing.T) {
	s := newStage(t)
	file := s.save("", apply.Options{}, settings("1"), handpods.Pod("setup", "held", "helm.sh/hook: post-install"), handpods.Pod("migrate", "ok", "helm.sh/hook: pre-upgrade"))
	s.Release("setup", handpods.Fails)
	_, err := s.runSaved(file, "")
	s.is(err, status.ErrFailed)
	s.Release("setup", handpods.Succeeds)
	s.mustRunSaved(file)
	s.mustRunSaved(file)
	s.wroteNothing()
	s.ran("setup setup")
}

func TestSavedPlanRunsNoHookThatWasNotShown(t *testing.T) {
	s := newStage(t)
	input := []string{settings("1"), handpods.Pod("once", "ok", "argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookFailed")}
	s.run(apply.Options{}, input...)
	file := s.save("", apply.Options{}, input...)
	s.remove("pod/once")
	_, err := s.runSaved(file, "")
	s.says(fmt.Sprint(err), "this PreSync hook would run, which was not reviewed")
	s.wroteNothing()
}

func TestSavedPlanOutsideASetRunsNoDeletedHookAgain(t *testing.T) {
	s := newStage(t)
	const policy = ", thole.dev/hook-delete-policy: hook-succeeded"
	input := []string{
		settings("1"), hookMap("account", "thole.dev/hook: pre-apply"+policy), handpods.Pod("migrate", "ok", "thole.dev/hook: pre-apply"+policy),
		handpods.Pod("smoke", "held", "thole.dev/hook: post-apply"+policy+", thole.dev/wave: '1'"),
		strings.Replace(handpods.Job("warm", "ok", "thole.dev/hook: post-apply"), "backoffLimit", "ttlSecondsAfterFinished: 0, backoffLimit", 1),
	}
	file := s.save("", apply.Options{}, input...)
	s.Release("smoke", handpods.Fails)
	_, err := s.runSaved(file, "")
	s.is(err, status.ErrFailed)
	s.eventually("the Job has deleted itself", func() bool { return s.get("job/warm") == nil })
	s.Release("smoke", handpods.Succeeds)
	s.mustRunSaved(file)
	s.mustRunSaved(file)
	s.wroteNothing()
	s.ran("migrate warm smoke smoke")

	s.did(s.run(apply.Options{}, settings("1")), "configmap/settings unchanged")
	s.mustRunSaved(s.save("", apply.Options{}, input...))
	s.ran("migrate warm smoke smoke migrate warm smoke")
}
