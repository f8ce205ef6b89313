package controllerruntime_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

// ownKind installs a CRD for this test alone.
func (f *fixture) ownKind() (crd *unstructured.Unstructured, gvk schema.GroupVersionKind) {
	gvk = schema.GroupVersionKind{Group: f.ns + ".example.com", Version: "v1", Kind: "Gadget"}
	crd = testkit.FromYAML[unstructured.Unstructured](fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, gvk.Group))
	f.check(f.other.Create(f.Context(), crd))
	testkit.Eventually(f, "the kind is served", func() bool { return f.other.List(f.Context(), untyped.list(gvk)) == nil })
	return crd, gvk
}

func TestReadsFollowACRDThatChangesAndGoes(t *testing.T) {
	t.Parallel()
	f, ctx := setUp(t), t.Context()
	crd, gvk := f.ownKind()
	gadget := func() client.Object { return untyped.object(gvk, f.key("g")) }
	f.check(f.other.Create(ctx, gadget()))
	mgr := f.manager(cache.Options{})
	r, c := f.record(mgr.GetCache(), gadget()), mgr.GetClient()
	f.start(mgr)
	r.expect(t, "first g")

	// A new default changes what the server sends for an object, but not its version.
	f.check(f.other.Patch(ctx, crd, client.RawPatch("application/json-patch+json",
		[]byte(`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties","value":{"size":{"type":"string","default":"small"}}}]`))))
	size := func(c client.Client) any {
		got := gadget()
		f.check(c.Get(ctx, f.key("g"), got))
		return got.(*unstructured.Unstructured).Object["size"]
	}
	testkit.Eventually(t, "the server gives the default", func() bool { return size(f.other) == "small" })
	f.proxy.Inject(faultproxy.Expire(), faultproxy.Watches, faultproxy.First(1))
	f.proxy.EndOpen(faultproxy.Watches)
	r.await(t, "the handler has had the default", func(s seen) bool {
		return s.what == "resync" && s.new.(*unstructured.Unstructured).Object["size"] == "small"
	})
	testkit.Equal(t, "the cached size", size(c), "small")

	// Operators clean up after optional kinds without asking whether they are still installed.
	f.check(f.other.Delete(ctx, crd))
	testkit.Eventually(t, "the kind has gone", func() bool {
		return apierrors.IsNotFound(f.other.List(ctx, untyped.list(gvk))) && f.names(c, untyped.list(gvk)) == ""
	})
	ended, end := context.WithCancel(ctx)
	end()
	for _, err := range []error{c.Delete(ctx, gadget()), c.DeleteAllOf(ctx, gadget(), client.InNamespace(f.ns)), c.Get(ended, f.key("g"), gadget())} {
		if !apierrors.IsNotFound(err) {
			t.Errorf("once the kind has gone: %v", err)
		}
	}
}

func TestReadsDoNotWaitForAListThatIsOfNoUse(t *testing.T) {
	t.Parallel()
	f, ctx := setUp(t), t.Context()
	mgr := f.manager(cache.Options{})
	f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	c, m := mgr.GetClient(), &corev1.ConfigMap{ObjectMeta: f.meta("m")}
	ended, end := context.WithCancel(ctx)
	end()
	lists := faultproxy.Verb("list", "watch")
	failing := f.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), lists)
	f.check(client.IgnoreNotFound(c.Delete(ctx, m)))
	testkit.Equal(t, "a list after a delete that found nothing", fmt.Sprint(c.List(ended, &corev1.ConfigMapList{})), "<nil>")

	f.proxy.Inject(faultproxy.LoseReply(), faultproxy.Writes)
	testkit.Equal(t, "a list after a lost reply times out", c.Create(ctx, m) != nil && apierrors.IsTimeout(c.List(ended, &corev1.ConfigMapList{})), true)
	f.proxy.Inject(faultproxy.Refuse(http.StatusNotFound, 0), lists)
	failing.Remove()
	testkit.Equal(t, "a list once the kind is not served", fmt.Sprint(c.List(ctx, &corev1.ConfigMapList{})), "<nil>")
}

// Some operators exit or drop the informer when the handler is called.
func TestTheWatchErrorHandlerHearsOfAFailedAttemptAndNotOfABrokenWatch(t *testing.T) {
	t.Parallel()
	for _, whose := range []string{"ours", "theirs"} {
		t.Run(whose, func(t *testing.T) {
			t.Parallel()
			f, reported := setUp(t), &faults{}
			options := cache.Options{DefaultWatchErrorHandler: reported.note}
			mgr := f.manager(options)
			if whose == "theirs" {
				mgr = testkit.Must(ctrl.NewManager(f.proxy.RESTConfig(), f.options(options)))
			}
			r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
			f.start(mgr)
			f.create(f.other, "a")
			r.expect(t, "add a")
			testkit.Equal(t, "watches cut", f.proxy.CutOpen(faultproxy.Watches), 1)
			f.create(f.other, "b")
			r.await(t, "b has arrived", func(s seen) bool { return s.object().GetName() == "b" })
			f.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("list", "watch"))
			f.proxy.EndOpen(faultproxy.Watches)
			if first := reported.await(t, ""); !apierrors.IsForbidden(first) {
				t.Errorf("the handler first heard: %v", first)
			}
		})
	}
}

