package gitops_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/testkit/gittest"
)

func (r *running) metrics() string {
	reply := httptest.NewRecorder()
	r.Handler().ServeHTTP(reply, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func TestApplicationsGoInTheOrderOfTheirDependenciesAndLeaveInReverse(t *testing.T) {
	s := newAppScene(t, files{
		entry:             flux("web", dependsOn("db")) + flux("db", dependsOn("infra")) + flux("infra", "wait: true"),
		"infra/all.yaml":  configMap("infra", "1") + flux("nested"),
		"nested/all.yaml": configMap("nested", "1"), "db/all.yaml": configMap("db", "1"), "web/all.yaml": configMap("web", "1"),
	})
	all := []string{"infra", "nested", "db", "web"}
	s.sync()
	testkit.Equal(t, "applied", s.order("apply", all...), "infra nested db web")
	s.sync()
	s.expectNoWrites()

	s.push(files{entry: configMap("rest", "1")})
	s.sync()
	testkit.Equal(t, "deleted", s.order("delete", all...), "web db nested infra")
	testkit.Equal(t, "sets", len(testkit.Must(apply.ListSets(t.Context(), s.admin, ""))), 1)
	s.sync()
	s.expectNoWrites()
}

func TestAFailureHoldsUpOnlyTheDependants(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ declared, content, cause string }{
		"an object that fails":           {flux("db", "wait: true"), configMap("db", "1", failing), "failed"},
		"an object that is refused":      {flux("db"), configMap("db", "1", `labels: {"a b": c}`), "a b"},
		"a broken file":                  {flux("db"), "kind: [unclosed", "db/all.yaml"},
		"an unsupported field":           {flux("db", "kubeConfig: {secretRef: {name: other}}"), configMap("db", "1"), "kubeConfig"},
		"a child that fails":             {flux("db", "wait: true"), flux("missing"), "waits for Kustomization $NS/missing"},
		"a check that is suspended":      {flux("db", "healthChecks: [{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, name: idle}]"), flux("idle", "suspend: true", "path: ./free"), "never been synced"},
		"an object in common that fails": {flux("first", "path: ./db") + flux("db", "wait: true", dependsOn("first")), configMap("db", "1", failing), "health check"},
		"a cycle":                        {flux("db", dependsOn("web")), configMap("db", "1"), "cycle"},
		"no such application":            {"", configMap("db", "1"), "no such application"},
		"declared twice":                 {flux("db") + flux("twin"), configMap("db", "1"), "declared twice"},
		"suspended from the start":       {flux("db", "suspend: true"), configMap("db", "1"), "never been synced"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newAppScene(t, files{
				entry: flux("web", dependsOn("db")) + c.declared + flux("free"), "db/all.yaml": c.content,
				"web/all.yaml": configMap("web", "1"), "free/all.yaml": configMap("free", "1"), "twin/all.yaml": flux("db", "force: true"),
			})
			if name == "declared twice" {
				// Which of the two is read first decides whether the other is known in time, so only the verdict is certain.
				s.fails(s.try(), c.cause)
				s.expect("free", "1")
				return
			}
			err := s.try()
			s.fails(err, c.cause, "Kustomization $NS/web: ")
			s.expect("free", "1", "web", absent)
			if _, ok := errors.AsType[*gitops.ApplicationError](err); !ok || strings.Contains(err.Error(), "/free") {
				t.Errorf("got %v", err)
			}
			s.fails(errors.New(s.statusOf("web").Error), "depends on Kustomization $NS/db")
			if status := s.statusOf("db"); c.declared != "" && status.Error+status.Paused == "" {
				t.Errorf("the status of db is %+v", status)
			}
		})
	}
}

