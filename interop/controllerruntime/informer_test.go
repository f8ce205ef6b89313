package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestAHandlerGetsEveryVersionOnceAndOnlyWhenTheCacheShowsIt(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "old")
	mgr := f.manager(cache.Options{})
	c := mgr.GetClient()
	f.check(mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.ConfigMap{}, "name", func(o client.Object) []string { return []string{o.GetName()} }))
	handled := make(chan struct{}, 1)
	r := &recorder{during: func(s seen) {
		// Nothing is written until this has returned, so the cache must show just this version.
		var list corev1.ConfigMapList
		err := c.List(t.Context(), &list, client.MatchingFields{"name": s.object().GetName()})
		if err != nil || (s.new == nil) != (len(list.Items) == 0) || s.new != nil && list.Items[0].ResourceVersion != s.new.GetResourceVersion() {
			t.Errorf("during %s of version %s, the cache gave %v, %v", s.what, s.object().GetResourceVersion(), list.Items, err)
		}
		handled <- struct{}{}
	}}
	testkit.Must(testkit.Must(mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})).AddEventHandler(r))
	f.start(mgr)
	<-handled
	r.expect(t, "first old")
	for n := range 40 {
		writer := []client.Client{c, f.other}[n%2]
		m := f.create(writer, "m")
		<-handled
		f.check(writer.Patch(t.Context(), m, mergePatch(`{"data":{"n":"%d"}}`, n)))
		<-handled
		f.check(writer.Delete(t.Context(), m))
		<-handled
		events := r.expect(t, "add m, update m, delete m")
		data := func(o client.Object) string { return o.(*corev1.ConfigMap).Data["n"] }
		testkit.Equal(t, "old, new and last", fmt.Sprint(data(events[1].old), "/", data(events[1].new), "/", data(events[2].old)), fmt.Sprint("/", n, "/", n))
	}
}

func TestWhatTheWatchMissedComesAsTombstonesAndUpdates(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	gone, replaced, changed := f.create(f.other, "a-gone"), f.create(f.other, "b-replaced"), f.create(f.other, "c-changed")
	f.create(f.other, "d-same")
	mgr := f.manager(cache.Options{})
	r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	r.expect(t, "first a-gone, first b-replaced, first c-changed, first d-same")

	f.stall(1)
	brief := f.create(mgr.GetClient(), "e-brief") // Readers see it, though no watch ever will.
	for _, m := range []*corev1.ConfigMap{gone, replaced, brief} {
		f.check(f.other.Delete(t.Context(), m))
	}
	f.create(f.other, "b-replaced")
	f.check(f.other.Patch(t.Context(), changed, mergePatch(`{"data":{"a":"b"}}`)))
	f.proxy.ExpireOpen(faultproxy.Watches)
	r.expect(t, "add e-brief, tombstone a-gone, tombstone b-replaced, add b-replaced, update c-changed, tombstone e-brief")
	testkit.Equal(t, "the cache", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "b-replaced c-changed d-same")
}