func TestAWriteToAKindWithoutWatchesDoesNotWaitForTheNextList(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// Retry-After makes the first pause between two lists as long as the later ones become.
	f.proxy.Inject(faultproxy.Refuse(http.StatusMethodNotAllowed, time.Minute), faultproxy.Watches)
	mgr := f.managerAs(f.rewriting(`"resourceVersion":"`, `"resourceVersion":"unordered-`), cache.Options{})
	f.record(mgr.GetCache(), untyped.object(configMapKind, client.ObjectKey{}))
	f.start(mgr)
	for _, name := range []string{"a", "b"} {
		f.check(mgr.GetClient().Create(t.Context(), untyped.object(configMapKind, f.key(name))))
	}
	testkit.Equal(t, "the list", f.names(mgr.GetClient(), untyped.list(configMapKind)), "a b")
}

func TestATransformThatFailedIsTriedAgainByTheNextList(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "m")
	var mended atomic.Bool
	mgr := f.manager(cache.Options{DefaultTransform: func(in any) (any, error) {
		if !mended.Load() {
			return nil, context.DeadlineExceeded
		}
		return in, nil
	}})
	r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	mended.Store(true)
	testkit.Eventually(t, "the watch is lost", func() bool { return f.proxy.ExpireOpen(faultproxy.Watches) > 0 })
	r.expect(t, "add m")
	testkit.Equal(t, "the list", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "m")
}

func TestARemovedInformerLeavesNoObjectBehind(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "m")
	var kept atomic.Int64
	// An object of another type is kept as it is, and not encoded.
	mgr := f.manager(cache.Options{DefaultTransform: func(in any) (any, error) {
		out := &metav1.PartialObjectMetadata{ObjectMeta: in.(*corev1.ConfigMap).ObjectMeta}
		kept.Add(1)
		runtime.AddCleanup(out, func(struct{}) { kept.Add(-1) }, struct{}{})
		return out, nil
	}})
	f.start(mgr)
	testkit.Must(mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{}))
	testkit.Equal(t, "something is kept", kept.Load() > 0, true)
	f.check(mgr.GetCache().RemoveInformer(t.Context(), &corev1.ConfigMap{}))
	testkit.Eventually(t, "the objects are freed", func() bool {
		runtime.GC()
		return kept.Load() == 0
	})
}

// A conversion may keep in annotations what a version has no field for.
func TestMetadataIsNotTakenFromAReplyInAnotherVersion(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	hpa := schema.GroupVersionKind{Group: "autoscaling", Version: "v2", Kind: "HorizontalPodAutoscaler"}
	written := testkit.FromYAML[unstructured.Unstructured](`
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: h, namespace: ` + f.ns + `}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, behavior: {}}`)
	f.check(f.other.Create(t.Context(), written))
	got, old := metadata.object(hpa, f.key("h")), untyped.object(hpa.GroupKind().WithVersion("v1"), f.key("h"))
	mgr := f.manager(cache.Options{})
	f.record(mgr.GetCache(), got)
	f.start(mgr)
	f.stall(1)
	f.check(mgr.GetClient().Patch(t.Context(), old, mergePatch(`{"spec":{"maxReplicas":3}}`)))
	testkit.Equal(t, "the reply has annotations", len(old.GetAnnotations()) > 0, true)
	f.check(mgr.GetClient().Get(t.Context(), f.key("h"), got))
	testkit.Equal(t, "the cached version and annotations", fmt.Sprint(got.GetResourceVersion(), got.GetAnnotations()), old.GetResourceVersion()+"map[]")
}

func TestBookmarksAdvanceAnInformersVersion(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	config := f.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			if query := r.URL.Query(); query.Has("watch") {
				query.Set("timeoutSeconds", "3") // The server sends a bookmark 2 s before the end.
				r = r.Clone(r.Context())
				r.URL.RawQuery = query.Encode()
			}
			return next.RoundTrip(r)
		})
	})
	mgr := f.managerAs(config, cache.Options{DefaultLabelSelector: selector("color")})
	f.start(mgr)
	informer := testkit.Must(mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})).(toolscache.SharedInformer)
	listed := informer.LastSyncResourceVersion()
	f.create(f.other, "unselected")
	testkit.Eventually(t, "the version has advanced", func() bool { return informer.LastSyncResourceVersion() != listed })
}