func TestApplicationsThatWaitHoldUpNoOthers(t *testing.T) {
	repository := files{"web/all.yaml": configMap("web", "1"), "free/all.yaml": configMap("free", "1")}
	var states []string
	// They are more than may be applied at once.
	for i := range 18 {
		name := fmt.Sprint("slow", i)
		repository[entry] += flux(name, healthyWith("gate"))
		repository[name+"/all.yaml"], states = configMap(name, "1"), append(states, name, "syncing")
	}
	repository[entry] += flux("web", dependsOn("slow0")) + flux("free")
	s := newAppScene(t, repository)
	r := s.start()
	s.awaitStates(r, append(states, "web", "waiting", "free", "synced")...)
	s.expect("web", absent, "free", "1")

	// A newer commit does not wait for the wait to end.
	commit := s.push(files{"slow0/all.yaml": configMap("slow0", "2")})
	s.await("slow0", "2")
	s.expect("web", absent)
	s.create("other", configMap("gate", "open"))
	s.awaitCommit(r, commit)
	s.expect("web", "1")
}

func TestOneRunBringsWhatAnotherApplicationLacks(t *testing.T) {
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.invalid},
  spec: {group: $NS.invalid, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
	s := newAppScene(t, files{
		// Nothing says that the first three need the last, and nothing declares the namespace of the first.
		entry: strings.Replace(flux("custom"), "namespace: $NS}", "namespace: $NS-own}", 1) + flux("elsewhere", "targetNamespace: $NS-other") +
			flux("valued", "postBuild: {substituteFrom: [{kind: ConfigMap, name: values}]}") + flux("first") + flux("base", dependsOn("first")),
		"custom/all.yaml": "{apiVersion: $NS.invalid/v1, kind: Widget, metadata: {name: w}}", "elsewhere/all.yaml": configMap("elsewhere", "1"),
		"valued/all.yaml": configMap("valued", "is-${k}"), "first/all.yaml": configMap("first", "1"),
		"base/crd.yaml": crd, "base/values.yaml": configMap("values", "given"),
	})
	s.push(files{"first/all.yaml": flux("spaces", "targetNamespace: ''"), "spaces/all.yaml": "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-other}}"})
	s.sync()
	s.expect("valued", "is-given")
}

func TestACommitRendersAndWritesOnlyWhatItTouches(t *testing.T) {
	overlay := func(prefix string) string { return "{resources: [../base], namePrefix: " + prefix + "-}" }
	s := newAppScene(t, files{
		entry:                     flux("one") + flux("two") + flux("three"),
		"base/kustomization.yaml": "resources: [map.yaml]", "base/map.yaml": configMap("map", "1"),
		"one/kustomization.yaml": overlay("one"), "two/kustomization.yaml": overlay("two"), "three/all.yaml": configMap("three", "is-${V:=unset}"),
	})
	r := s.start()
	s.awaitCommit(r, s.push(files{"README.md": "a"}))
	for _, step := range []struct {
		change  files
		touched string
	}{
		{files{"README.md": "b", "one/notes.txt": "not in the kustomization"}, ""},
		{files{"three/new/more.yaml": configMap("three-more", "1")}, "three"},
		{files{"base/map.yaml": configMap("map", "2")}, "one two"},
		{files{"three/new/more.yaml": ""}, "three"},
		{files{entry: flux("one") + flux("two") + flux("three", "postBuild: {substitute: {V: set}}")}, "s three"},
	} {
		s.takeRounds()
		s.proxy.Forget()
		s.awaitCommit(r, s.push(step.change))
		testkit.Equal(t, fmt.Sprint("the rounds for ", step.change), s.takeRounds(), step.touched)
		for _, write := range s.writes() {
			if text := write.Name + string(write.Body); !strings.Contains(text, "three") && step.touched != "one two" || strings.Contains(text, "three") && step.touched == "one two" {
				t.Errorf("%v led to %v", step.change, write)
			}
		}
	}
	s.expect("one-map", "2", "two-map", "2", "three-more", absent, "three", "is-set")
	r.stop()
	s.proxy.Forget()
	s.awaitCommit(s.start(), s.push(files{"README.md": "c"}))
	s.expectNoWrites()
}

