package gitops_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/manifest"
)

type files = map[string]string

func folder(t *testing.T, text string) gitops.Folder {
	dir := t.TempDir()
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "all.yaml"), []byte(text), 0o600))
	return gitops.Folder{Dir: dir}
}

func TestSyncOverSSH(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	server := repository.ServeSSH()
	first := repository.Push(files{"deploy/a.yaml": configMap("a", "1"), "deploy/sub/b.yaml": configMap("b", "1"), "other.yaml": "{"})
	key := gitops.NewDeployKey(s.admin, "", "")
	source := gitops.Git{URL: server.URL(server.Address), Path: "./deploy/", Key: key, KnownHosts: []string{server.KnownHosts}}
	s.run(source, gitops.Options{Interval: 300 * time.Millisecond})

	s.awaitError("does not accept the deploy key")
	identity, err := key.Identity(t.Context())
	testkit.Check(t, err)
	server.Authorize(identity.PublicKey)
	s.awaitRevision(first)
	s.expect("a", "1", "b", "1")

	second := repository.Push(files{"deploy/a.yaml": configMap("a", "2"), "deploy/sub/b.yaml": ""})
	s.awaitRevision(second)
	s.expect("a", "2", "b", absent)
	s.awaitEvent("Synced", "pruned configmap/b")

	identity, err = key.Regenerate(t.Context())
	testkit.Check(t, err)
	s.awaitError("does not accept the deploy key " + identity.SHA256)
	s.awaitEvent("SyncFailed", identity.SHA256)
	third := repository.Push(files{"deploy/a.yaml": configMap("a", "3")})
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "2")
	if status := s.status(); status.Revision != second || status.Error == "" {
		t.Errorf("a repair hid the failing fetch: %+v", status)
	}
	server.Authorize(identity.PublicKey)
	s.awaitRevision(third)
	s.expect("a", "3")
}

