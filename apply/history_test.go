package apply_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/handpods"
	"github.com/thole-dev/thole/status"
)

func (s *scene) history() []apply.Revision {
	s.Helper()
	revisions, err := apply.History(s.Context(), s.admin, "", "app")
	s.must(err)
	return revisions
}

// revisions checks the history against lines such as "1 deployed".
func (s *scene) revisions(want ...string) {
	s.Helper()
	var got []string
	for _, r := range s.history() {
		got = append(got, fmt.Sprint(r.Number, " ", r.Outcome))
	}
	testkit.Equal(s.T, "the revisions", strings.Join(got, ", "), strings.Join(want, ", "))
}

func (s *scene) rollBack(to int) *apply.Result {
	s.Helper()
	s.proxy.Forget()
	result, err := apply.Rollback(s.Context(), s.client, "app", to, apply.Options{})
	s.must(err)
	return result
}

// secrets returns those of the history in the scene's namespace, with that suffix to its name.
func (s *scene) secrets(suffix string) []*corev1.Secret {
	return testkit.Must(thole.For[corev1.Secret](s.admin).In(s.ns+suffix).List(s.Context(), thole.Fields("type=thole.dev/revision.v1"))).Items
}

func keeping(revisions int) func(*apply.Options) {
	return func(o *apply.Options) { o.History = revisions }
}

func goingBack(o *apply.Options) { o.RollbackOnFailure = true }

func TestRollbackUndoesChangesAdditionsAndRemovals(t *testing.T) {
	s := newScene(t)
	source := func(version string) apply.Options {
		return asSet(func(o *apply.Options) {
			o.Source = apply.Source{Chart: "web", Version: version, Values: map[string]any{"size": int64(1)}, Detail: []byte(version)}
		})
	}
	s.run(source("1.0"), settings("1"), configMapDoc("old", ""))
	_, err := apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{})
	s.is(err, apply.ErrNoRevision)
	s.run(source("2.0"), settings("2"), configMapDoc("new", ""), claimDoc("data", "slow"))

	plan, err := apply.NewRollbackPlan(t.Context(), s.client, "app", 1, apply.Options{})
	s.must(err)
	want := []string{"configmap/settings updated", "configmap/old created", "persistentvolumeclaim/data kept", "configmap/new pruned"}
	s.did(&plan.Result, want...)
	result := s.rollBack(0)
	s.did(result, want...)
	s.revisions("1 deployed", "2 deployed", "3 deployed")
	revision, objects, err := apply.ReadRevision(t.Context(), s.client, "", "app", 0)
	s.must(err)
	if got := fmt.Sprintf("%d %d %s %v %s %s %d %s", result.Revision, revision.RollbackTo, revision.Source, revision.Source.Values, revision.Source.Detail,
		revision.User, len(objects), objects[1].Source); got != "3 1 web 1.0 map[size:1] 1.0 admin 2 <reader>:4" || time.Since(revision.Time) > time.Hour {
		t.Errorf("got %s, from %v", got, revision.Time)
	}
	s.run(source("1.0"), settings("1"), configMapDoc("old", ""))
	s.askedNothing()

	_, err = apply.Rollback(t.Context(), s.client, "app", 7, apply.Options{})
	s.says(fmt.Sprint(err), "has 1, 2, 3, and not 7")
	s.rollBack(0)
	s.has("configmap/settings", "data.key", "2")
}

func TestOnlyAnotherInputMakesARevision(t *testing.T) {
	s := newScene(t)
	from := func(source apply.Source) apply.Options { return asSet(func(o *apply.Options) { o.Source = source }) }
	for _, c := range []struct {
		source apply.Source
		want   int
	}{
		{apply.Source{Commit: "a"}, 1},
		{apply.Source{Commit: "b", Path: "elsewhere", Detail: []byte("x")}, 1},
		{apply.Source{Version: "1"}, 2},
		{apply.Source{Version: "1", Values: map[string]any{"unused": "a"}}, 3},
		{apply.Source{Version: "1", Values: map[string]any{"unused": "a"}}, 3},
		{apply.Source{Version: "1", Values: map[string]any{"unused": "b"}}, 4},
	} {
		testkit.Equal(t, fmt.Sprintf("the revision of %+v", c.source), s.run(from(c.source), settings("1")).Revision, c.want)
	}
}