func TestOneWatchPerKindServesAllAndIdleFetchesAskNothing(t *testing.T) {
	repository := files{}
	for i := range 6 {
		name := fmt.Sprint("app", i)
		repository[entry] += flux(name)
		repository[name+"/all.yaml"] = configMap(name, "1") + "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + name + "}}\n"
	}
	s := newAppScene(t, repository)
	r := s.start()
	s.awaitCommit(r, s.push(files{"README.md": "a"}))
	s.takeRounds()
	s.edit("app3", `{"data": {"k": "drift"}}`)
	testkit.Check(t, thole.For[corev1.ConfigMap](s.admin).Delete(t.Context(), "app4"))
	s.await("app3", "1")
	s.await("app4", "1")
	s.eventually("both are reported", func() bool {
		text := r.metrics()
		return strings.Contains(text, s.expand(`changes_total{application="$NS/app3",kind="Kustomization",set="$NS/s"} 3`)) &&
			strings.Contains(text, s.expand(`changes_total{application="$NS/app4",kind="Kustomization",set="$NS/s"} 3`))
	})
	events := testkit.Must(thole.For[corev1.Event](s.admin).List(t.Context(), thole.Fields("reason=DriftRepaired")))
	testkit.Equal(t, "Events", len(events.Items), 2)
	testkit.Equal(t, "watches", s.proxy.Count(faultproxy.Watches), 2)

	s.awaitCommit(r, s.push(files{"README.md": "b"}))
	s.proxy.Forget()
	s.awaitCommit(r, s.push(files{"README.md": "c"}))
	testkit.Equal(t, "requests", s.proxy.Count(faultproxy.Not(faultproxy.Resource("leases"))), 0)
}

func TestKindsAreWatchedByNamespaceOrRepairedOnTheInterval(t *testing.T) {
	t.Parallel()
	for name, refused := range map[string]faultproxy.Match{
		"not in all namespaces": func(r faultproxy.Request) bool { return r.Namespace == "" },
		"nowhere":               faultproxy.Watches,
	} {
		t.Run(name, func(t *testing.T) {
			s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1")})
			s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Resource("configmaps"), refused)
			s.start(func(o *gitops.Options) {
				if name != "nowhere" {
					o.Interval = time.Hour
				}
			})
			s.await("one", "1")
			s.edit("one", `{"data": {"k": "drift"}}`)
			s.await("one", "1")
		})
	}
}

func TestValuesAndOtherSourcesAreFollowed(t *testing.T) {
	other := gittest.New(t)
	other.Push(files{"a/all.yaml": configMap("a", "1"), "b/all.yaml": configMap("b", "1")})
	fromOther := func(name string) string {
		return strings.Replace(flux(name), "name: flux-system, namespace: flux-system", "name: other", 1)
	}
	repository := files{entry: fromOther("a") + fromOther("b") + flux("sources"),
		"sources/all.yaml": "{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: other}, spec: {url: \"file://" + other.Bare + "\", ref: {branch: main}}}"}
	// They read more values than are got one by one.
	for i := range 5 {
		name := fmt.Sprint("valued", i)
		repository[entry] += flux(name, "postBuild: {substituteFrom: [{kind: ConfigMap, name: for-"+name+", optional: true}], substitute: {unused: x}}")
		repository[name+"/all.yaml"] = configMap(name, "is-${k:=unset}")
	}
	s := newAppScene(t, repository)
	r := s.start()
	s.awaitCommit(r, s.push(files{"README.md": "a"}))
	s.expect("a", "1", "b", "1", "valued2", "is-unset")
	s.takeRounds()
	for _, value := range []string{"given", "changed"} {
		s.create("other", configMap("for-valued2", value))
		s.await("valued2", "is-"+value)
	}
	s.awaitCommit(r, s.push(files{"README.md": "b"}))
	testkit.Equal(t, "rounds", s.takeRounds(), "valued2")
	other.Push(files{"a/all.yaml": configMap("a", "2")})
	s.await("a", "2")
}