func TestEachHandlerSyncsAtItsOwnPaceAndCanBeRemoved(t *testing.T) {
	t.Parallel()
	for _, namespaces := range []int{1, 2} {
		t.Run(strconv.Itoa(namespaces), func(t *testing.T) {
			t.Parallel()
			f := setUp(t)
			f.create(f.other, "a")
			options := cache.Options{DefaultNamespaces: map[string]cache.Config{f.ns: {}}}
			if namespaces > 1 {
				options.DefaultNamespaces["empty"] = cache.Config{}
			}
			mgr := f.manager(options)
			informer := testkit.Must(mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{}))
			release := make(chan struct{})
			slow, quick, never := &recorder{during: func(seen) { <-release }}, &recorder{}, &recorder{}
			ofSlow := testkit.Must(informer.AddEventHandler(slow))
			f.check(informer.RemoveEventHandler(testkit.Must(informer.AddEventHandler(never))))
			informerSynced, slowSynced := informer.HasSyncedChecker(), ofSlow.HasSyncedChecker()
			testkit.Equal(t, "synced before the start", informer.HasSynced() || toolscache.IsDone(informerSynced), false)
			stop := f.start(mgr)
			<-informerSynced.Done()

			ofQuick := testkit.Must(informer.AddEventHandler(quick))
			<-ofQuick.HasSyncedChecker().Done()
			testkit.Equal(t, "events of a synced handler", len(quick.all()), 1)
			f.create(f.other, "b")
			quick.expect(t, "first a, add b")
			testkit.Equal(t, "the slow one has synced", ofSlow.HasSynced() || toolscache.IsDone(slowSynced), false)
			close(release)
			<-slowSynced.Done()
			slow.expect(t, "first a, add b")

			f.check(errors.Join(informer.RemoveEventHandler(ofQuick), informer.RemoveEventHandler(ofQuick)))
			f.create(f.other, "c")
			slow.expect(t, "add c")
			stop()
			testkit.Equal(t, "events after removal", len(quick.all())+len(never.all()), 0)
			testkit.Equal(t, "stopped", informer.IsStopped(), true)
			_, err := informer.AddEventHandler(quick)
			testkit.Equal(t, "a handler is refused", err != nil && strings.Contains(err.Error(), "stopped already"), true)
		})
	}
}

func TestResyncsFollowTheCachesPeriodOrTheHandlers(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "m")
	f.check(f.other.Create(t.Context(), &Widget{ObjectMeta: f.meta("w")}))
	mgr := f.manager(cache.Options{ByObject: map[client.Object]cache.ByObject{&Widget{}: {SyncPeriod: new(time.Second)}}})
	f.start(mgr)
	withPeriod := func(object client.Object, period time.Duration) *recorder {
		r := &recorder{}
		testkit.Must(testkit.Must(mgr.GetCache().GetInformer(t.Context(), object)).AddEventHandlerWithResyncPeriod(r, period))
		return r
	}
	never, rarely := withPeriod(&Widget{}, 0), f.record(mgr.GetCache(), &corev1.ConfigMap{})
	ofKind, own := f.record(mgr.GetCache(), &Widget{}), withPeriod(&corev1.ConfigMap{}, time.Second)
	ofKind.expect(t, "first w, resync w, resync w")
	own.expect(t, "first m, resync m, resync m")
	testkit.Equal(t, "events of the others", len(never.all())+len(rarely.all()), 2)
}

func TestReadsWaitForTheFirstListAndNothingElseDoes(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.manager(cache.Options{})
	c := mgr.GetCache()
	_, early := errors.AsType[*cache.ErrCacheNotStarted](c.Get(t.Context(), f.key("w"), &Widget{}))
	testkit.Equal(t, "a read before the start is refused", early, true)
	f.start(mgr)
	testkit.Equal(t, "a second start", fmt.Sprint(c.Start(t.Context())), "informer already started")

	release := make(chan struct{})
	f.proxy.Inject(faultproxy.Before(func(faultproxy.Request) { <-release }), faultproxy.Resource("configmaps"), faultproxy.Verb("list", "watch"))
	f.check(c.IndexField(t.Context(), &corev1.ConfigMap{}, "any", func(client.Object) []string { return nil }))
	informer := testkit.Must(c.GetInformer(t.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false)))
	f.create(mgr.GetClient(), "m")
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, blocked := c.GetInformerForKind(brief, configMapKind)
	for _, err := range []error{blocked, c.Get(brief, f.key("m"), &corev1.ConfigMap{}), c.List(brief, &corev1.ConfigMapList{})} {
		testkit.Equal(t, "the error", fmt.Sprint(apierrors.IsTimeout(err), " ", err), "true Timeout: failed waiting for *v1.ConfigMap Informer to sync")
	}
	testkit.Equal(t, "synced", informer.HasSynced() || c.WaitForCacheSync(brief), false)
	close(release)
	testkit.Equal(t, "the list", f.names(c, &corev1.ConfigMapList{}), "m")
}