func TestSetThatIsAppliedFileByFileGoesBackAsAWhole(t *testing.T) {
	s := newStage(t)
	partial := apply.Options{Set: "app"}
	s.run(apply.Options{Set: "app", History: -1}, configMapDoc("ancient", ""))
	s.run(partial, settings("1"))
	s.run(partial, configMapDoc("b", ""))
	s.run(partial, settings("2"), configMapDoc("c", ""))
	s.did(s.rollBack(0), "configmap/b unchanged", "configmap/settings updated", "configmap/ancient kept", "configmap/c pruned")
	s.run(partial, configMapDoc("b", ""))
	s.askedNothing()
	_, objects, err := apply.ReadRevision(t.Context(), s.client, "", "app", 0)
	s.must(err)
	testkit.Equal(t, "the objects of the input", len(objects), 1)

	partial.RollbackOnFailure = true
	result, err := s.try(partial, settings("bad"), configMapDoc("ancient", "key: bad"), handpods.Pod("web", "fails", ""))
	s.says(fmt.Sprint(err), "rolled back to revision 5, but for configmap/ancient")
	s.did(result.RolledBack, "configmap/b unchanged", "configmap/settings updated", "pod/web pruned", "configmap/ancient kept")
}

func TestRollbackDeletesNothingThatWasThereBefore(t *testing.T) {
	s := newStage(t)
	s.create("", configMapDoc("theirs", "key: value, other: precious"))
	s.run(asSet(), settings("1"))
	_, _ = s.try(asSet(keeping(1), waiting), settings("2"), configMapDoc("theirs", ""), handpods.Pod("first", "fails", ""))
	result, err := s.try(asSet(keeping(1), goingBack), settings("3"), configMapDoc("theirs", ""), handpods.Pod("second", "fails", ""))
	s.is(err, apply.ErrRolledBack)
	s.did(result.RolledBack, "configmap/settings updated", "pod/first pruned", "pod/second pruned", "configmap/theirs kept")
	s.run(asSet(func(o *apply.Options) { o.KeepHold = true }), settings("3"), configMapDoc("theirs", ""), handpods.Pod("second", "fails", ""))
	s.has("configmap/theirs", "data.other", "precious")
}

func TestHistoryThatIsLostIsStoredAgainOrDoneWithout(t *testing.T) {
	s := newScene(t)
	input := func(value string) []string {
		return []string{namespaceDoc("$NS-db"), secretDoc("db, namespace: $NS-db", "stringData: {password: a}"), settings(value), hookMap("backup", "thole.dev/hook: pre-delete")}
	}
	s.run(asSet(goingBack), input("1")...)
	testkit.Equal(t, "the owner", s.secrets("-db")[0].OwnerReferences[0].UID, s.uid("namespace/$NS-db"))
	s.remove("namespace/$NS-db")
	s.run(asSet(goingBack), input("1")...)
	s.run(asSet(goingBack), input("2")...)
	s.rollBack(1)

	for _, secret := range s.secrets("-db") {
		s.remove("secret/" + secret.Name + " in $NS-db")
	}
	s.run(asSet(goingBack), input("3")...)
	s.remove("secret/" + s.secrets("-db")[0].Name + " in $NS-db")
	result, err := s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	testkit.Equal(t, "hooks that ran", result.Count(apply.Ran), 1)
}

func TestHistoryMakesRoomForTheSetsOwnSecrets(t *testing.T) {
	s := newScene(t)
	s.create("", `{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {secrets: "3"}}}`)
	s.eventually("the quota counts", func() bool { return strings.Contains(fmt.Sprint(s.get("resourcequota/few").Object["status"]), "used") })
	s.run(asSet(), settings("1"))
	s.run(asSet(), settings("2"))
	s.run(asSet(), settings("2"), secretDoc("a", ""))
	stored := ""
	for _, revision := range s.history() {
		stored += fmt.Sprint(revision.Stored, " ")
	}
	s.says(stored, "false ")
	s.says(stored, " true ")
	s.run(asSet(keeping(-1)), settings("2"), secretDoc("a", ""))
	testkit.Equal(t, "Secrets of the history", len(s.secrets("")), 0)
	s.revisions()
}

func TestChangedHookSecretIsSeenWithoutHistory(t *testing.T) {
	s := newScene(t)
	for _, c := range [][2]string{{"a", "ran"}, {"a", "skipped"}, {"b", "ran"}} {
		s.did(s.run(apply.Options{Set: "app", History: -1}, secretDoc("db, annotations: {thole.dev/hook: pre-apply}", "stringData: {password: "+c[0]+"}")), "secret/db "+c[1])
	}
}