func TestSuspendedAndManualApplicationsAreReportedAndNotApplied(t *testing.T) {
	s := newAppScene(t, files{"parent/all.yaml": configMap("parent", "1") + flux("child"), "child/all.yaml": configMap("child", "1"),
		"manual/all.yaml": configMap("manual", "1"), "web/all.yaml": configMap("web", "1")})
	declare := func(more ...string) string {
		return flux("parent", more...) + s.argo("manual") + flux("web", dependsOn("parent"))
	}
	s.push(files{entry: declare()})
	s.sync()
	s.expect("child", "1", "manual", absent)
	testkit.Equal(t, "the status", s.statusOf("manual").Paused, "it has no automated sync")

	s.push(files{entry: declare("suspend: true"), "parent/all.yaml": configMap("parent", "2"), "child/all.yaml": configMap("child", "2"), "web/all.yaml": configMap("web", "2")})
	s.edit("parent", `{"data": {"k": "by hand"}}`)
	s.sync()
	s.expect("parent", "by hand", "child", "1", "web", "2")
	testkit.Equal(t, "the status", s.statusOf("parent").Paused, "it is suspended")
	s.sync()
	s.expectNoWrites()

	s.push(files{entry: declare()})
	s.sync()
	s.expect("parent", "2", "child", absent)
	testkit.Equal(t, "the status", s.statusOf("parent").Paused, "")
}

func TestArgoCDsPolicySaysWhichDriftIsRepaired(t *testing.T) {
	s := newAppScene(t, files{"heals/all.yaml": configMap("heals", "1") + configMap("shared", "1"), "lets/all.yaml": configMap("lets", "1") + configMap("old", "1")})
	r := s.start()
	s.awaitCommit(r, s.push(files{entry: s.argo("lets", "syncPolicy: {automated: {}}") +
		s.argo("heals", "syncPolicy: {automated: {selfHeal: true}}", "ignoreDifferences: [{kind: ConfigMap, name: shared, jsonPointers: [/data/k]}]")}))
	for _, name := range []string{"lets", "shared", "heals"} {
		s.edit(name, `{"data": {"k": "drift"}}`)
	}
	s.await("heals", "1")
	r.stop()
	round, err := s.once(s.source(), s.options(nil))
	testkit.Check(t, err)
	lets := round.Result.Changes[slices.IndexFunc(round.Result.Changes, func(c apply.Change) bool { return c.Name == "lets" })]
	testkit.Equal(t, "outcome", fmt.Sprint(lets.Action, ": ", lets.Note), "ignored: nothing is new, and its application does not repair drift")
	s.expect("lets", "drift", "shared", "drift")
	s.push(files{"lets/all.yaml": configMap("lets", "2")})
	s.sync()
	s.expect("lets", "2", "old", "1")
}

func TestARollbackHoldsOneApplicationAndItsDependants(t *testing.T) {
	s := newAppScene(t, files{
		entry:         flux("db") + flux("web", dependsOn("db")) + flux("free"),
		"db/all.yaml": configMap("db", "1"), "web/all.yaml": configMap("web", "1"), "free/all.yaml": configMap("free", "1"),
	})
	r := s.start(func(o *gitops.Options) { o.RollbackOnFailure = true })
	s.awaitStates(r, "db", "synced", "web", "synced", "free", "synced")
	s.push(files{"db/all.yaml": configMap("db", "bad", failing), "web/all.yaml": configMap("web", "2"), "free/all.yaml": configMap("free", "2")})
	s.await("free", "2")
	s.awaitStates(r, "db", "held", "web", "waiting", "free", "synced")
	s.expect("db", "1", "web", "1")
	s.edit("db", `{"data": {"k": "drift"}}`)
	s.await("db", "1")
	testkit.Equal(t, "revisions", len(testkit.Must(apply.History(t.Context(), s.admin, "", "db"))), 3)

	s.awaitCommit(r, s.push(files{"db/all.yaml": configMap("db", "3")}))
	s.expect("db", "3", "web", "2")

	// A rollback by hand holds too, until it is resumed.
	testkit.Must(apply.Rollback(t.Context(), s.admin, "free", 0, apply.Options{}))
	s.awaitStates(r, "db", "synced", "web", "synced", "free", "held")
	s.expect("free", "1")
	testkit.Must(apply.Resume(t.Context(), s.admin, "", "free"))
	s.await("free", "2")
}

