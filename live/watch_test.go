package live_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/live"
)

// watching reads a watch step by step.
type watching[T any] struct {
	f      *fixture
	next   func() (live.Event[T], error, bool)
	last   live.Event[T]
	faults []error
}

func (f *fixture) deadline() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	f.Cleanup(cancel)
	return ctx
}

func pull[T any](f *fixture, events iter.Seq2[live.Event[T], error]) *watching[T] {
	next, stop := iter.Pull2(events)
	f.Cleanup(stop)
	return &watching[T]{f: f, next: next}
}

// expect reads as many events as it is given, collecting the faults between them.
func (w *watching[T]) expect(want ...string) {
	w.f.Helper()
	var got []string
	for len(got) < len(want) {
		event, err, ok := w.next()
		switch {
		case live.IsPassing(err):
			w.faults = append(w.faults, err)
		case !ok || err != nil:
			w.f.Fatalf("the watch ended with %v after %q, want %q", err, got, want)
		case event.Type == live.Synced:
			got = append(got, "synced")
		default:
			w.last, got = event, append(got, fmt.Sprint(event.Type, " ", event.Name))
		}
	}
	if !slices.Equal(got, want) {
		w.f.Fatalf("got %q, want %q", got, want)
	}
}

func (w *watching[T]) final() error {
	w.f.Helper()
	_, err, _ := w.next()
	if _, _, more := w.next(); err == nil || live.IsPassing(err) || more {
		w.f.Fatalf("got %v and more=%v, want a final error", err, more)
	}
	return err
}

func streamingLists(r faultproxy.Request) bool { return r.Query.Has("sendInitialEvents") }

// wholeLists matches requests for all of a query, by either means.
func wholeLists(r faultproxy.Request) bool {
	return streamingLists(r) || faultproxy.Verb("list")(r) && !r.Query.Has("fieldSelector")
}

// serverStreamsLists asks the server itself: 1.33 has streaming lists switched off.
func (f *fixture) serverStreamsLists() bool {
	url := f.config.Host + "/api/v1/namespaces/" + f.ns +
		"/configmaps?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	request := testkit.Must(http.NewRequestWithContext(f.deadline(), http.MethodGet, url, http.NoBody))
	response, err := testkit.Must(rest.HTTPClientFor(f.config)).Do(request)
	check(err)
	check(response.Body.Close())
	return response.StatusCode != http.StatusUnprocessableEntity
}

func TestWatchFollowsASelector(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a", "on=yes")
	f.create(f.other, "b", "on=no")
	w := pull(f, live.Watch(f.deadline(), maps(f.c), thole.Labels("on=yes")))
	w.expect("added a", "synced")
	f.patch(f.other, "b", `{"metadata":{"labels":{"on":"yes"}},"data":{"k":"v"}}`)
	f.patch(f.other, "a", `{"data":{"k":"v"}}`)
	f.patch(f.other, "a", `{"metadata":{"labels":null}}`)
	check(maps(f.other).Delete(f.Context(), "b"))
	w.expect("added b", "updated a", "removed a", "removed b")
	testkit.Equal(f, "last state", w.last.Object.Data["k"], "v")
	testkit.Equal(f, "kind", w.last.Object.Kind, "ConfigMap")
	testkit.Equal(f, "has managed fields", len(w.last.Object.ManagedFields) > 0, true)
	lists := 1
	if f.serverStreamsLists() {
		lists = 0
	}
	testkit.Equal(f, "lists in pages", f.proxy.Count(faultproxy.Verb("list")), lists)
}

func TestWatchResumesWithoutListingAgain(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	w := pull(f, live.Watch(f.deadline(), maps(f.c).Metadata()))
	w.expect("synced")
	for i, interrupt := range []func(...faultproxy.Match) int{f.proxy.CutOpen, f.proxy.EndOpen} {
		f.stall(1)
		f.create(f.other, fmt.Sprint("m", i))
		interrupt(faultproxy.Watches)
		w.expect(fmt.Sprint("added m", i))
	}
	testkit.Equal(f, "faults", len(w.faults), 1)
	testkit.Equal(f, "streaming lists", f.proxy.Count(streamingLists), 1)
}

