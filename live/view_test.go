package live_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestSnapshotsAreImmutableAndObjectsAreCopies(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "b", "k=v")
	f.create(f.other, "a", "k=v")
	view := live.NewView(f.c)
	q, managed := live.Track(view, maps(f.c)), live.Track(view, maps(f.c), live.KeepManagedFields())
	_, err := q.Get(view.Snapshot(), f.ns, "a")
	testkit.Equal(f, "before Run", errors.Is(err, live.ErrLoading), true)
	f.run(view)
	before := view.Snapshot()
	testkit.Must(q.Get(before, f.ns, "a")).Labels["k"] = "scribbled"
	check(maps(f.c).Delete(f.Context(), "a"))
	testkit.Equal(f, "the old snapshot", names(q.All(before)), "a b")
	testkit.Equal(f, "label", testkit.Must(q.Get(before, f.ns, "a")).Labels["k"], "v")
	testkit.Equal(f, "the new snapshot", names(q.In(view.Snapshot(), f.ns)), "b")
	testkit.Equal(f, "backwards", changes(q, view.Snapshot(), before), "added a")
	testkit.Equal(f, "from nothing", changes(q, nil, before), "added a, added b")
	testkit.Equal(f, "managed fields", len(testkit.Must(q.Get(before, f.ns, "a")).ManagedFields), 0)
	testkit.Equal(f, "managed fields on request", len(testkit.Must(managed.Get(before, f.ns, "a")).ManagedFields), 1)
	_, err = q.Get(before, "default", "a")
	testkit.Equal(f, "another namespace", errors.Is(err, live.ErrOutOfScope), true)
	testkit.Equal(f, "a second Run", view.Run(f.Context()) != nil, true)
}

func TestListKeepsTheOrderAcrossCores(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	const count = 300
	for i := range count {
		f.create(f.other, fmt.Sprintf("m%03d", i))
	}
	view := live.NewView(f.c)
	q := live.Track(view, maps(f.c))
	f.run(view)
	all := testkit.Must(q.List(view.Snapshot()))
	testkit.Equal(f, "count", len(all), count)
	for i, object := range all {
		testkit.Equal(f, "name", object.Name, fmt.Sprintf("m%03d", i))
	}
}

func TestFiltersAndIndexesFollowChanges(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a", "team=x", "on=yes")
	f.create(f.other, "b", "team=xy", "on=yes")
	f.create(f.other, "c", "team=x")
	view := live.NewView(f.c)
	calls := 0
	on := live.Track(view, maps(f.c)).Filter(func(m *corev1.ConfigMap) bool { calls++; return m.Labels["on"] == "yes" })
	byTeam := on.Index(func(m *corev1.ConfigMap) []string { return []string{m.Labels["team"], "any", "any"} })
	f.run(view)
	before := view.Snapshot()
	testkit.Equal(f, "team x", names(byTeam.Lookup(before, "x")), "a")
	calls = 0
	f.patch(f.c, "c", `{"metadata":{"labels":{"on":"yes"}}}`)
	testkit.Equal(f, "filtered", names(on.All(view.Snapshot())), "a b c")
	testkit.Equal(f, "calls for one change, before and after", calls, 2)
	f.patch(f.c, "a", `{"metadata":{"labels":{"on":"no"}}}`)
	f.patch(f.c, "b", `{"metadata":{"labels":{"team":"x"}}}`)
	now := view.Snapshot()
	testkit.Equal(f, "changes", changes(on, before, now), "removed a, updated b, added c")
	testkit.Equal(f, "team x", names(byTeam.Lookup(now, "x")), "b c")
	testkit.Equal(f, "team xy", names(byTeam.Lookup(now, "xy")), "")
	testkit.Equal(f, "the old snapshot", names(byTeam.Lookup(before, "any")), "a b")
}