func TestABadSourceChangesNothing(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	outside := folder(t, configMap("outside", "1")).Dir
	source := gitops.Git{URL: "file://" + repository.Bare, Path: "d"}
	good := repository.Push(files{"d/a.yaml": configMap("a", "1"), "d/b.yaml": configMap("b", "1")})
	_, err := s.once(source, gitops.Options{})
	testkit.Check(t, err)
	for cause, commit := range map[string]files{
		"d/x.yaml:2: invalid YAML": {"d/x.yaml": "a: 1\n\tb: 2\n"},
		"duplicate":                {"d/x.yaml": configMap("a", "3")},
		"Nonesuch":                 {"d/x.yaml": "{apiVersion: v1, kind: Nonesuch, metadata: {name: x}}"},
		"d: file does not exist":   {"d/a.yaml": ""},
		"holds no objects":         {"d/a.yaml": "# gone"},
		"leads out":                {"d/x.yaml": "-> " + filepath.Join(outside, "all.yaml")},
		"outside the files":        {"d/kustomization.yaml": "resources: [../../all.yaml]"},
		"the chart has no repo":    {"d/kustomization.yaml": "helmCharts: [{name: x}]"},
		"set the path":             {"d/e/kustomization.yaml": "resources: []"},
	} {
		repository.Git("reset", "--quiet", "--hard", good)
		repository.Push(files{"d/a.yaml": configMap("a", "2"), "d/b.yaml": ""})
		bad := repository.Push(commit)
		s.proxy.Forget()
		if _, err := s.once(source, gitops.Options{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		if status := s.status(); status.Revision != good || status.Attempted != bad || !strings.Contains(status.Error, cause) {
			t.Errorf("%s: the status is %+v", cause, status)
		}
		s.expect("a", "1", "b", "1", "outside", absent)
	}
	testkit.Check(t, os.Rename(repository.Bare, repository.Bare+".moved"))
	if _, err := s.once(source, gitops.Options{}); err == nil || s.status().Revision != good {
		t.Errorf("got %v and %+v without a repository", err, s.status())
	}
	s.expect("a", "1", "b", "1")
}

func TestKustomizationInARepositoryOrAFolder(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	repository.Push(files{
		"base/kustomization.yaml": "resources: [a.yaml]", "base/a.yaml": configMap("a", "1"),
		"git/kustomization.yaml": "{resources: [../base], namePrefix: git-}", "dir/kustomization.yaml": "{resources: [../base], namePrefix: dir-}",
	})
	url, server := repository.ServeHTTPS("token")
	token := func(context.Context) (string, error) { return "token", nil }
	_, err := s.once(gitops.Git{URL: url, Path: "git", Token: token, HTTPClient: server.Client()}, gitops.Options{})
	testkit.Check(t, err)
	s.expect("git-a", "1")
	_, err = s.once(gitops.Folder{Dir: repository.Clone, Path: "dir"}, gitops.Options{})
	testkit.Check(t, err)
	s.expect("git-a", absent, "dir-a", "1")
	if _, err = s.once(gitops.Folder{Dir: filepath.Join(repository.Clone, "git")}, gitops.Options{}); err == nil {
		t.Error("a base outside the folder was read")
	}
}

func TestAnObjectsErrorIsStoredAndRaised(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, err := s.once(folder(t, configMap("old", "1")), gitops.Options{})
	testkit.Check(t, err)
	before := s.status()
	round, err := s.once(folder(t, configMap("fine", "1")+configMap("Not_A_Name", "1")), gitops.Options{})
	status := s.status()
	if err == nil || status.Revision != before.Revision || status.Attempted != round.Revision || len(status.Objects) != 1 {
		t.Fatalf("got error %v and status %+v", err, status)
	}
	if failed := status.Objects[0]; failed.Name != "Not_A_Name" || failed.Source != "all.yaml:7" || !strings.Contains(failed.Error, "metadata.name") {
		t.Errorf("got %+v", failed)
	}
	s.expect("old", "1", "fine", "1")
	s.awaitEvent("ObjectFailed", "all.yaml:7: configmap/Not_A_Name")
}

// The interval is an hour, so only the watch can bring these repairs about.
func TestDriftIsRepairedByWatching(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const service = "---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: a, port: 1}, {name: b, port: 2}]}}\n"
	sync := s.run(folder(t, configMap("a", "1")+configMap("b", "1")+configMap("c", "1")+
		configMap("yielding", "1", "annotations: {thole.dev/yield: data.k}")+service), gitops.Options{Interval: time.Hour})
	s.eventually("a round", func() bool { return sync.count() > 0 })

	s.edit("yielding", `{"data": {"k": "theirs"}}`)
	start := time.Now()
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "1")
	t.Logf("an edit was undone in %s", time.Since(start))
	s.awaitEvent("DriftRepaired", "updated configmap/a")

	testkit.Check(t, thole.For[corev1.ConfigMap](s.admin).Delete(t.Context(), "b"))
	s.await("b", "1")

	s.edit("c", `{"metadata": {"labels": null}, "data": {"k": "left the set"}}`)
	s.await("c", "1")

	// Metadata does not show the order of a keyed list.
	services := thole.For[corev1.Service](s.admin)
	_, err := services.Patch(t.Context(), "web", types.JSONPatchType, []byte(`[{"op": "move", "from": "/spec/ports/1", "path": "/spec/ports/0"}]`))
	testkit.Check(t, err)
	s.eventually("the ports are in order", func() bool {
		web, err := services.Get(t.Context(), "web")
		return err == nil && web.Spec.Ports[0].Name == "a"
	})
	s.expect("yielding", "theirs")
}

func TestAFightIsGivenUp(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	s.run(gitops.Git{URL: repository.Bare}, gitops.Options{Interval: time.Second})
	s.awaitRevision(repository.Push(files{"a.yaml": configMap("a", "1"), "b.yaml": configMap("b", "1")}))
	s.eventually("the fight is reported", func() bool {
		if s.value("a") == "1" {
			s.edit("a", `{"data": {"k": "theirs"}}`)
		}
		objects := s.status().Objects
		return len(objects) == 1 && objects[0].Name == "a" && strings.Contains(objects[0].Error, `"rival"`)
	})
	s.edit("a", `{"data": {"k": "theirs"}}`)
	s.edit("b", `{"data": {"k": "theirs"}}`)
	s.await("b", "1")
	s.expect("a", "theirs")

	repository.Push(files{"a.yaml": configMap("a", "2")})
	s.await("a", "2")
}

func TestIgnoreMarks(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	marks := []string{"thole.dev/ignore", "fluxcd.io/ignore", "flux.weave.works/ignore"}
	var first, second string
	for i, mark := range marks {
		first += configMap(fmt.Sprint("live", i), "1") + configMap(fmt.Sprint("leaving", i), "1") + configMap(fmt.Sprint("file", i), "1")
		second += configMap(fmt.Sprint("live", i), "2") + configMap(fmt.Sprint("file", i), "2", "annotations: {"+mark+": 'true'}")
	}
	const syncOnly = "annotations: {fluxcd.io/ignore: sync_only}"
	first += configMap("synced", "1", syncOnly) + configMap("unpruned", "1", syncOnly)
	second += configMap("synced", "2", syncOnly) + configMap("unmarked", "2", "annotations: {thole.dev/ignore: 'false'}") +
		configMap("never", "2", "annotations: {thole.dev/ignore: 'true'}")
	_, err := s.once(folder(t, first), gitops.Options{})
	testkit.Check(t, err)
	for i, mark := range marks {
		for _, name := range []string{"live", "leaving"} {
			s.edit(fmt.Sprint(name, i), `{"metadata": {"annotations": {"`+mark+`": "true"}}}`)
		}
	}
	_, err = s.once(folder(t, second), gitops.Options{})
	testkit.Check(t, err)
	for i := range marks {
		s.expect(fmt.Sprint("live", i), "1", fmt.Sprint("leaving", i), "1", fmt.Sprint("file", i), "1")
	}
	s.expect("synced", "2", "unpruned", "1", "unmarked", "2", "never", absent)
}

func TestOthersObjectsNeedTakingOver(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, err := s.once(folder(t, configMap("of-set", "theirs")), gitops.Options{Set: "other"})
	testkit.Check(t, err)
	for manager, text := range map[string]string{
		"helm":  configMap("of-helm", "theirs", "annotations: {meta.helm.sh/release-name: r}"),
		"rival": configMap("of-rival", "theirs"),
	} {
		objects, err := manifest.Load([]byte(text))
		testkit.Check(t, err)
		_, err = thole.For[corev1.ConfigMap](s.admin).Apply(t.Context(), objects[0].Unstructured, thole.FieldManager(manager))
		testkit.Check(t, err)
	}
	source := folder(t, configMap("of-set", "ours")+configMap("of-helm", "ours")+configMap("of-rival", "ours"))
	if _, err := s.once(source, gitops.Options{}); err == nil || len(s.status().Objects) != 3 {
		t.Errorf("got error %v and status %+v", err, s.status())
	}
	s.expect("of-set", "theirs", "of-helm", "theirs", "of-rival", "theirs")
	_, err = s.once(source, gitops.Options{TakeOver: []string{"helm", "rival", "thole"}})
	testkit.Check(t, err)
	s.expect("of-set", "ours", "of-helm", "ours", "of-rival", "ours")
}

func TestAlwaysRecreatedMeansOncePerRevision(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	always := configMap("a", "1", "annotations: {thole.dev/recreate: always}")
	for i, c := range []struct {
		text      string
		recreated int
	}{{always, 0}, {always, 0}, {always + configMap("b", "1"), 1}} {
		round, err := s.once(folder(t, c.text), gitops.Options{})
		testkit.Check(t, err)
		if got := round.Result.Count(apply.Recreated); got != c.recreated {
			t.Errorf("round %d recreated %d objects, want %d", i, got, c.recreated)
		}
	}
}

func get(handler http.Handler, path string) (int, string) {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

func TestOnlyTheLeaderWorks(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	source, opts := folder(t, configMap("a", "1")), gitops.Options{Interval: 50 * time.Millisecond}
	leader := s.run(source, opts)
	s.await("a", "1")
	standby := s.run(source, opts)
	s.eventually("the standby is ready", func() bool { code, _ := get(standby.Handler(), "/readyz"); return code == http.StatusOK })
	rounds := leader.count()
	s.eventually("more rounds", func() bool { return leader.count() > rounds+5 })
	label := `{set="` + s.admin.Namespace() + `/s"}`
	_, leading := get(leader.Handler(), "/metrics")
	_, waiting := get(standby.Handler(), "/metrics")
	for _, want := range []string{"thole_sync_leader" + label + " 1", "thole_sync_in_sync" + label + " 1", `thole_sync_changes_total{action="created",` + label[1:] + " 1"} {
		if !strings.Contains(leading, want) || strings.Contains(waiting, want) {
			t.Errorf("%s is not among the metrics of the leader alone", want)
		}
	}
	if standby.count() > 0 {
		t.Error("the standby ran a round")
	}

	leader.stop()
	if code, _ := get(leader.Handler(), "/readyz"); code == http.StatusOK {
		t.Error("a stopped sync is ready")
	}
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "1")
	if code, _ := get(standby.Handler(), "/healthz"); code != http.StatusOK {
		t.Errorf("/healthz answers %d", code)
	}
}

func TestALeaderThatLosesItsLeaseStandsAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	sync := s.run(folder(t, configMap("a", "1")), gitops.Options{Interval: time.Hour, LeaseDuration: 3 * time.Second})
	s.await("a", "1")
	outage := s.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0))
	s.eventually("the lead is given up", func() bool {
		_, metrics := get(sync.Handler(), "/metrics")
		return strings.Contains(metrics, `thole_sync_leader{set="`+s.admin.Namespace()+`/s"} 0`)
	})
	if code, _ := get(sync.Handler(), "/readyz"); code == http.StatusOK {
		t.Error("ready without an API server")
	}
	s.edit("a", `{"data": {"k": "by hand"}}`)
	outage.Remove()
	s.await("a", "1")
}