func TestWatchYieldsTheTrueDifferenceAfterExpiry(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// Pages have an order, which streaming lists do not promise.
	f.proxy.Inject(faultproxy.Refuse(http.StatusUnprocessableEntity, 0), streamingLists)
	for _, name := range []string{"changed", "gone", "reborn", "same"} {
		f.create(f.other, name)
	}
	w := pull(f, live.Watch(f.deadline(), maps(f.c), thole.PageSize(2)))
	w.expect("added changed", "added gone", "added reborn", "added same", "synced")
	f.stall(1)
	f.patch(f.other, "changed", `{"data":{"k":"v"}}`)
	check(maps(f.other).Delete(f.Context(), "gone"))
	check(maps(f.other).Delete(f.Context(), "reborn"))
	f.create(f.other, "reborn")
	f.create(f.other, "new")
	f.proxy.Inject(faultproxy.Expire(), func(r faultproxy.Request) bool { return r.Query.Has("continue") }, faultproxy.First(1))
	f.proxy.ExpireOpen(faultproxy.Watches)
	w.expect("updated changed", "added new", "removed reborn", "added reborn", "removed gone")
	testkit.Equal(f, "the removed object", w.last.Object.Name, "gone")
	testkit.Equal(f, "faults", len(w.faults), 0)
	testkit.Equal(f, "streaming lists tried", f.proxy.Count(streamingLists), 1)
}

func TestWatchDoesNotWaitForEverForTheEndOfAStreamingList(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	f.proxy.Inject(faultproxy.StallAfter(10), streamingLists)
	pull(f, live.Watch(f.deadline(), maps(f.c))).expect("added a", "synced")
}

func TestWatchObject(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	known := f.create(f.other, "a")
	f.create(f.other, "b")
	f.patch(f.other, "a", `{"data":{"k":"1"}}`)
	check(maps(f.other).Delete(f.Context(), "a"))
	pull(f, live.WatchObject(f.deadline(), maps(f.c), "a", known)).expect("synced", "updated a", "removed a")

	f.proxy.Inject(faultproxy.Expire(), faultproxy.Watches, faultproxy.First(1))
	expired := pull(f, live.WatchObject(f.deadline(), maps(f.c), "a", known))
	expired.expect("synced", "removed a")
	testkit.Equal(f, "the removed object", expired.last.Object.UID, known.UID)

	absent := pull(f, live.WatchObject(f.deadline(), maps(f.c), "a", nil))
	absent.expect("synced")
	f.create(f.other, "a")
	absent.expect("added a")

	for _, bad := range []iter.Seq2[live.Event[corev1.ConfigMap], error]{
		live.WatchObject(f.deadline(), maps(f.c), "", nil),
		live.WatchObject(f.deadline(), maps(f.c), "b", known),
		live.WatchObject(f.deadline(), maps(f.c).In("default"), "a", known),
		live.WatchObject(f.deadline(), maps(f.c).AllNamespaces(), "a", nil),
	} {
		t.Log(pull(f, bad).final())
	}
}

func TestWatchRelistsWhenTheServerIsBehindIt(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// This is what a client knows after etcd has been restored from a backup.
	fromTheFuture := f.create(f.other, "a")
	fromTheFuture.ResourceVersion += "000000"
	w := pull(f, live.WatchObject(f.deadline(), maps(f.c), "a", fromTheFuture))
	w.expect("synced")
	testkit.Eventually(f, "the watch is open", func() bool {
		return f.proxy.Count(faultproxy.Watches, func(r faultproxy.Request) bool { return r.Status != 0 }) > 0
	})
	f.proxy.CutOpen(faultproxy.Watches)
	w.expect("updated a")
}