func TestHistoryKeepsTheLastAndTheLastDeployed(t *testing.T) {
	s := newScene(t)
	for i := range 12 {
		s.run(asSet(), settings(fmt.Sprint(i)))
	}
	testkit.Equal(t, "revisions and Secrets", fmt.Sprint(s.history()[0].Number, len(s.history()), len(s.secrets(""))), "3 10 10")
	for i := range 3 {
		_, _ = s.try(asSet(keeping(2)), configMapDoc("bad", fmt.Sprintf(`"not a key": "%d"`, i)))
	}
	s.revisions("12 deployed", "14 failed", "15 failed")
	s.says(s.history()[2].Error, "configmap/bad", "not a key")
	s.rollBack(0)
	s.revisions("15 failed", "16 deployed")
	s.run(asSet(keeping(1), waiting), settings("new"))
	s.revisions("17 deployed")

	s.run(asSet(keeping(-1)), settings("newer"))
	s.revisions()
	testkit.Equal(t, "Secrets", len(s.secrets("")), 0)
	s.run(asSet(keeping(-1)), settings("newer"))
	s.askedNothing()
	s.run(asSet(), settings("newer"))
	s.run(asSet(), settings("newest"))
	s.rollBack(18)
	s.has("configmap/settings", "data.key", "newer")
}

func TestLargeRevisionIsSplit(t *testing.T) {
	s := newScene(t)
	random, data := rand.NewChaCha8([32]byte{}), make([]byte, 450_000)
	var input []string
	for i := range 3 {
		_, _ = random.Read(data)
		input = append(input, configMapDoc(fmt.Sprint("part-", i), "key: "+base64.StdEncoding.EncodeToString(data)))
	}
	s.run(asSet(), input...)
	testkit.Equal(t, "Secrets", len(s.secrets("")), 2)
	s.run(asSet(), settings("1"))
	s.rollBack(0)
	s.has("configmap/part-2", "data.key", base64.StdEncoding.EncodeToString(data))

	s.remove("secret/" + s.secrets("")[1].Name)
	_, err := apply.Rollback(t.Context(), s.client, "app", 1, apply.Options{})
	s.is(err, apply.ErrNotStored)
}

func TestSecretValuesAreStoredOnlyInTheirNamespace(t *testing.T) {
	s := newScene(t)
	input := func(password string) []string {
		return []string{namespaceDoc("$NS-db"), secretDoc("db, namespace: $NS-db", "stringData: {password: "+password+"}"), settings("1")}
	}
	stored := func(suffix string) (text string) {
		for _, secret := range s.secrets(suffix) {
			text += string(testkit.Must(io.ReadAll(testkit.Must(gzip.NewReader(bytes.NewReader(secret.Data["content"])))))) + fmt.Sprint(secret.Annotations)
		}
		return text
	}
	s.run(asSet(), input("first-password")...)
	s.run(asSet(), input("second-password")...)
	encoded := base64.StdEncoding.EncodeToString([]byte("first-password"))
	if strings.Contains(stored(""), encoded) || !strings.Contains(stored("-db"), encoded) {
		t.Errorf("the set's namespace has %s, and the Secret's has %s", stored(""), stored("-db"))
	}
	// The record must not let a reader of ConfigMaps confirm a guess.
	record := fmt.Sprint(s.get("configmap/thole-set-app").Object["data"])
	if _, digest, _ := strings.Cut(record, `"input":"`); strings.Count(record, digest[:32]) != 2 {
		t.Errorf("the digests on the record depend on the password: %s", record)
	}
	s.rollBack(0)
	s.has("secret/db in $NS-db", "data.password", encoded)

	// The history does not keep a namespace from being pruned, and says so when a part has gone with it.
	s.did(s.run(asSet(), settings("1")), "configmap/settings unchanged", "secret/db pruned", "namespace/$NS-db pruned")
	_, err := apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{})
	s.is(err, apply.ErrNotStored)
	s.says(err.Error(), "in $NS-db is missing")
}

