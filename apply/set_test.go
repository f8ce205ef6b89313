package apply_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest"
)

func TestSetInTheStoredFormatOpens(t *testing.T) {
	s := newScene(t)
	read := func(name string) string {
		text, err := os.ReadFile("testdata/stored/" + name)
		s.must(err)
		return string(text)
	}
	s.applyAs("test", namespaceDoc("stored-shop"), namespaceDoc("stored-other"))
	s.applyAs("test", read("record.yaml"))
	s.applyAs("thole", read("members.yaml"))

	set, err := apply.ReadSet(t.Context(), s.client, "stored-shop", "shop")
	s.must(err)
	members, err := set.Members(t.Context(), s.client)
	if s.must(err); len(members) != 3 || set.Status != "all is well" || fmt.Sprint(set.Namespaces) != "[stored-other stored-shop]" {
		t.Fatalf("got %+v with %d members", set, len(members))
	}

	input, err := manifest.Load("testdata/stored/input.yaml")
	s.must(err)
	result, err := apply.Run(t.Context(), s.client, input, apply.Options{Namespace: "stored-shop", Set: "shop", Prune: true})
	s.must(err)
	s.did(result, "configmap/settings unchanged", "job/migrate unchanged", "clusterrole/stored-old pruned", "serviceaccount/old pruned")
	if n := s.proxy.Count(faultproxy.Verb("apply"), faultproxy.Not(faultproxy.Path("/thole-history-"))); n != 0 {
		t.Errorf("%d objects were sent, so the digest has changed", n)
	}
	stored, now := s.load(read("record.yaml"))[0], s.get("configmap/thole-set-shop in stored-shop")
	if revisions, err := apply.History(t.Context(), s.client, "stored-shop", "shop"); err != nil || len(revisions) != 1 || !revisions[0].Stored {
		t.Errorf("the history is %+v, %v", revisions, err)
	}
	delete(now.Object["data"].(map[string]any), "history")
	data := stored.Object["data"].(map[string]any)
	data["jobs"] = data["jobs"].(string) + "\n"
	want := "map[applyset.kubernetes.io/contains-group-kinds:ConfigMap,Job.batch applyset.kubernetes.io/tooling:thole/v1 example.invalid/note:added by someone else]"
	if fmt.Sprint(now.GetAnnotations()) != want || fmt.Sprint(now.GetLabels(), now.Object["data"]) != fmt.Sprint(stored.GetLabels(), stored.Object["data"]) {
		t.Errorf("the record is now %v", now)
	}
}

func TestForeignOrNewerRecordIsLeftAlone(t *testing.T) {
	s := newScene(t)
	s.create("", configMapDoc("thole-set-app", ""))
	s.refused(asSet(), []string{"not the record of a thole set"}, configMapDoc("a", ""))
	s.patch("x", "configmap/thole-set-app", `{"metadata":{"annotations":{"applyset.kubernetes.io/tooling":"thole/v2"}}}`)
	s.refused(asSet(), []string{"upgrade thole"}, configMapDoc("a", ""))
	s.patch("x", "configmap/thole-set-app", `{"metadata":{"annotations":{"applyset.kubernetes.io/tooling":"thole/v1"}}}`)
	s.refused(asSet(), []string{"copied from another set"}, configMapDoc("a", ""))
	s.wroteNothing()
}

func TestStatusDisturbsNoRun(t *testing.T) {
	s := newScene(t)
	s.must(apply.WriteSetStatus(t.Context(), s.admin, "", "app", "starting"))
	s.run(asSet(), configMapDoc("old", ""))
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) {
		if err := apply.WriteSetStatus(t.Context(), s.admin, "", "app", "meanwhile"); err != nil {
			t.Error(err)
		}
	}), faultproxy.Verb("apply"))
	s.did(s.run(asSet(), accountDoc), "serviceaccount/new created", "configmap/old pruned")
	s.proxy.Forget()
	s.must(apply.WriteSetStatus(t.Context(), s.client, "", "app", "meanwhile"))
	s.wroteNothing()
	s.tracks("[ServiceAccount] [$NS]")
}

func leaseOf(seconds int) string {
	lease := fmt.Sprintf(`{"holder":"another","renewed":%q,"seconds":%d}`, time.Now().Format(time.RFC3339), seconds)
	return fmt.Sprintf(`{"metadata":{"annotations":{"thole.dev/lease":%q}}}`, lease)
}

func TestRunWaitsForTheLeaseEvenWithNothingToDo(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("a", ""))
	s.patch("x", "configmap/thole-set-app", leaseOf(3600))
	s.plan(asSet(), configMapDoc("b", ""))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	_, err := apply.Run(ctx, s.client, s.load(configMapDoc("a", "")), asSet(func(o *apply.Options) { o.Progress = func(apply.Event) { stop() } }))
	s.says(fmt.Sprint(err), "being written by another")

	s.patch("x", "configmap/thole-set-app", leaseOf(1))
	s.did(s.run(asSet(), configMapDoc("b", "")), "configmap/b created", "configmap/a pruned")
}

func TestRunThatLostItsLeasePrunesNothing(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), accountDoc)
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { s.patch("x", "configmap/thole-set-app", leaseOf(3600)) }), faultproxy.Verb("apply"))
	_, err := s.try(asSet(), configMapDoc("a", ""))
	s.is(err, apply.ErrLeaseLost)
	s.exists(true, "serviceaccount/new")
	s.tracks("[ConfigMap ServiceAccount] [$NS]")
}

// stall holds up every request from the first write of a member until the lease has long expired, and then calls meanwhile.
func (s *scene) stall(meanwhile func()) {
	over := sync.OnceFunc(func() {
		time.Sleep(time.Second)
		meanwhile()
	})
	var begun atomic.Bool
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { over() }), func(r faultproxy.Request) bool {
		return begun.Load() || r.Verb == "apply" && !begun.Swap(true)
	})
}

func shortLease(o *apply.Options) { o.LeaseDuration = 300 * time.Millisecond }

func TestExpiredLeaseIsTakenAgainIfNobodyElseHasIt(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""))
	s.stall(func() {})
	s.did(s.run(asSet(shortLease), accountDoc, serviceDoc("s", "ports: [{port: 80}]")), "serviceaccount/new created", "service/s created", "configmap/old pruned")
}

func TestRunWhoseLeaseWasTakenMeanwhileWritesNoMore(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), configMapDoc("old", ""))
	s.stall(func() { s.patch("x", "configmap/thole-set-app", leaseOf(3600)) })
	_, err := s.try(asSet(shortLease), accountDoc, serviceDoc("s", "ports: [{port: 80}]"))
	s.is(err, apply.ErrLeaseLost)
	s.exists(false, "service/s")
	s.exists(true, "configmap/old")
}

func TestLostRepliesAboutTheRecordDoNoHarm(t *testing.T) {
	s := newScene(t)
	s.run(apply.Options{}, configMapDoc("stranger", ""))
	onRecord := func(r faultproxy.Request) bool {
		return r.Verb == "create" || r.Verb == "update" && strings.HasPrefix(r.Name, "thole-set-")
	}
	s.proxy.Inject(faultproxy.LoseReply(), onRecord, faultproxy.Every(2))
	s.proxy.Inject(faultproxy.LoseReply(), faultproxy.Verb("create"))
	s.run(asSet(), accountDoc)
	s.did(s.run(asSet(), configMapDoc("a", "")), "configmap/a created", "serviceaccount/new pruned")
	s.tracks("[ConfigMap] [$NS]")
}
