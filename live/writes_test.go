package live_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
)

// In this file the watch is stalled, so all that a snapshot shows comes from replies.

func TestOrdinaryWritesShowAtOnceAndCostNoRequest(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	ctx, view := f.Context(), live.NewView(f.c)
	typed := live.Track(view, maps(f.c))
	selected := live.Track(view, maps(f.c).Metadata(), thole.Labels("on=yes"))
	untyped := live.Track(view, thole.ForKind[unstructured.Unstructured](f.c, "configmaps"))
	f.run(view)
	f.stall(3)
	last := view.Snapshot()
	step := func(want, wantSelected string) {
		t.Helper()
		now := view.Snapshot()
		testkit.Equal(f, "typed", changes(typed, last, now), want)
		testkit.Equal(f, "unstructured", changes(untyped, last, now), want)
		testkit.Equal(f, "selected", changes(selected, last, now), wantSelected)
		last = now
	}

	testkit.Must(maps(f.c).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta("dry")}, thole.DryRun()))
	step("", "")
	f.create(f.c, "a", "on=yes")
	step("added a", "added a")
	f.patch(f.c, "a", `{"metadata":{"labels":null},"data":{"k":"v"}}`)
	step("updated a", "removed a")
	value, _, _ := unstructured.NestedString(testkit.Must(untyped.Get(last, f.ns, "a")).Object, "data", "k")
	testkit.Equal(f, "data", value, "v")
	f.patch(f.c, "a", `{"metadata":{"labels":{"on":"yes"}}}`)
	step("updated a", "added a")
	check(maps(f.c).Delete(ctx, "a", thole.DryRun()))
	step("", "")
	check(maps(f.c).Delete(ctx, "a"))
	f.create(f.c, "a", "on=yes")
	step("removed a, added a", "removed a, added a")
	f.patch(f.c, "a", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	check(maps(f.c).Delete(ctx, "a"))
	step("updated a", "updated a")
	testkit.Equal(f, "terminating", testkit.Must(typed.Get(last, f.ns, "a")).DeletionTimestamp != nil, true)
	f.patch(f.c, "a", `{"metadata":{"finalizers":null}}`)
	step("removed a", "removed a")
	testkit.Equal(f, "lists", f.proxy.Count(faultproxy.Verb("list")), f.listsBeforeStall)
}

func TestDeletingAnObjectThatTheStreamHasNotSeen(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	view := live.NewView(f.c, live.Interval(0))
	q := live.Track(view, maps(f.c))
	f.run(view)
	resume := f.stall(1)
	check(maps(f.other).Delete(f.Context(), "a"))
	f.create(f.other, "a")
	check(maps(f.c).Delete(f.Context(), "a"))
	testkit.Equal(f, "after the delete", names(q.All(view.Snapshot())), "")
	f.create(f.other, "end")
	resume()
	for _, next := range view.Updates(f.deadline()) {
		if got := names(q.All(next)); got != "" {
			testkit.Equal(f, "once the stream has caught up", got, "end")
			return
		}
	}
	t.Error("the stream never caught up")
}

func TestDirectReadsShowAtOnce(t *testing.T) {
	t.Parallel()
	reads := map[string]func(*fixture){
		"gets": func(f *fixture) {
			for _, name := range []string{"a", "b", "c", "d", "e"} {
				_, _ = maps(f.c).Get(f.Context(), name)
			}
		},
		"a list":                 func(f *fixture) { testkit.Must(maps(f.c).List(f.Context())) },
		"pages":                  func(f *fixture) { names(maps(f.c).All(f.Context(), thole.PageSize(1))) },
		"a list of metadata":     func(f *fixture) { testkit.Must(maps(f.c).Metadata().List(f.Context())) },
		"a list with a selector": func(f *fixture) { testkit.Must(maps(f.c).List(f.Context(), thole.Labels("on=yes"))) },
		"a list of everything":   func(f *fixture) { testkit.Must(maps(f.c).AllNamespaces().List(f.Context())) },
	}
	for name, read := range reads {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t)
			for _, name := range []string{"a", "b", "c", "e"} {
				f.create(f.other, name, "on=yes")
			}
			view := live.NewView(f.c)
			q := live.Track(view, maps(f.c))
			f.run(view)
			f.stall(1)
			before := view.Snapshot()
			f.patch(f.other, "a", `{"data":{"k":"v"}}`)
			check(maps(f.other).Delete(f.Context(), "b"))
			f.create(f.other, "d", "on=yes")
			check(maps(f.other).Delete(f.Context(), "e"))
			read(f)
			testkit.Equal(f, "changes", changes(q, before, view.Snapshot()), "updated a, removed b, added d, removed e")
			testkit.Equal(f, "data", testkit.Must(q.Get(view.Snapshot(), f.ns, "a")).Data["k"], "v")
		})
	}
}