func TestApplyNeedsNoRightToSecrets(t *testing.T) {
	s := newScene(t)
	var warnings []string
	s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Resource("secrets"))
	s.reconnect(thole.Config{Warn: func(w thole.Warning) { warnings = append(warnings, w.Text) }})
	for i := range 3 {
		s.did(s.run(asSet(keeping(2)), settings(fmt.Sprint(i)), hookMap("migrate", "thole.dev/hook: pre-apply")), "configmap/migrate ran", "configmap/settings "+[]string{"created", "updated"}[min(i, 1)])
	}
	testkit.Equal(t, "warnings", len(warnings), 3)
	s.says(warnings[0], "revision 1 of set $NS/app cannot be stored")
	s.revisions("2 deployed", "3 deployed")
	s.run(asSet(), settings("2"), hookMap("migrate", "thole.dev/hook: pre-apply"))
	s.askedNothing()

	_, err := s.try(asSet(goingBack), settings("3"))
	s.says(fmt.Sprint(err), "a failure could not be rolled back")
	s.wroteNothing()
	_, err = s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	_, err = s.try(asSet(goingBack), settings("3"))
	s.says(fmt.Sprint(err), "cannot be stored")
	s.exists(false, "configmap/settings")
}

func TestFailedRolloutGoesBackWithNothingLost(t *testing.T) {
	s := newStage(t)
	_, err := s.try(asSet(goingBack), handpods.Pod("first", "fails", ""))
	if s.is(err, status.ErrFailed); strings.Contains(err.Error(), " back") {
		t.Errorf("a first install: %v", err)
	}
	s.run(asSet(goingBack), handpods.Deployment("web", "ready", ""), configMapDoc("old", ""))
	uid := s.uid("configmap/old")
	result, err := s.try(asSet(goingBack, func(o *apply.Options) { o.Timeout = hookTimeout }), handpods.Deployment("web", "held", ""), configMapDoc("new", ""))
	s.is(err, context.DeadlineExceeded)
	s.is(err, apply.ErrRolledBack)
	s.did(result.RolledBack, "configmap/old unchanged", "deployment/web updated", "configmap/new pruned")
	testkit.Equal(t, "the UID", s.uid("configmap/old"), uid)
	s.revisions("1 failed", "2 deployed", "3 failed", "4 deployed")
}

func TestRunThatWaitsIsRunningAndHoldsUpNoOther(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"))
	end := s.begin(asSet(goingBack, func(o *apply.Options) { o.LeaseDuration = 3 * time.Second }), settings("1"), handpods.Pod("web", "held", ""))
	s.Await("web")
	record := func() string { return fmt.Sprint(s.get("configmap/thole-set-app").Object) }
	s.eventually("the lease is given up", func() bool { return !strings.Contains(record(), `"holder"`) })
	before := record()
	s.eventually("the run shows that it is alive", func() bool { return record() != before })
	s.revisions("1 deployed", "2 running")

	s.run(apply.Options{Set: "app"}, settings("hotfix"))
	s.Release("web", handpods.Fails)
	_, err := end(false)
	s.says(fmt.Sprint(err), "the set has had revision 3 since")
	s.has("configmap/settings", "data.key", "hotfix")
	s.revisions("1 deployed", "2 interrupted", "3 deployed")
}

func TestInterruptedRollbackIsFinishedByTheNext(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"))
	s.run(asSet(), settings("2"))
	rule := s.proxy.Inject(faultproxy.Refuse(403, 0), faultproxy.Verb("apply"), faultproxy.Resource("configmaps"))
	_, _ = apply.Rollback(t.Context(), s.client, "app", 0, apply.Options{History: 2})
	s.revisions("1 deployed", "2 deployed", "3 failed")
	rule.Remove()
	s.rollBack(0)
	s.has("configmap/settings", "data.key", "1")
	s.revisions("2 deployed", "3 deployed")
}

func TestHoldLastsUntilTheInputChanges(t *testing.T) {
	s := newScene(t)
	input := func(value, password string) []string {
		return []string{settings(value), secretDoc("db", "stringData: {password: "+password+"}")}
	}
	synced := asSet(keeping(2), func(o *apply.Options) { o.KeepHold = true })
	s.run(asSet(), input("1", "a")...)
	s.run(asSet(), input("2", "a")...)
	s.run(asSet(), input("bad", "a")...)
	s.rollBack(0)
	s.rollBack(1)
	s.remove("configmap/settings")
	testkit.Equal(t, "the hold", *s.planAndRun(synced, input("bad", "a")...).Hold, apply.Hold{From: 3, At: 5})
	s.has("configmap/settings", "data.key", "1")
	s.run(synced, input("bad", "a")...)
	s.askedNothing()

	testkit.Equal(t, "held, with another password", s.run(synced, input("bad", "b")...).Hold != nil, false)
	s.rollBack(0)
	testkit.Equal(t, "it was held", testkit.Must(apply.Resume(t.Context(), s.client, "", "app")), true)
	s.run(synced, input("bad", "b")...)
	s.has("configmap/settings", "data.key", "bad")

	// The source goes back too, and then forward again.
	s.rollBack(0)
	s.run(synced, input("1", "a")...)
	s.run(synced, input("bad", "b")...)
	s.has("configmap/settings", "data.key", "bad")
}

