package apply_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// askedNothing checks that the last run sent no object, not even as a dry run.
func (s *scene) askedNothing() {
	s.Helper()
	for _, r := range s.proxy.Requests(faultproxy.Not(faultproxy.Reads)) {
		s.Errorf("sent: %s %s?%s", r.Verb, r.Path, r.Query.Encode())
	}
}

// fleetDocs has four namespaces of three applications, of which some have a new image.
func fleetDocs(changed int) []string {
	var documents []string
	for i := range 12 {
		name, image := fmt.Sprintf("app-%d, namespace: $NS-%d", i, i/3), "image: registry.invalid/web:1,"
		if i%3 == 0 {
			documents = append(documents, namespaceDoc(fmt.Sprintf("$NS-%d", i/3)))
		}
		if i < changed {
			image = "image: registry.invalid/web:2,"
		}
		documents = append(documents, configMapDoc(name, ""), secretDoc(name, "stringData: {k: v}"),
			serviceDoc(name, "clusterIP: None, selector: {app: web}, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]"),
			workloadDoc("Deployment", name, "replicas: 0, strategy: {},", image+" args: [a], ports: [{containerPort: 80}], resources: {requests: {cpu: 0.1}},"))
	}
	return documents
}

func TestRequestsAreProportionalToChange(t *testing.T) {
	s := newScene(t)
	objects := len(fleetDocs(0))
	s.run(asSet(), fleetDocs(0)...)
	// The history takes a Secret beside the record, and one in each namespace that has Secrets.
	if writes, reads := s.proxy.Count(faultproxy.Verb("apply")), s.proxy.Count(faultproxy.Reads); writes != objects+5 || reads > 10 {
		t.Errorf("the first run made %d writes and %d reads for %d objects", writes, reads, objects)
	}

	for _, options := range []apply.Options{asSet(), {Set: "app"}, {}, asSet(func(o *apply.Options) { o.DryRun = apply.DryRunServer })} {
		s.reconnect(thole.Config{})
		if n := s.run(options, fleetDocs(0)...).Count(apply.Unchanged); n != objects {
			t.Errorf("%d of %d objects are unchanged", n, objects)
		}
		s.askedNothing()
		// Without a set, lists that other tests' objects have filled are repeated per namespace.
		if n := s.proxy.Count(); options.Prune && n > 8 || n > 32 {
			t.Errorf("%+v: %d requests with nothing to do", options, n)
		}
	}

	s.reconnect(thole.Config{})
	if n := s.planAndRun(asSet(), fleetDocs(3)...).Count(apply.Updated); n != 3 {
		t.Errorf("%d objects were updated, want 3", n)
	}
	if n := s.proxy.Count(faultproxy.Not(faultproxy.Reads), faultproxy.Not(faultproxy.Path("/thole-")), faultproxy.Not(faultproxy.Resource("selfsubjectreviews"))); n != 3 {
		t.Errorf("%d writes for 3 changed objects", n)
	}

	s.run(asSet(func(o *apply.Options) { o.Verify = true }), fleetDocs(3)...)
	if s.wroteNothing(); s.proxy.Count(faultproxy.DryRuns) != objects {
		t.Errorf("verifying asked about %d of %d objects", s.proxy.Count(faultproxy.DryRuns), objects)
	}
	s.run(asSet(func(o *apply.Options) {
		o.VerifyIf = func(id apply.ID, _ metav1.Object) bool { return id.Name == "app-1" && id.Kind == "Service" }
	}), fleetDocs(3)...)
	if n := s.proxy.Count(faultproxy.DryRuns); n != 1 {
		t.Errorf("verifying one object asked about %d", n)
	}
}

func TestSmallInputListsNoMoreThanItsShare(t *testing.T) {
	s := newScene(t)
	var crowd, few []string
	for i := range 130 {
		crowd = append(crowd, configMapDoc(fmt.Sprint("crowd-", i), ""))
	}
	for i := range 6 {
		few = append(few, configMapDoc(fmt.Sprint("z-", i), ""))
	}
	s.run(apply.Options{}, append(crowd, few[0])...)
	s.did(s.run(apply.Options{}, few[0]), "configmap/z-0 unchanged")
	if lists, all := s.proxy.Count(faultproxy.Verb("list")), s.proxy.Count(); lists != 0 || all != 1 {
		t.Errorf("one object took %d requests, %d of them lists", all, lists)
	}
	// They sort after the one page that is read, so their absence from it proves nothing.
	if result := s.run(apply.Options{}, few...); result.Count(apply.Unchanged) != 1 || s.proxy.Count(faultproxy.Verb("list")) != 1 {
		t.Errorf("got %q with %d lists", actionsOf(result), s.proxy.Count(faultproxy.Verb("list")))
	}
}