func TestSelectorsShareTheApplicationsAmongProcesses(t *testing.T) {
	labelled := func(declaration, shard string) string {
		return strings.Replace(declaration, "metadata: {", "metadata: {labels: {shard: "+shard+"}, ", 1)
	}
	shard := func(name string) func(*gitops.Options) {
		return func(o *gitops.Options) { o.Apps.Selector = testkit.Must(labels.Parse("shard=" + name)) }
	}
	db, web := labelled(flux("db"), "a"), labelled(flux("web", dependsOn("db")), "b")
	s := newAppScene(t, files{
		entry: configMap("entry", "1") + db + web + labelled(flux("free"), "b"), "db/all.yaml": configMap("db", "1") + flux("child"),
		"child/all.yaml": configMap("child", "1"), "web/all.yaml": configMap("web", "1"), "free/all.yaml": configMap("free", "1"),
	})
	b := s.start(shard("b"))
	s.awaitStates(b, "web", "waiting", "free", "synced")
	s.expect("entry", "1", "db", absent, "web", absent)
	a := s.start(shard("a"))
	s.awaitStates(a, "db", "synced", "child", "synced")
	s.await("web", "1")
	testkit.Equal(t, "Leases", len(testkit.Must(thole.For[coordinationv1.Lease](s.admin).List(t.Context())).Items), 2)

	// One application changes hands, and then each process removes only its own.
	commit := s.push(files{entry: configMap("entry", "2") + db + web + labelled(flux("free"), "a")})
	s.awaitCommit(a, commit)
	s.awaitCommit(b, commit)
	a.stop()
	s.awaitCommit(b, s.push(files{entry: configMap("entry", "3") + db}))
	s.expect("entry", "3", "web", absent, "free", "1")
	s.sync(shard("a"))
	s.expect("free", absent, "db", "1")
}

func TestNamesNarrowTheSync(t *testing.T) {
	only := func(names ...string) func(*gitops.Options) { return func(o *gitops.Options) { o.Apps.Names = names } }
	s := newAppScene(t, files{
		entry: configMap("entry", "1") + flux("db") + flux("web", dependsOn("db")), "db/all.yaml": configMap("db", "1"),
		"web/all.yaml": configMap("web", "1") + flux("child"), "child/all.yaml": configMap("child", "1"),
	})
	s.sync(only("web"))
	s.expect("web", "1", "child", "1", "db", absent, "entry", absent)
	s.fails(s.try(only("wbe")), `no application "wbe"`)
	s.sync()
	s.push(files{entry: configMap("entry", "2")})
	s.sync(only("web"))
	s.expect("web", absent, "child", absent, "db", "1", "entry", "1")
}

func TestANamedApplicationDoesWithoutADependencyThatIsNotInTheRepository(t *testing.T) {
	s := newAppScene(t, withChart("1", files{entry: helmRelease("web", dependsOn("elsewhere"))}))
	s.sync(func(o *gitops.Options) { o.Apps.Names = []string{"web"} })
	s.expect("web", "1")
}

func TestAnApplicationIsRemovedInTheMiddleOfItsRound(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1") + configMap("stuck", "1")})
	stall := s.proxy.Inject(faultproxy.Stall(), faultproxy.Verb("apply"), faultproxy.Path("/stuck"))
	r := s.start()
	s.await("one", "1")
	s.eventually("the round is stuck", func() bool { return stall.Hits() > 0 })
	s.awaitCommit(r, s.push(files{entry: configMap("rest", "1")}))
	s.expect("one", absent)
}