func TestTheSetsNamespaceMayComeFromTheSource(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	fresh := s.admin.Namespace() + "-x"
	source := folder(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+fresh+"}}\n"+configMap("a", "1", "namespace: "+s.admin.Namespace()))
	sync := s.run(source, gitops.Options{Namespace: fresh, Interval: time.Hour})
	s.eventually("a round before the election and one after", func() bool { return sync.count() >= 2 })
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "1")
}

// stalling answers once, and then never.
type stalling struct {
	gitops.Folder
	fetches atomic.Int32
}

func (s *stalling) Fetch(ctx context.Context, have string) (gitops.Revision, error) {
	if s.fetches.Add(1) == 1 {
		return s.Folder.Fetch(ctx, have)
	}
	<-ctx.Done()
	return gitops.Revision{}, errors.New("stalled")
}

func TestAStalledFetchHoldsUpNoRepair(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	source := &stalling{Folder: folder(t, configMap("a", "1"))}
	s.run(source, gitops.Options{Interval: time.Millisecond, NoElection: true})
	s.eventually("the second fetch", func() bool { return source.fetches.Load() == 2 })
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "1")
	if n := source.fetches.Load(); n != 2 {
		t.Errorf("%d fetches overlap", n-1)
	}
}

func TestWithoutTheRightToWatchTheIntervalRepairs(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	refusal := s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Watches)
	s.run(folder(t, configMap("a", "1")), gitops.Options{Interval: 100 * time.Millisecond})
	s.eventually("a watch is refused", func() bool { return refusal.Hits() > 0 })
	s.edit("a", `{"data": {"k": "by hand"}}`)
	s.await("a", "1")
	refusal.Remove()
	s.eventually("the watch is back", func() bool { return s.proxy.Open() > 0 })
}