func TestDriftIsFoundFromMetadata(t *testing.T) {
	s := newScene(t)
	documents := []string{
		widgetDefinitionDoc(`properties: {only: {type: object, additionalProperties: {type: object, additionalProperties: {type: string}}},
		  sets: {type: object, additionalProperties: {type: array, x-kubernetes-list-type: set, items: {type: string}}}}`),
		configMapDoc("a", "x: a, z: b"), secretDoc("a", "stringData: {k: v}"), widgetDoc("one", "only: {m: {last: x}}"), widgetDoc("two", "sets: {s: [x]}"),
		serviceDoc("a", "ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]"),
		deploymentDoc("replicas: 0,", "args: [], env: [{name: A, value: a}],"),
	}
	s.run(asSet(), documents...)
	const container = "/spec/template/spec/containers/0"
	for i, drift := range []func(){
		func() { s.patch("x", "configmap/a", `{"data":{"x":"edited"}}`) },
		func() { s.patch("x", "configmap/a", `{"data":{"z":null}}`) },
		func() { s.remove("configmap/a") },
		func() { s.applyAs("x", secretDoc("a", "stringData: {k: other}")) },
		func() { s.patch("x", theWidget, `{"spec":{"only":{"m":{"last":null}}}}`) },
		func() { s.patch("x", "widgets.$NS.example/two", `{"spec":{"sets":{"s":[]}}}`) },
		func() { s.patch("x", "service/a", `[{"op":"remove","path":"/spec/ports/0"}]`) },
		func() { s.scale("x", "deployment/web", 1) },
		func() { s.patch("x", "deployment/web", `[{"op":"add","path":"`+container+`/args","value":["x"]}]`) },
		func() { s.patch("x", "deployment/web", `[{"op":"remove","path":"`+container+`/env/0"}]`) },
		func() { s.patch("x", "deployment/web", `{"spec":{"template":{"spec":{"nodeSelector":{"more":"x"}}}}}`) },
	} {
		drift()
		result := s.planAndRun(asSet(forcing), documents...)
		if result.Count(apply.Unchanged) != len(documents)-1 {
			t.Errorf("drift %d: got %q, want one change", i, actionsOf(result))
		}
		if plan := s.plan(asSet(func(o *apply.Options) { o.Verify = true }), documents...); plan.Modified() {
			t.Errorf("drift %d remains: %q", i, actionsOf(&plan.Result))
		}
	}
}

func TestAtomicValuesOfCustomResourcesNeedNoDryRun(t *testing.T) {
	s := newScene(t)
	definition := widgetDefinitionDoc(`properties: {list: {type: array, items: {type: string}},
	  selector: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}}`)
	widget := widgetDoc("one", "list: [a], selector: {a: b}")
	s.run(apply.Options{}, definition, widget)
	s.run(apply.Options{}, definition, widget)
	s.askedNothing()
	s.eventually("the published schema settles it", func() bool {
		s.reconnect(thole.Config{})
		s.did(s.run(apply.Options{}, widget), "widget/one unchanged")
		s.wroteNothing()
		return s.proxy.Count(faultproxy.DryRuns) == 0
	})
}

func TestUnchangedComparesContent(t *testing.T) {
	s := newScene(t)
	s.run(asSet(), deploymentDoc("", ""))
	s.did(s.planAndRun(asSet(), deploymentDoc("replicas: 1, revisionHistoryLimit: 10,", "")), "deployment/web unchanged")
	s.run(asSet(), deploymentDoc("replicas: 1, revisionHistoryLimit: 10,", ""))
	s.askedNothing()
}

func TestTwoManagersShareAnObject(t *testing.T) {
	s := newScene(t)
	for round := range 2 {
		for _, manager := range []string{"one", "two"} {
			if s.run(apply.Options{FieldManager: manager}, configMapDoc("a", manager+": x")); round > 0 {
				s.askedNothing()
			}
		}
	}
	s.has("configmap/a", "data", "map[one:x two:x]")
}

func TestConcurrencyIsBoundedAndShrinksOn429(t *testing.T) {
	s := newScene(t)
	batch := func(prefix string) (documents []string) {
		for i := range 40 {
			documents = append(documents, configMapDoc(fmt.Sprint(prefix, i), ""))
		}
		return documents
	}
	s.proxy.Inject(faultproxy.Delay(30*time.Millisecond), faultproxy.Verb("apply"))
	s.run(apply.Options{Concurrency: 3}, batch("a")...)
	if n := s.proxy.MaxInFlight(); n < 2 || n > 3 {
		t.Errorf("%d requests were in flight, want up to 3", n)
	}

	// While every first try is refused, the bound can only fall.
	s.proxy.Heal()
	var open atomic.Int32
	seen := make(chan int32, 200)
	firstTry := func() faultproxy.Match {
		var tried sync.Map
		return func(r faultproxy.Request) bool {
			_, again := tried.LoadOrStore(r.Name, true)
			return !again
		}
	}
	s.proxy.Inject(faultproxy.Before(func(faultproxy.Request) {
		seen <- open.Add(1)
		time.Sleep(100 * time.Millisecond)
		open.Add(-1)
	}), faultproxy.Verb("apply"), firstTry())
	s.proxy.Inject(faultproxy.Refuse(http.StatusTooManyRequests, 0), faultproxy.Verb("apply"), firstTry())
	if n := s.run(apply.Options{Concurrency: 16}, batch("b")...).Count(apply.Created); n != 40 {
		t.Errorf("%d objects were created", n)
	}
	close(seen)
	var widths []int32
	for n := range seen {
		widths = append(widths, n)
	}
	if late := slices.Max(widths[len(widths)-8:]); late > 4 {
		t.Errorf("after repeated refusals %d requests were in flight: %v", late, widths)
	}
}