func TestRepairLeavesAFailedRevisionAsItIs(t *testing.T) {
	s := newStage(t)
	input := []string{settings("1"), handpods.Pod("smoke", "fails", "thole.dev/hook: post-apply"), handpods.Pod("alarm", "ok", "thole.dev/hook: on-failure")}
	_, _ = s.try(asSet(), input...)
	s.remove("configmap/settings")
	_, err := s.try(asSet(func(o *apply.Options) { o.Repair = true }), input...)
	s.says(fmt.Sprint(err), "a repair runs no hooks")
	s.exists(true, "configmap/settings")
	s.ran("smoke alarm")
	s.says(s.history()[0].Error, "the post-apply hook failed")
}

func TestDefinitionThatCannotGoBackStays(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), widgetDefinitionDoc(""), settings("1"))
	s.run(asSet(), strings.Replace(strings.Replace(widgetDefinitionDoc(""), "storage: true", "storage: false", 1), "versions: [",
		"versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}, ", 1), settings("2"))
	result := s.rollBack(0)
	s.did(result, "customresourcedefinition/widgets.$NS.example kept", "configmap/settings updated")
	s.says(result.Changes[0].Note, "it cannot go back", "storedVersions")
	s.revisions("1 deployed", "2 deployed", "3 deployed")
}

func TestKeptObjectsJoinNoSet(t *testing.T) {
	s := newScene(t)
	keep := func(o *apply.Options) { o.Keep = func(id apply.ID) bool { return id.Name == "shared" } }
	s.run(asSet(keep), configMapDoc("shared", "key: a"), settings("1"))
	s.did(s.run(asSet(keep), configMapDoc("shared", "key: a"), settings("1")), "configmap/shared unchanged", "configmap/settings unchanged")
	s.askedNothing()
	s.did(s.run(asSet(keep, func(o *apply.Options) { o.Set = "other" }), configMapDoc("shared", "key: b")), "configmap/shared updated")
	s.did(s.run(asSet(), settings("2")), "configmap/settings updated")
	s.rollBack(0)
	_, err := s.deleteSet(apply.DeleteOptions{})
	s.must(err)
	s.has("configmap/shared", "data.key", "a")
	s.exists(false, "configmap/thole-set-app")
}

func TestListAndDisownSets(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"), hookMap("wipe", "helm.sh/hook: pre-delete"))
	s.run(apply.Options{Set: "other"}, configMapDoc("a", ""), configMapDoc("b", ""))
	s.create("", configMapDoc("kubectls, labels: {applyset.kubernetes.io/id: x}", ""))
	listed := func() (text string) {
		sets, err := apply.ListSets(t.Context(), s.client, "")
		s.must(err)
		for _, set := range sets {
			text += fmt.Sprintf("%s has %d; ", set.Name, set.Newest.Objects)
		}
		return text
	}
	testkit.Equal(t, "the sets", listed(), "app has 1; other has 2; ")
	s.must(apply.Disown(t.Context(), s.client, "", "app"))
	s.is(apply.Disown(t.Context(), s.client, "", "app"), apply.ErrNoSet)
	testkit.Equal(t, "the sets", listed(), "other has 2; ")
	testkit.Equal(t, "Secrets", len(s.secrets("")), 1)
	s.has("configmap/settings", "metadata.labels", "<nil>")
	s.has("configmap/settings", "metadata.annotations", "<nil>")
	s.exists(false, "configmap/wipe")
}