func TestAParentIsReadyAgainWithItsChild(t *testing.T) {
	s := newAppScene(t, files{entry: flux("parent", "wait: true") + flux("web", dependsOn("parent")),
		"parent/all.yaml": flux("child"), "child/all.yaml": "kind: [", "web/all.yaml": configMap("web", "1")})
	r := s.start()
	s.eventually("the parent's status tells", func() bool { return strings.Contains(s.statusOf("parent").Error, "waits for") })
	s.awaitCommit(r, s.push(files{"child/all.yaml": configMap("child", "1")}))
	s.expect("web", "1")
	testkit.Equal(t, "the parent's error", s.statusOf("parent").Error, "")
}

func TestHEADIsTheDefaultBranchWhicheverIsSynced(t *testing.T) {
	s := newAppScene(t, files{"web/all.yaml": configMap("web", "main")})
	s.push(files{entry: s.argo("web", "syncPolicy: {automated: {}}")})
	s.push(files{"web/all.yaml": configMap("web", "staging")})
	s.repository.Git("push", s.repository.Bare, "HEAD:refs/heads/staging")
	s.push(files{"web/all.yaml": configMap("web", "main")})
	source := s.source()
	source.Ref = "staging"
	testkit.Must(s.once(source, s.options(nil)))
	s.expect("web", "main")
}

func TestAWebhookStartsTheFetchOfApplications(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1")})
	r := s.start(func(o *gitops.Options) { o.Interval, o.WebhookSecret = time.Hour, webhookSecret })
	s.await("one", "1")
	s.push(files{"one/all.yaml": configMap("one", "2")})
	testkit.Equal(t, "the reply", r.post("token"), http.StatusAccepted)
	s.await("one", "2")
}

func TestTheLeasesNamespaceMayBeInTheEntryPath(t *testing.T) {
	s := newAppScene(t, files{entry: "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-sync}}\n" + flux("one"), "one/all.yaml": configMap("one", "1")})
	s.awaitStates(s.start(func(o *gitops.Options) { o.Namespace = s.expand("$NS-sync") }), "one", "synced")
}

func TestAFolderOfApplicationsIsFollowed(t *testing.T) {
	s, dir := newAppScene(t, files{"README.md": "unused"}), t.TempDir()
	write := func(name, text string) {
		name = filepath.Join(dir, name)
		testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name+".new", []byte(s.expand(text)), 0o600), os.Rename(name+".new", name)))
	}
	write(entry, flux("one")+flux("two"))
	write("one/all.yaml", configMap("one", "1"))
	write("shared/two.yaml", configMap("two", "1"))
	write("shared/kustomization.yaml", "resources: [two.yaml]")
	testkit.Check(t, os.Symlink("shared", filepath.Join(dir, "two")))
	r := s.run(gitops.Folder{Dir: dir, Path: "cluster"}, s.options(nil))
	s.awaitStates(r, "one", "synced", "two", "synced")
	s.takeRounds()
	write("shared/two.yaml", configMap("two", "2"))
	s.await("two", "2")
	s.awaitStates(r, "one", "synced", "two", "synced")
	testkit.Equal(t, "rounds", s.takeRounds(), "two")
}

func TestDriftIsRepairedWhileTheRepositoryIsAway(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1")})
	r := s.start()
	s.awaitStates(r, "one", "synced")
	testkit.Check(t, os.Rename(s.repository.Bare, s.repository.Bare+".away"))
	s.awaitError("no git repository")
	s.edit("one", `{"data": {"k": "drift"}}`)
	s.await("one", "1")
	s.fails(s.try(), "no git repository")
	testkit.Check(t, os.Rename(s.repository.Bare+".away", s.repository.Bare))
	s.eventually("the error is gone", func() bool { return s.status().Error == "" })
}

func TestAHookWithAGeneratedNameIsNotLeftToAnotherApplication(t *testing.T) {
	hook := "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: migrate-, " + strings.Replace(failing, "{", "{argocd.argoproj.io/hook: PreSync, ", 1) + "}}"
	s := newAppScene(t, files{"web/all.yaml": configMap("web", "1"), "web/hook.yaml": hook})
	s.push(files{entry: s.argo("web", "syncPolicy: {automated: {prune: true}}") + flux("unreadable")})
	for range 2 {
		s.fails(s.try(), "PreSync hook")
		s.expect("web", absent)
	}
}