func TestQueriesComeAndGoAndEqualOnesShareAStream(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a", "x=1", "y=2")
	view := live.NewView(f.c)
	first := live.Track(view, maps(f.c), thole.Labels("x=1,y=2"))
	f.run(view)
	before := view.Snapshot()
	second := live.Track(view, thole.ForKind[corev1.ConfigMap](f.c, "cm"), thole.Labels("y=2"), thole.Labels("x=1"))
	nothing := live.Track(view, maps(f.c), thole.LabelSelector(labels.Nothing()))
	check(view.Wait(f.deadline()))
	testkit.Equal(f, "streams", f.proxy.Count(streamingLists), 1)
	testkit.Equal(f, "a new query's changes", changes(second, before, view.Snapshot()), "added a")
	testkit.Equal(f, "nothing", testkit.Must(nothing.Len(view.Snapshot())), 0)

	first.Drop()
	first.Drop()
	f.create(f.other, "b", "x=1", "y=2")
	testkit.Eventually(f, "the other query goes on", func() bool { return names(second.All(view.Snapshot())) == "a b" })
	testkit.Equal(f, "dropped", first.Status(view.Snapshot()).State, live.Untracked)
	testkit.Equal(f, "a dropped query's changes", changes(first, before, view.Snapshot()), "")
	second.Drop()
	testkit.Eventually(f, "the stream has ended", func() bool { return f.proxy.Open(faultproxy.Watches) == 0 })
}

func TestMistakesFailTheirQueryAlone(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c)
	good := live.Track(view, maps(f.c))
	bad := map[string]*live.Query[corev1.ConfigMap]{
		"another client": live.Track(view, maps(f.other)),
		"DryRun":         live.Track(view, maps(f.c), thole.DryRun()),
		"no.such":        live.Track(view, maps(f.c), thole.Fields("no.such=x")),
		"cannot hold":    live.Track(view, thole.ForKind[corev1.ConfigMap](f.c, "pods")),
	}
	f.run(view)
	testkit.Equal(f, "the good query", good.Status(view.Snapshot()).State, live.Current)
	for want, q := range bad {
		if got := names(q.All(view.Snapshot())); q.Status(view.Snapshot()).State != live.Failed || !strings.Contains(got, want) {
			t.Errorf("got %s, want a failure about %q", got, want)
		}
	}
}

func TestAnUndecodableObjectIsReportedAndTheRestGoOn(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c)
	q := live.Track(view, f.sizedWidgets(map[string]string{"bad": `"big"`, "good": "3"}))
	f.run(view)
	var bad *live.DecodeError
	_, err := q.Get(view.Snapshot(), f.ns, "bad")
	testkit.Equal(f, "Get", errors.As(err, &bad) && !apierrors.IsNotFound(err), true)
	rest, err := q.Filter(func(w *sized) bool { return w.Spec.Size > 0 }).List(view.Snapshot())
	testkit.Equal(f, "List", errors.As(err, &bad) && len(rest) == 1 && rest[0].Spec.Size == 3, true)
}

func TestForbiddenIsAStateThatHeals(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	second := f.namespace("second")
	c, grant := f.limited(f.ns, second)
	view := live.NewView(c)
	own, all := live.Track(view, maps(c)), live.Track(view, maps(c).AllNamespaces())
	f.run(view)
	_, err := own.List(view.Snapshot())
	testkit.Equal(f, "forbidden", apierrors.IsForbidden(err), true)
	testkit.Equal(f, "all forbidden", all.Status(view.Snapshot()).State, live.Forbidden)

	grant(f.ns)
	testkit.Eventually(f, "both have healed", func() bool {
		return names(own.All(view.Snapshot())) == "a" && names(all.All(view.Snapshot())) == "a"
	})
	before := view.Snapshot()
	testkit.Equal(f, "skipped", fmt.Sprint(all.Status(before).Skipped), fmt.Sprint([]string{second}))
	_, err = all.Get(before, second, "a")
	testkit.Equal(f, "the skipped namespace", apierrors.IsForbidden(err), true)

	for code, state := range map[int]live.State{http.StatusForbidden: live.Forbidden, http.StatusNotFound: live.NotInstalled} {
		refusal := f.proxy.Inject(faultproxy.Refuse(code, 0), faultproxy.Resource("configmaps"))
		f.proxy.CutOpen(faultproxy.Watches)
		testkit.Eventually(f, "the query is refused", func() bool { return own.Status(view.Snapshot()).State == state })
		testkit.Equal(f, "changes on being refused", changes(own, before, view.Snapshot()), "")
		refusal.Remove()
	}
}