func TestHistoryInTheStoredFormatOpens(t *testing.T) {
	s := newScene(t)
	s.applyAs("test", namespaceDoc("stored-history"), namespaceDoc("stored-history-db"))
	s.applyAs("test", string(testkit.Must(os.ReadFile("testdata/stored/history.yaml"))))
	set, err := apply.ReadSet(t.Context(), s.client, "stored-history", "shop")
	s.must(err)
	testkit.Equal(t, "the set", fmt.Sprintf("%+v %+v", set.Hold, set.Revisions[0]), "held at revision 3, after a rollback from revision 2 "+
		"{Number:1 Outcome:deployed Error: Time:2026-01-01 00:00:00 +0000 UTC User:admin Source:shop 1.0.0 RollbackTo:0 Objects:2 Stored:true Unseen:false}")

	// The digests are as they were, so the input that was rolled back from is still known.
	result, err := apply.Run(t.Context(), s.client, s.load(storedInput("2")...), storedOptions("2.0.0"))
	s.must(err)
	s.did(result, "configmap/settings created", "secret/db created", "configmap/migrate skipped")
	s.has("secret/db in stored-history-db", "data.password", "cGFzc3dvcmQtMQ==")
	result, err = apply.Rollback(t.Context(), s.client, "shop", 2, apply.Options{Namespace: "stored-history"})
	s.must(err)
	s.did(result, "configmap/migrate ran", "configmap/settings updated", "secret/db updated")
	revision, _, err := apply.ReadRevision(t.Context(), s.client, "stored-history", "shop", 0)
	s.must(err)
	testkit.Equal(t, "the source", fmt.Sprintf("%d %v %s", revision.Number, revision.Source.Values, revision.Source.Detail), "4 map[size:3] detail")

	s.patch("x", "configmap/thole-set-shop in stored-history", `{"data":{"history":"{\"version\":2,\"revisions\":7}"}}`)
	_, err = apply.ReadSet(t.Context(), s.client, "stored-history", "shop")
	s.says(fmt.Sprint(err), "version 2", "upgrade thole")
}

// storedInput and storedOptions are what testdata/stored/history.yaml was made from.
func storedInput(value string) []string {
	return []string{settings(value), secretDoc("db, namespace: stored-history-db", "stringData: {password: password-"+value+"}"), hookMap("migrate", "thole.dev/hook: pre-apply")}
}

func storedOptions(version string) apply.Options {
	return apply.Options{
		Namespace: "stored-history", Set: "shop", Prune: true, KeepHold: true,
		Source: apply.Source{Chart: "shop", Version: version, Values: map[string]any{"size": 3}, Detail: []byte("detail")},
	}
}

func TestDamagedHistoryBlocksNoDeployment(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"))
	s.patch("x", "secret/"+s.secrets("")[0].Name, `{"stringData":{"content":"junk"}}`)
	s.run(asSet(goingBack), settings("2"))
	_, err := apply.Rollback(s.Context(), s.client, "app", 1, apply.Options{})
	s.is(err, apply.ErrNotStored)
	s.says(fmt.Sprint(err), "is damaged")
}

func TestFailedHookOutlivesTheRollback(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"))
	result, err := s.try(asSet(goingBack), settings("2"), hookMap("account", "helm.sh/hook: pre-upgrade"), handpods.Pod("migrate", "fails", "helm.sh/hook: pre-upgrade"))
	s.is(err, apply.ErrRolledBack)
	s.did(result.RolledBack, "configmap/settings unchanged", "pod/migrate kept", "configmap/account pruned")
	s.did(s.run(asSet(), settings("1")), "configmap/settings unchanged", "pod/migrate pruned")
}

func TestFailureThatIsNotRolledBackSaysSo(t *testing.T) {
	s := newStage(t)
	s.create("", settings("1"))
	input := []string{settings("1"), handpods.Pod("web", "fails", "")}
	_, err := s.try(asSet(goingBack), input...)
	s.says(fmt.Sprint(err), "not rolled back: the set has no earlier revision that was deployed")
	s.run(asSet(), input...)
	s.remove("pod/web")
	_, err = s.try(asSet(goingBack), input...)
	s.says(fmt.Sprint(err), "not rolled back: the input is that of revision 1")
}

func TestRollbackOfARunThatDoesNotPruneDeletesOnlyWhatThatMade(t *testing.T) {
	s := newStage(t)
	s.run(asSet(), settings("1"))
	_, _ = s.try(apply.Options{Set: "app", Wait: true}, handpods.Pod("earlier", "fails", ""))
	result, err := s.try(apply.Options{Set: "app", RollbackOnFailure: true}, handpods.Pod("later", "fails", ""))
	s.is(err, apply.ErrRolledBack)
	s.did(result.RolledBack, "configmap/settings unchanged", "pod/earlier kept", "pod/later pruned")
}

func TestSecretOfAnotherRevisionIsNotGoneBackTo(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), settings("1"))
	s.patch("x", "secret/"+s.secrets("")[0].Name, `{"metadata":{"annotations":{"thole.dev/revision-id":"of-an-earlier-set"}}}`)
	s.run(asSet(), settings("2"))
	_, err := apply.Rollback(s.Context(), s.client, "app", 0, apply.Options{})
	s.is(err, apply.ErrNotStored)
}