func TestALaterWaveWaitsForTheApplicationsBeneathAnEarlierOne(t *testing.T) {
	const automated = "syncPolicy: {automated: {}}"
	s := newAppScene(t, files{"web/all.yaml": configMap("web", "1"), "database/all.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: database, " + failing + "}}"})
	s.push(files{
		entry:               s.argo("platform", automated) + strings.Replace(s.argo("web", automated), "metadata: {", "metadata: {annotations: {argocd.argoproj.io/sync-wave: '1'}, ", 1),
		"platform/all.yaml": s.argo("database", automated),
	})
	s.fails(s.try(), "it depends on Application $NS/platform: it waits for Application $NS/database")
	s.expect("web", absent)
	s.push(files{"database/all.yaml": configMap("database", "1")})
	s.sync()
	s.expect("web", "1")
}

func TestAnApplicationWaitsForTheObjectsOfItsParentsEarlierWaves(t *testing.T) {
	const automated = "syncPolicy: {automated: {}}"
	s := newAppScene(t, files{"first/all.yaml": configMap("first", "1"), "middle/all.yaml": configMap("middle", "1"), "last/all.yaml": configMap("last", "1")})
	parent := func(database, gateway string) files {
		return files{entry: s.argo("parent", automated), "parent/all.yaml": s.argo("first", automated) + inWave("1", s.argo("middle", automated)) + inWave("3", s.argo("last", automated)) +
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: database, " + database + "}}\n" +
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: gateway, annotations: {argocd.argoproj.io/sync-wave: '2', " + gateway + "}}}\n"}
	}
	s.push(parent(failing, ""))
	s.fails(s.try(), "Application $NS/middle: it is in a later wave than objects of Application $NS/parent that are not ready")
	s.expect("first", "1")
	s.expect("middle", absent)
	s.push(parent("", `thole.dev/ready-when: "false", thole.dev/failed-when: "true"`))
	s.fails(s.try(), "Application $NS/last: it is in a later wave")
	s.expect("middle", "1")
	s.expect("last", absent)
	s.push(parent("", ""))
	s.sync()
	s.expect("last", "1")
}

func TestAnObjectOfALaterWaveMayNeedAnApplicationOfAnEarlierOne(t *testing.T) {
	const automated = "syncPolicy: {automated: {}}"
	s := newAppScene(t, files{"operator/all.yaml": configMap("operator", "1")})
	s.push(files{entry: s.argo("operator", automated) +
		"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, annotations: {argocd.argoproj.io/sync-wave: '-1'}}}\n" +
		`---
{apiVersion: v1, kind: ConfigMap, metadata: {name: late, annotations: {argocd.argoproj.io/sync-wave: '1', thole.dev/ready-when: "false"}}}`})
	s.awaitStates(s.start(), "operator", "synced")
}

func inWave(wave, text string) string {
	return strings.Replace(text, "metadata: {", "metadata: {annotations: {argocd.argoproj.io/sync-wave: '"+wave+"'}, ", 1)
}

func waveMap(wave, name, value string) string {
	return inWave(wave, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {k: '"+value+"'}}\n")
}