func TestNotInstalledIsAStateThatHeals(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	ctx, view := f.Context(), live.NewView(f.c)
	group := f.ns + ".example.com"
	gadgets := thole.ForKind[unstructured.Unstructured](f.c, "gadgets."+group)
	q, others := live.Track(view, gadgets), live.Track(view, maps(f.c))
	f.run(view)
	testkit.Equal(f, "the other query", others.Status(view.Snapshot()).State, live.Current)
	crds := thole.ForKind[unstructured.Unstructured](f.other, "customresourcedefinitions")
	for _, version := range []string{"v1", "v2"} {
		_, err := q.Get(view.Snapshot(), f.ns, "g")
		testkit.Equal(f, "not installed", errors.Is(err, thole.ErrUnknownKind) && !apierrors.IsNotFound(err), true)
		crd := &unstructured.Unstructured{}
		check(yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.%s},
  spec: {group: %[1]s, scope: Namespaced, names: {kind: Gadget, plural: gadgets},
  versions: [{name: %s, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, group, version), &crd.Object))
		testkit.Must(crds.Create(ctx, crd))
		testkit.Eventually(f, "the kind has arrived", func() bool {
			status := q.Status(view.Snapshot())
			return status.State == live.Current && status.Kind.Version == version
		})
		check(crds.Delete(ctx, crd.GetName()))
		testkit.Eventually(f, "the kind has gone", func() bool {
			_, err := crds.Get(ctx, crd.GetName())
			return apierrors.IsNotFound(err) && q.Status(view.Snapshot()).State == live.NotInstalled
		})
	}
}

func TestUpdatesCoalesce(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	eager, patient := live.NewView(f.c, live.Interval(0)), live.NewView(f.c, live.Interval(time.Hour))
	q := live.Track(eager, maps(f.c))
	live.Track(patient, maps(f.c))
	f.run(eager)
	f.run(patient)
	next, stop := iter.Pull2(eager.Updates(f.deadline()))
	defer stop()
	_, first, _ := next()
	f.create(f.c, "a")
	f.create(f.c, "b")
	f.patch(f.c, "a", `{"data":{"k":"v"}}`)
	check(maps(f.c).Delete(f.Context(), "b"))
	prev, second, _ := next()
	testkit.Equal(f, "continues", prev, first)
	testkit.Equal(f, "a slow reader's step", changes(q, prev, second), "added a")

	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	updates := 0
	for range patient.Updates(ctx) {
		updates++
		f.create(f.c, fmt.Sprint("m", updates))
		time.AfterFunc(300*time.Millisecond, cancel)
	}
	testkit.Equal(f, "updates within the interval", updates, 1)
}

func TestAnOutageIsVisibleAndPasses(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	view := live.NewView(f.c)
	q := live.Track(view, maps(f.c))
	f.run(view)
	f.stall(1)
	// A server that shuts down ends its watches properly, and then does not answer.
	outage := f.proxy.Inject(faultproxy.Stall(), faultproxy.First(1))
	f.proxy.Inject(faultproxy.Cut())
	f.proxy.EndOpen(faultproxy.Watches)
	testkit.Eventually(f, "the query is stale", func() bool { return outage.Hits() > 0 && q.Status(view.Snapshot()).State == live.Stale })
	testkit.Equal(f, "objects meanwhile", names(q.All(view.Snapshot())), "a")
	f.proxy.Heal()
	testkit.Eventually(f, "the query is current", func() bool { return q.Status(view.Snapshot()).State == live.Current })
}

func TestASilentWatchIsReplaced(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c, live.Silence(time.Second))
	q := live.Track(view, maps(f.c))
	f.run(view)
	f.stall(1)
	f.create(f.other, "a")
	testkit.Eventually(f, "the object has arrived", func() bool { return names(q.All(view.Snapshot())) == "a" })
}