func TestTheServerIsAskedWhatAReplyCannotSettle(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	ctx, view := f.Context(), live.NewView(f.c)
	pods, deployments := thole.For[corev1.Pod](f.c), thole.For[appsv1.Deployment](f.c)
	running := live.Track(view, pods, thole.Fields("status.phase=Running"))
	allDeployments := live.Track(view, deployments)
	beta := live.Track(view, thole.ForKind[unstructured.Unstructured](f.c, "widgets.v1beta1.live.example.com"))
	allMaps := live.Track(view, maps(f.c))
	namespaces := live.Track(view, thole.For[corev1.Namespace](f.c))
	f.run(view)
	f.stall(5)

	testkit.Must(pods.Create(ctx, newPod("p")))
	testkit.Equal(f, "field selector, out", names(running.All(view.Snapshot())), "")
	testkit.Must(pods.Status().Patch(ctx, "p", types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`)))
	testkit.Equal(f, "field selector, in", names(running.All(view.Snapshot())), "p")
	check(pods.Evict(ctx, "p"))
	testkit.Equal(f, "eviction", names(running.All(view.Snapshot())), "")

	template := meta("", "app=d")
	testkit.Must(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: meta("d"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: template, Spec: newPod("").Spec},
	}}))
	testkit.Must(deployments.SetScale(ctx, "d", 7))
	testkit.Equal(f, "scale", *testkit.Must(allDeployments.Get(view.Snapshot(), f.ns, "d")).Spec.Replicas, int32(7))

	testkit.Must(widgets(f.c).Create(ctx, newWidget("w")))
	testkit.Equal(f, "another version", testkit.Must(beta.Get(view.Snapshot(), f.ns, "w")).GetAPIVersion(), "live.example.com/v1beta1")

	f.create(f.c, "a", "on=yes")
	f.create(f.c, "b")
	check(maps(f.c).DeleteAll(ctx, thole.Labels("on=yes")))
	testkit.Equal(f, "delete-collection", names(allMaps.All(view.Snapshot())), "b")

	f.proxy.Inject(faultproxy.LoseReply(), faultproxy.Verb("create"), faultproxy.First(1))
	_, err := maps(f.c).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "lost-"}})
	testkit.Equal(f, "the reply was lost", err != nil, true)
	testkit.Equal(f, "unknown outcome", testkit.Must(allMaps.Len(view.Snapshot())), 2)

	doomed := f.namespace("doomed")
	check(thole.For[corev1.Namespace](f.c).Delete(ctx, doomed))
	testkit.Equal(f, "a namespace", testkit.Must(namespaces.Get(view.Snapshot(), "", doomed)).Status.Phase, corev1.NamespaceTerminating)
}

func TestAPodWithinItsGracePeriodIsTerminating(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	ctx, view, pods := f.Context(), live.NewView(f.c), thole.For[corev1.Pod](f.c)
	q := live.Track(view, pods)
	f.run(view)
	f.stall(1)
	pod := newPod("p")
	pod.Spec.NodeName = "somewhere"
	testkit.Must(pods.Create(ctx, pod))
	check(pods.Delete(ctx, "p"))
	testkit.Equal(f, "terminating", testkit.Must(q.Get(view.Snapshot(), f.ns, "p")).DeletionTimestamp != nil, true)
	check(pods.Delete(ctx, "p", thole.Grace(0)))
	_, err := q.Get(view.Snapshot(), f.ns, "p")
	testkit.Equal(f, "absent", apierrors.IsNotFound(err), true)
	testkit.Equal(f, "lists", f.proxy.Count(faultproxy.Verb("list")), f.listsBeforeStall)
}

func TestAWriteThatCannotBeSettledMakesTheQueryStale(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a", "on=yes")
	view := live.NewView(f.c)
	q := live.Track(view, maps(f.c))
	f.run(view)
	f.stall(1)
	f.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Verb("list", "watch"))
	if err := maps(f.c).DeleteAll(f.Context(), thole.Labels("on=yes")); err != nil {
		t.Fatalf("the write's own result was replaced: %v", err)
	}
	status := q.Status(view.Snapshot())
	testkit.Equal(f, "state", status.State, live.Stale)
	testkit.Equal(f, "has a reason", status.Err != nil, true)
	f.proxy.Heal()
	testkit.Eventually(f, "it is current", func() bool { return q.Status(view.Snapshot()).State == live.Current })
	testkit.Equal(f, "objects", names(q.All(view.Snapshot())), "")
}

func TestALateReplyDoesNotUndoItsSuccessor(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c)
	q := live.Track(view, maps(f.c))
	f.run(view)
	f.create(f.c, "a")
	var successor types.UID
	f.proxy.Inject(faultproxy.After(func(faultproxy.Request) {
		check(maps(f.other).Delete(f.Context(), "a", thole.IgnoreAbsent()))
		successor = f.create(f.other, "a").UID
		testkit.Eventually(f, "the event has overtaken the reply", func() bool {
			now, err := q.Get(view.Snapshot(), f.ns, "a")
			return err == nil && now.UID == successor
		})
	}), faultproxy.Writes)
	f.patch(f.c, "a", `{"data":{"k":"v"}}`)
	testkit.Equal(f, "after a patch", testkit.Must(q.Get(view.Snapshot(), f.ns, "a")).Data["k"], "")
	check(maps(f.c).Delete(f.Context(), "a"))
	testkit.Equal(f, "after a delete", testkit.Must(q.Get(view.Snapshot(), f.ns, "a")).UID, testkit.Must(maps(f.other).Get(f.Context(), "a")).UID)
}

func TestVersionsWithoutAnOrderAreSettledByARelist(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// Extension servers may use any text as a version. This makes the real server's look like that.
	config := f.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			if r.URL.Query().Has("watch") {
				r = r.Clone(r.Context())
				r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "resourceVersion=v", "resourceVersion=", 1)
				return next.RoundTrip(r)
			}
			response, err := next.RoundTrip(r)
			if err == nil {
				body := testkit.Must(io.ReadAll(response.Body))
				check(response.Body.Close())
				response.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"resourceVersion":"`, `"resourceVersion":"v`)))
			}
			return response, err
		})
	})
	f.proxy.Inject(faultproxy.Refuse(http.StatusUnprocessableEntity, 0), streamingLists)
	f.proxy.Inject(faultproxy.DelayEvents(time.Hour), faultproxy.Watches, faultproxy.Not(streamingLists))
	c := testkit.Must(thole.Connect(thole.Config{REST: config, Namespace: f.ns}))
	view := live.NewView(c)
	q := live.Track(view, widgets(c))
	f.run(view)
	created := testkit.Must(widgets(c).Create(f.Context(), newWidget("w")))
	testkit.Equal(f, "version", testkit.Must(q.Get(view.Snapshot(), f.ns, "w")).GetResourceVersion(), created.GetResourceVersion())
	testkit.Equal(f, "it has no order", created.GetResourceVersion()[0], byte('v'))
	check(widgets(c).Delete(f.Context(), "w"))
	testkit.Equal(f, "after a delete", names(q.All(view.Snapshot())), "")
}

func TestPiledUpOverlaysCauseARelist(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	view := live.NewView(f.c)
	live.Track(view, maps(f.c), thole.Labels("on=yes"))
	f.run(view)
	f.stall(1)
	for i, loaded := 0, f.proxy.Count(wholeLists); f.proxy.Count(wholeLists) == loaded; i++ {
		if i > 300 {
			t.Fatal("no relist")
		}
		var batch sync.WaitGroup
		for j := range 10 {
			batch.Go(func() { f.create(f.c, fmt.Sprint("m", i, "-", j)) })
		}
		batch.Wait()
	}
}