func TestObjectsWaitForTheApplicationsOfEarlierWaves(t *testing.T) {
	const automated = "syncPolicy: {automated: {}}"
	s := newAppScene(t, files{"operator/all.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: operator, " + failing + "}}", "last/all.yaml": configMap("last", "1")})
	parent := func(value string) string {
		return waveMap("-1", "early", value) + s.argo("operator", automated) + waveMap("1", "late", value) + inWave("2", s.argo("last", automated)) +
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: after, annotations: {argocd.argoproj.io/hook: PostSync}}}\n"
	}
	s.push(files{entry: s.argo("parent", automated), "parent/all.yaml": parent("1")})
	s.fails(s.try(), "Application $NS/parent: it has objects in a later wave than Application $NS/operator: it has failed")
	s.expect("early", "1")
	s.expect("late", absent)
	s.expect("last", absent)

	s.push(files{"operator/all.yaml": configMap("operator", "1")})
	s.sync()
	testkit.Equal(t, "the order", s.order("apply", "operator", "late", "last", "after"), "operator late last after")
	s.sync()
	s.expectNoWrites()

	running := s.start()
	s.awaitCommit(running, s.push(files{"operator/all.yaml": configMap("operator", "2")}))
	s.proxy.Forget()
	s.awaitCommit(running, s.push(files{"operator/all.yaml": configMap("operator", "3"), "parent/all.yaml": parent("2")}))
	testkit.Equal(t, "the order of a change", s.order("apply", "early", "operator", "late"), "early operator late")
}

const issuers = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: issuers.$NS.example.com},
  spec: {group: $NS.example.com, scope: Namespaced, names: {kind: Issuer, plural: issuers},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`

func TestAnApplicationMayBringTheKindOfALaterWave(t *testing.T) {
	s := newAppScene(t, files{"operator/crd.yaml": issuers, "operator/map.yaml": configMap("operator", "1")})
	s.push(files{entry: waveMap("-1", "early", "1") + s.argo("operator", "syncPolicy: {automated: {}}") +
		inWave("1", "---\n{apiVersion: $NS.example.com/v1, kind: Issuer, metadata: {name: issuer}}\n")})
	s.sync()
	testkit.Equal(t, "the order", s.order("apply", "early", "operator", "issuer"), "early operator issuer")
	s.sync()
	s.expectNoWrites()
}

func TestApplicationsOfTwoKindsMayHaveOneName(t *testing.T) {
	s := newAppScene(t, withChart("1", files{entry: flux("web") + helmRelease("web"), "web/all.yaml": configMap("settings", "1")}))
	s.sync()
	release, settings := s.object("web").UID, s.object("settings").UID
	s.expectMember("web", release, "web.helmrelease")
	s.push(files{entry: helmRelease("web") + flux("web")})
	s.sync()
	s.expectMember("web", release, "web.helmrelease")
	s.expectMember("settings", settings, "web")
}

func TestAChildMayNeedANamespaceOfTheParentWhoseKindItBrings(t *testing.T) {
	s := newAppScene(t, files{
		entry: strings.ReplaceAll(flux("operator"), "$NS", "$NS-operator") + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: $NS-operator}}\n" +
			"---\n{apiVersion: $NS.example.com/v1, kind: Issuer, metadata: {name: issuer}}\n",
		"operator/crd.yaml": issuers, "operator/map.yaml": configMap("operator", "1"),
	})
	s.sync()
	testkit.Equal(t, "the order", s.order("apply", "operator", "issuer"), "operator issuer")
}

func TestHooksRunOnceWhileALaterWaveLacksItsKind(t *testing.T) {
	hook := func(name, annotations string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + ", annotations: {" + annotations + "}}}\n"
	}
	const automated = "syncPolicy: {automated: {}}"
	s := newAppScene(t, files{"operator/crd.yaml": issuers, "operator/map.yaml": configMap("operator", "1")})
	s.push(files{entry: s.argo("parent", automated), "parent/all.yaml": s.argo("operator", automated) + waveMap("-1", "early", "1") +
		hook("migrate", "helm.sh/hook: 'pre-install,pre-upgrade'") + hook("seed", "helm.sh/hook: post-install") +
		inWave("1", "---\n{apiVersion: $NS.example.com/v1, kind: Issuer, metadata: {name: issuer}}\n")})
	s.sync()
	testkit.Equal(t, "the order", s.order("apply", "migrate", "early", "operator", "issuer", "seed"), "migrate early operator issuer seed")
	testkit.Equal(t, "replaced", s.order("delete", "migrate"), "")
	s.sync()
	s.expectNoWrites()
}
