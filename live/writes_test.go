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
		f.equal("typed", changes(typed, last, now), want)
		f.equal("unstructured", changes(untyped, last, now), want)
		f.equal("selected", changes(selected, last, now), wantSelected)
		last = now
	}

	must(maps(f.c).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta("dry")}, thole.DryRun()))
	step("", "")
	f.create(f.c, "a", "on=yes")
	step("added a", "added a")
	f.patch(f.c, "a", `{"metadata":{"labels":null},"data":{"k":"v"}}`)
	step("updated a", "removed a")
	value, _, _ := unstructured.NestedString(must(untyped.Get(last, f.ns, "a")).Object, "data", "k")
	f.equal("data", value, "v")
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
	f.equal("terminating", must(typed.Get(last, f.ns, "a")).DeletionTimestamp != nil, true)
	f.patch(f.c, "a", `{"metadata":{"finalizers":null}}`)
	step("removed a", "removed a")
	f.equal("lists", f.proxy.Count(faultproxy.Verb("list")), f.listsBeforeStall)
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
	f.equal("after the delete", names(q.All(view.Snapshot())), "")
	f.create(f.other, "end")
	resume()
	for _, next := range view.Updates(f.deadline()) {
		if got := names(q.All(next)); got != "" {
			f.equal("once the stream has caught up", got, "end")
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
		"a list":                 func(f *fixture) { must(maps(f.c).List(f.Context())) },
		"pages":                  func(f *fixture) { names(maps(f.c).All(f.Context(), thole.PageSize(1))) },
		"a list of metadata":     func(f *fixture) { must(maps(f.c).Metadata().List(f.Context())) },
		"a list with a selector": func(f *fixture) { must(maps(f.c).List(f.Context(), thole.Labels("on=yes"))) },
		"a list of everything":   func(f *fixture) { must(maps(f.c).AllNamespaces().List(f.Context())) },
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
			f.equal("changes", changes(q, before, view.Snapshot()), "updated a, removed b, added d, removed e")
			f.equal("data", must(q.Get(view.Snapshot(), f.ns, "a")).Data["k"], "v")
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

	must(pods.Create(ctx, newPod("p")))
	f.equal("field selector, out", names(running.All(view.Snapshot())), "")
	must(pods.Status().Patch(ctx, "p", types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`)))
	f.equal("field selector, in", names(running.All(view.Snapshot())), "p")
	check(pods.Evict(ctx, "p"))
	f.equal("eviction", names(running.All(view.Snapshot())), "")

	template := meta("", "app=d")
	must(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: meta("d"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: template, Spec: newPod("").Spec},
	}}))
	must(deployments.SetScale(ctx, "d", 7))
	f.equal("scale", *must(allDeployments.Get(view.Snapshot(), f.ns, "d")).Spec.Replicas, int32(7))

	must(widgets(f.c).Create(ctx, newWidget("w")))
	f.equal("another version", must(beta.Get(view.Snapshot(), f.ns, "w")).GetAPIVersion(), "live.example.com/v1beta1")

	f.create(f.c, "a", "on=yes")
	f.create(f.c, "b")
	check(maps(f.c).DeleteAll(ctx, thole.Labels("on=yes")))
	f.equal("delete-collection", names(allMaps.All(view.Snapshot())), "b")

	f.proxy.Inject(faultproxy.LoseReply(), faultproxy.Verb("create"), faultproxy.First(1))
	_, err := maps(f.c).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "lost-"}})
	f.equal("the reply was lost", err != nil, true)
	f.equal("unknown outcome", must(allMaps.Len(view.Snapshot())), 2)

	doomed := f.namespace("doomed")
	check(thole.For[corev1.Namespace](f.c).Delete(ctx, doomed))
	f.equal("a namespace", must(namespaces.Get(view.Snapshot(), "", doomed)).Status.Phase, corev1.NamespaceTerminating)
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
	must(pods.Create(ctx, pod))
	check(pods.Delete(ctx, "p"))
	f.equal("terminating", must(q.Get(view.Snapshot(), f.ns, "p")).DeletionTimestamp != nil, true)
	check(pods.Delete(ctx, "p", thole.Grace(0)))
	_, err := q.Get(view.Snapshot(), f.ns, "p")
	f.equal("absent", apierrors.IsNotFound(err), true)
	f.equal("lists", f.proxy.Count(faultproxy.Verb("list")), f.listsBeforeStall)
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
	f.equal("state", status.State, live.Stale)
	f.equal("has a reason", status.Err != nil, true)
	f.proxy.Heal()
	f.eventually("it is current", func() bool { return q.Status(view.Snapshot()).State == live.Current })
	f.equal("objects", names(q.All(view.Snapshot())), "")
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
		f.eventually("the event has overtaken the reply", func() bool {
			now, err := q.Get(view.Snapshot(), f.ns, "a")
			return err == nil && now.UID == successor
		})
	}), faultproxy.Writes)
	f.patch(f.c, "a", `{"data":{"k":"v"}}`)
	f.equal("after a patch", must(q.Get(view.Snapshot(), f.ns, "a")).Data["k"], "")
	check(maps(f.c).Delete(f.Context(), "a"))
	f.equal("after a delete", must(q.Get(view.Snapshot(), f.ns, "a")).UID, must(maps(f.other).Get(f.Context(), "a")).UID)
}

func TestVersionsWithoutAnOrderAreSettledByARelist(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// Extension servers may use any text as a version. This makes the real server's look like that.
	config := f.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.URL.Query().Has("watch") {
				r = r.Clone(r.Context())
				r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "resourceVersion=v", "resourceVersion=", 1)
				return next.RoundTrip(r)
			}
			response, err := next.RoundTrip(r)
			if err == nil {
				body := must(io.ReadAll(response.Body))
				check(response.Body.Close())
				response.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"resourceVersion":"`, `"resourceVersion":"v`)))
			}
			return response, err
		})
	})
	f.proxy.Inject(faultproxy.Refuse(http.StatusUnprocessableEntity, 0), streamingLists)
	f.proxy.Inject(faultproxy.DelayEvents(time.Hour), faultproxy.Watches, faultproxy.Not(streamingLists))
	c := must(thole.Connect(thole.Config{REST: config, Namespace: f.ns}))
	view := live.NewView(c)
	q := live.Track(view, widgets(c))
	f.run(view)
	created := must(widgets(c).Create(f.Context(), newWidget("w")))
	f.equal("version", must(q.Get(view.Snapshot(), f.ns, "w")).GetResourceVersion(), created.GetResourceVersion())
	f.equal("it has no order", created.GetResourceVersion()[0], byte('v'))
	check(widgets(c).Delete(f.Context(), "w"))
	f.equal("after a delete", names(q.All(view.Snapshot())), "")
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