func TestARemovedInformerStopsAndTheNextIsNew(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.manager(cache.Options{ReaderFailOnMissingInformer: true})
	f.start(mgr)
	c, missing := mgr.GetCache(), "/v1, Kind=ConfigMap is not cached"
	testkit.Equal(t, "before there is an informer", f.names(c, &corev1.ConfigMapList{}), missing)
	informer := testkit.Must(c.GetInformer(t.Context(), &corev1.ConfigMap{}))
	registration := testkit.Must(informer.AddEventHandler(&recorder{}))
	f.check(toolscache.ShutDownEventHandler(informer.(toolscache.SharedInformer), registration))
	f.check(c.RemoveInformer(t.Context(), &corev1.ConfigMap{}))
	testkit.Eventually(t, "it has stopped", func() bool { return informer.IsStopped() && f.proxy.Open(faultproxy.Watches) == 0 })
	f.create(mgr.GetClient(), "m")
	testkit.Equal(t, "after its removal", f.names(c, &corev1.ConfigMapList{}), missing)
	f.record(c, &corev1.ConfigMap{}).expect(t, "first m")
}

func TestAListerCanBeMadeFromAnInformer(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.manager(cache.Options{})
	informer := testkit.Must(mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})).(toolscache.SharedIndexInformer)
	byLabel := toolscache.Indexers{"label": func(o any) (keys []string, _ error) {
		for key := range o.(*corev1.ConfigMap).Labels {
			keys = append(keys, key)
		}
		return keys, nil
	}}
	f.check(errors.Join(informer.AddIndexers(byLabel), informer.SetTransform(cache.TransformStripManagedFields())))
	testkit.Equal(t, "a second index of the name", fmt.Sprint(informer.AddIndexers(byLabel)), "indexer conflict: map[label:{}]")
	f.start(mgr)
	testkit.Equal(t, "a late transform", fmt.Sprint(informer.SetTransform(nil)), "informer has already started")
	f.stall(1)
	both := f.create(mgr.GetClient(), "both", "x=1", "y=1")
	f.create(mgr.GetClient(), "one", "x=1")

	store := informer.GetIndexer()
	lister := corelisters.NewConfigMapLister(store).ConfigMaps(f.ns)
	got := testkit.Must(lister.Get("both"))
	testkit.Equal(t, "the version and managers", fmt.Sprint(got.ResourceVersion, got.ManagedFields), both.ResourceVersion+"[]")
	_, exists, _ := store.Get(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "both"}})
	testkit.Equal(t, "found in no namespace", exists, false)
	testkit.Equal(t, "listed", len(testkit.Must(lister.List(labels.Everything())))+len(store.List()), 4)
	testkit.Equal(t, "keys", fmt.Sprint(store.ListKeys()), fmt.Sprintf("[%s/both %[1]s/one]", f.ns))
	testkit.Equal(t, "keys under y", fmt.Sprint(testkit.Must(store.IndexKeys("label", "y"))), fmt.Sprintf("[%s/both]", f.ns))
	testkit.Equal(t, "objects under x or y", len(testkit.Must(store.Index("label", both))), 2)
	testkit.Equal(t, "values", fmt.Sprint(store.ListIndexFuncValues("label"), store.ListIndexFuncValues("namespace")), "[x y] ["+f.ns+"]")
	testkit.Equal(t, "a write to the store", fmt.Sprint(store.Delete(both)), "the cache's store cannot be written to")
}

func TestAnIndexWhoseAnswersChangeNeverGivesAnOldObject(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.manager(cache.Options{})
	var answer atomic.Int64
	f.check(mgr.GetCache().IndexField(t.Context(), &corev1.ConfigMap{}, "mood", func(client.Object) []string { return []string{fmt.Sprint(answer.Load())} }))
	f.start(mgr)
	c, first := mgr.GetClient(), client.MatchingFields{"mood": "0"}
	m := f.create(c, "m")
	testkit.Equal(t, "at first", f.names(c, &corev1.ConfigMapList{}, first), "m")
	answer.Store(1)
	f.check(c.Delete(t.Context(), m))
	testkit.Equal(t, "after the delete", f.names(c, &corev1.ConfigMapList{}, first), "")
}