func TestRefreshShowsWhatOthersWrote(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c)
	q := live.Track(view, maps(f.c))
	f.run(view)
	f.stall(1)
	f.create(f.other, "a")
	check(view.Refresh(f.deadline()))
	testkit.Equal(f, "objects", names(q.All(view.Snapshot())), "a")
}

func TestWaitSaysWhyAQueryHasNotLoaded(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Resource("configmaps"))
	view := live.NewView(f.c)
	f.run(view)
	q := live.Track(view, maps(f.c))
	testkit.Eventually(f, "there is a fault", func() bool { return q.Status(view.Snapshot()).Err != nil })
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	err := view.Wait(ctx)
	testkit.Equal(f, "error", errors.Is(err, context.Canceled) && apierrors.IsInternalError(err), true)
}

func TestOnAServerWithoutStreamingListsThatRestarts(t *testing.T) {
	t.Parallel()
	opts := []sandboxtest.Option{sandboxtest.Private(), sandboxtest.APIServerFlags("--feature-gates=WatchList=false")}
	f := setUp(t, opts...)
	stressPods(f, operations(t)/2).verify(t)
	testkit.Equal(f, "streaming lists were refused", f.proxy.Count(streamingLists, func(r faultproxy.Request) bool { return r.Status == http.StatusUnprocessableEntity }) > 0, true)

	f.create(f.other, "gone")
	f.create(f.other, "same")
	c := testkit.Must(thole.Connect(thole.Config{REST: f.config, Namespace: f.ns}))
	view := live.NewView(c, live.Interval(0))
	q := live.Track(view, thole.ForKind[metav1.PartialObjectMetadata](c, "configmaps"))
	f.run(view)
	before := view.Snapshot()
	check(sandboxtest.Cluster(t, opts...).RestartAPIServer(f.Context()))
	check(maps(f.other).Delete(f.Context(), "gone"))
	f.create(c, "new")
	testkit.Must(q.Get(view.Snapshot(), f.ns, "new"))
	for _, next := range view.Updates(f.deadline()) {
		testkit.Must(q.Get(next, f.ns, "same"))
		if changes(q, before, next) == "removed gone, added new" && q.Status(next).State == live.Current {
			return
		}
	}
	t.Errorf("never caught up: %s, %+v", changes(q, before, view.Snapshot()), q.Status(view.Snapshot()))
}

func TestAViewAndAWatchGiveTheSameObjectsAsADirectRead(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	pods, view := thole.For[corev1.Pod](f.other), live.NewView(f.c)
	whole := live.Track(view, thole.For[corev1.Pod](f.c), live.KeepManagedFields())
	metadata := live.Track(view, thole.For[corev1.Pod](f.c).Metadata(), live.KeepManagedFields())
	for i := range 6 {
		pod := newPod(fmt.Sprint("p", i))
		pod.GenerateName, pod.Spec.NodeName = fmt.Sprint("family", i/2, "-"), "absent"
		for n := range i * 3 {
			text := strings.Repeat(fmt.Sprint("v", n), i)
			metav1.SetMetaDataLabel(&pod.ObjectMeta, text, text)
			pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: text, Value: strings.Repeat(text, n*n)})
		}
		testkit.Must(pods.Create(f.Context(), pod))
	}
	f.run(view)
	for event, err := range live.Watch(f.deadline(), pods) {
		if check(err); event.Type == live.Synced {
			break
		}
		want, wantMetadata := testkit.Must(pods.Get(f.Context(), event.Name)), testkit.Must(pods.Metadata().Get(f.Context(), event.Name))
		testkit.Equal(f, "watched "+event.Name, reflect.DeepEqual(event.Object, want), true)
		testkit.Equal(f, "whole "+event.Name, reflect.DeepEqual(testkit.Must(whole.Get(view.Snapshot(), f.ns, event.Name)), want), true)
		testkit.Equal(f, "metadata of "+event.Name, reflect.DeepEqual(testkit.Must(metadata.Get(view.Snapshot(), f.ns, event.Name)), wantMetadata), true)
	}
	testkit.Equal(f, "pods", testkit.Must(whole.Len(view.Snapshot())), 6)
}