func TestWatchEndsOnFinalErrors(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	nobody, _ := f.limited()
	fenced := testkit.Must(thole.Connect(thole.Config{REST: f.config, AllowNamespaces: []string{f.ns}}))
	testkit.Equal(f, "forbidden", apierrors.IsForbidden(pull(f, live.Watch(f.deadline(), maps(nobody))).final()), true)
	testkit.Equal(f, "not allowed", errors.Is(pull(f, live.Watch(f.deadline(), maps(fenced).In("default"))).final(), thole.ErrNotAllowed), true)
	testkit.Equal(f, "bad field", apierrors.IsBadRequest(pull(f, live.Watch(f.deadline(), maps(f.c), thole.Fields("no.such=x"))).final()), true)
	missing := thole.ForKind[metav1.PartialObjectMetadata](f.c, "nonesuch")
	testkit.Equal(f, "unknown kind", errors.Is(pull(f, live.Watch(f.deadline(), missing)).final(), thole.ErrUnknownKind), true)
	t.Log(pull(f, live.Watch(f.deadline(), maps(f.c), thole.Labels("a=("))).final())
}

func TestWatchOutlivesABriefRefusalButNotALastingOne(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	w := pull(f, live.Watch(f.deadline(), maps(f.c)))
	w.expect("synced")
	f.create(f.other, "a")
	w.expect("added a")
	f.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Watches, faultproxy.First(1))
	f.proxy.EndOpen(faultproxy.Watches)
	f.create(f.other, "b")
	w.expect("added b")
	f.create(f.other, "c")
	w.expect("added c")
	f.proxy.Inject(faultproxy.Refuse(http.StatusUnauthorized, 0))
	f.proxy.EndOpen(faultproxy.Watches)
	for {
		if _, err, _ := w.next(); !live.IsPassing(err) {
			testkit.Equal(f, "unauthorized", errors.Is(err, thole.ErrUnauthorized), true)
			return
		}
	}
}

func TestWatchOfNothingSendsNoRequest(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	pull(f, live.Watch(f.deadline(), maps(f.c), thole.LabelSelector(labels.Nothing()))).expect("synced")
	testkit.Equal(f, "requests", f.proxy.Count(faultproxy.Resource("configmaps")), 0)
}

func TestWatchNarrowsToTheOwnNamespace(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "a")
	c, grant := f.limited()
	grant(f.ns)
	testkit.Equal(f, "forbidden", apierrors.IsForbidden(pull(f, live.Watch(f.deadline(), maps(c).AllNamespaces())).final()), true)
	w := pull(f, live.Watch(f.deadline(), maps(c).AllNamespaces(), live.OrOwnNamespace()))
	w.expect("added a", "synced")
	testkit.Equal(f, "told", len(w.faults) == 1 && errors.Is(w.faults[0], live.ErrNarrowed), true)
}

func TestWatchSkipsAForbiddenAllowedNamespace(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	second, closed := f.namespace("second"), f.namespace("closed")
	c, grant := f.limited(f.ns, second, closed)
	grant(f.ns)
	grant(second)
	f.create(f.other, "a")
	w := pull(f, live.Watch(f.deadline(), maps(c).AllNamespaces()))
	w.expect("added a", "synced")
	testkit.Must(maps(f.other).In(second).Create(f.Context(), &corev1.ConfigMap{ObjectMeta: meta("b")}))
	w.expect("added b")
	var fault *live.Fault
	if len(w.faults) != 1 || !errors.As(w.faults[0], &fault) || fault.Namespace != closed || !apierrors.IsForbidden(fault) {
		t.Errorf("faults: %v", w.faults)
	}
}

// sized is a widget whose size must be a number.
type sized struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Size int `json:"size"`
	} `json:"spec"`
}

func (f *fixture) sizedWidgets(sizes map[string]string) thole.Resource[sized] {
	for name, size := range sizes {
		testkit.Must(widgets(f.other).Create(f.Context(), newWidget(name)))
		testkit.Must(widgets(f.other).Patch(f.Context(), name, types.MergePatchType, []byte(`{"spec":{"size":`+size+`}}`)))
	}
	return thole.ForKind[sized](f.c, "widgets.v1.live.example.com")
}

func TestWatchGoesOnAfterAnUndecodableObject(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	w := pull(f, live.Watch(f.deadline(), f.sizedWidgets(map[string]string{"bad": `"big"`, "good": "3"})))
	w.expect("added good", "synced")
	var bad *live.DecodeError
	if len(w.faults) != 1 || !errors.As(w.faults[0], &bad) || bad.Name != "bad" {
		t.Errorf("faults: %v", w.faults)
	}
}
