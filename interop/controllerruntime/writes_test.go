package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/diff"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop/controllerruntime"
)

const watchDelay = 200 * time.Millisecond

// Each write is followed by five reads, so 2,000 writes make 10,000.
func TestReadsAfterAWriteAreNeverStaleAndNeverWaitForALateWatch(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.proxy.Inject(faultproxy.DelayEvents(watchDelay), faultproxy.Watches)
	mgr := f.manager(cache.Options{})
	f.check(mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.ConfigMap{}, "step", func(o client.Object) []string {
		return []string{o.(*corev1.ConfigMap).Data["step"]}
	}))
	for _, form := range forms {
		testkit.Must(mgr.GetCache().GetInformer(t.Context(), form.object(configMapKind, client.ObjectKey{})))
	}
	f.start(mgr)
	c := mgr.GetClient()
	testkit.Eventually(t, "the watches are open", func() bool { return f.proxy.Open(faultproxy.Watches) == len(forms) })
	f.proxy.Forget()

	// A read that waited for anything would fail with this context.
	ended, end := context.WithCancel(t.Context())
	end()
	var reads atomic.Int64
	expect := func(m *corev1.ConfigMap, version string) (err error) {
		note := func(how, got string, failure error) {
			if reads.Add(1); client.IgnoreNotFound(failure) != nil || got != version {
				err = errors.Join(err, failure, fmt.Errorf("%s of %s gave version %q after %q", how, m.Name, got, version))
			}
		}
		for _, form := range forms {
			got := form.object(configMapKind, client.ObjectKey{})
			failure := c.Get(ended, f.key(m.Name), got)
			note("a get", got.GetResourceVersion(), failure)
		}
		for _, by := range []client.ListOption{client.MatchingLabels(m.Labels), client.MatchingFields(m.Data)} {
			list, got := &corev1.ConfigMapList{}, ""
			failure := c.List(ended, list, by)
			for _, item := range list.Items {
				got += item.ResourceVersion
			}
			note("a list", got, failure)
		}
		return err
	}
	const writers = 8
	writes := testkit.Size(t, "THOLE_WRITES", 2000)
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() (err error) {
			var m *corev1.ConfigMap
			for n := 0; n < writes/writers && err == nil; n++ {
				step := map[string]string{"step": fmt.Sprint(writer, "-", n)}
				switch n % 5 {
				case 0:
					m = &corev1.ConfigMap{ObjectMeta: f.meta(fmt.Sprint("m", writer), fmt.Sprint("writer=", writer)), Data: step}
					err = c.Create(t.Context(), m)
				case 1, 2:
					m.Data = step
					err = c.Update(t.Context(), m)
				case 3:
					err = c.Patch(t.Context(), m, mergePatch(`{"data":{"step":%q}}`, step["step"]))
				case 4:
					err = c.Delete(t.Context(), m)
					m.ResourceVersion = ""
				}
				err = errors.Join(err, expect(m, m.ResourceVersion))
			}
			return err
		})
	}
	f.check(group.Wait())
	testkit.Equal(t, "reads", int(reads.Load()), writes/writers*writers*5)
	testkit.Equal(t, "reads sent to the server", f.proxy.Count(faultproxy.Verb("get", "list", "watch")), 0)
}

const parents, childrenEach = 5, 3

// runParents starts a controller that makes one child of a widget at a time, and comes straight back
// for the next. It returns how many children it has created.
func (f *fixture) runParents(options ctrl.Options) (created func() int) {
	mgr := testkit.Must(ctrl.NewManager(f.proxy.RESTConfig(), options))
	c := mgr.GetClient()
	step := func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		w, children := &Widget{}, &corev1.ConfigMapList{}
		if err := errors.Join(c.Get(ctx, request.NamespacedName, w), c.List(ctx, children, client.MatchingLabels{"parent": request.Name})); err != nil {
			return ctrl.Result{}, err
		}
		if len(children.Items) >= childrenEach {
			return ctrl.Result{}, c.Status().Patch(ctx, w, mergePatch(`{"status":{"phase":"Ready"}}`))
		}
		child := &corev1.ConfigMap{ObjectMeta: f.meta("", "parent="+w.Name)}
		child.GenerateName = w.Name + "-"
		return ctrl.Result{RequeueAfter: time.Microsecond}, errors.Join(ctrl.SetControllerReference(w, child, scheme), c.Create(ctx, child))
	}
	f.check(ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Owns(&corev1.ConfigMap{}).Complete(reconcile.Func(step)))
	testkit.Must(mgr.GetCache().GetInformer(f.Context(), &corev1.ConfigMap{}))
	f.start(mgr)
	return func() int { return f.proxy.Count(faultproxy.Verb("create"), faultproxy.Resource("configmaps")) }
}

func (f *fixture) createParents() {
	for n := range parents {
		f.check(f.other.Create(f.Context(), &Widget{ObjectMeta: f.meta(fmt.Sprint("w", n))}))
	}
}

func TestAControllerCreatesEachGeneratedChildOnce(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.proxy.Inject(faultproxy.DelayEvents(watchDelay), faultproxy.Watches)
	f.proxy.Inject(faultproxy.LoseReply(), faultproxy.Verb("create"), faultproxy.Every(4))
	created := f.runParents(controllerruntime.Configure(f.options(cache.Options{})))
	f.createParents()
	testkit.Eventually(t, "every widget is ready", func() bool {
		var ready WidgetList
		f.check(f.other.List(t.Context(), &ready, client.InNamespace(f.ns), client.MatchingFields{"status.phase": "Ready"}))
		return len(ready.Items) == parents
	})
	testkit.Equal(t, "children created", created(), parents*childrenEach)
}

// This shows that the test above tests something.
func TestTheSameControllerCreatesTooManyWithControllerRuntimesCache(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	created := f.runParents(f.options(cache.Options{}))
	children := faultproxy.Resource("configmaps")
	testkit.Eventually(t, "the watch is open", func() bool { return f.proxy.Open(faultproxy.Watches, children) == 1 })
	f.proxy.StallOpen(faultproxy.Watches, children)
	f.createParents()
	testkit.Eventually(t, "there are too many children", func() bool { return created() > parents*childrenEach })
}

// agrees fails the test unless the cache shows an object, in every form, as the server has it.
func (f *fixture) agrees(c client.Client, after string, object client.Object, selected bool) {
	f.Helper()
	gvk, key := kindOf(object), client.ObjectKeyFromObject(object)
	for _, form := range forms {
		got, want := form.object(gvk, client.ObjectKey{}), form.object(gvk, client.ObjectKey{})
		if f.check(client.IgnoreNotFound(c.Get(f.Context(), key, got))); selected {
			f.check(client.IgnoreNotFound(f.other.Get(f.Context(), key, want)))
		}
		if got, want = withoutKind(got, form), withoutKind(want, form); !reflect.DeepEqual(got, want) {
			f.Errorf("after %s, the %s %s differs; - server, + cache:\n%s", after, form, gvk.Kind, diff.Diff(want, got))
		}
	}
}

func TestEveryKindOfWriteCountsWhileTheWatchesAreSilent(t *testing.T) {
	t.Parallel()
	f, ctx := setUp(t), t.Context()
	m, w, pod := &corev1.ConfigMap{ObjectMeta: f.meta("m")}, &Widget{ObjectMeta: f.meta("w")}, &corev1.Pod{ObjectMeta: f.meta("p"), Spec: podSpec()}
	event := &corev1.Event{ObjectMeta: f.meta("e")}
	c := f.started(cache.Options{}, m, w, pod, event)
	f.stall(4 * len(forms))
	label := func(value string) client.Patch { return mergePatch(`{"metadata":{"labels":{"step":%q}}}`, value) }
	owner, dry := client.FieldOwner("test"), client.NewDryRunClient(c)
	for _, step := range []struct {
		name   string
		object client.Object
		write  func() error
	}{
		{"a dry create", m, func() error { return dry.Create(ctx, m.DeepCopy()) }},
		{"a create", m, func() error { return c.Create(ctx, m) }},
		{"an update", m, func() error { m.Data = map[string]string{"a": "b"}; return c.Update(ctx, m) }},
		{"an unstructured patch", m, func() error { return c.Patch(ctx, untyped.object(configMapKind, f.key("m")), label("1")) }},
		{"a patch of metadata", m, func() error { return c.Patch(ctx, metadata.object(configMapKind, f.key("m")), label("2")) }},
		{"an apply", m, func() error {
			return c.Apply(ctx, applycorev1.ConfigMap("m", f.ns).WithData(map[string]string{"c": "d"}), owner)
		}},
		{"a dry patch", m, func() error { return dry.Patch(ctx, m, label("3")) }},
		{"a dry delete", m, func() error { return dry.Delete(ctx, m) }},
		{"a dry unstructured delete", m, func() error { return dry.Delete(ctx, untyped.object(configMapKind, f.key("m"))) }},
		{"a dry delete of all", m, func() error { return dry.DeleteAllOf(ctx, m, client.InNamespace(f.ns)) }},
		{"a delete of all", m, func() error { return c.DeleteAllOf(ctx, m, client.InNamespace(f.ns)) }},
		{"an apply that creates", m, func() error { return c.Apply(ctx, applycorev1.ConfigMap("m", f.ns), owner) }},
		{"a delete of what another has deleted", m, func() error {
			return errors.Join(f.other.Delete(ctx, m), client.IgnoreNotFound(c.Delete(ctx, m)))
		}},

		{"a create", w, func() error { w.Finalizers = []string{"example.com/hold"}; return c.Create(ctx, w) }},
		{"a status update", w, func() error { w.Status.Phase = "One"; return c.Status().Update(ctx, w) }},
		{"a status patch", w, func() error { return c.Status().Patch(ctx, w, mergePatch(`{"status":{"phase":"Two"}}`)) }},
		{"a status apply", w, func() error {
			status := &Widget{ObjectMeta: f.meta("w")}
			status.Status.Phase = "Three"
			return c.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(asUnstructured(status)), owner, client.ForceOwnership)
		}},
		{"scaling", w, func() error {
			return c.SubResource("scale").Patch(ctx, w, mergePatch(`{"spec":{"replicas":7}}`), client.WithSubResourceBody(&autoscalingv1.Scale{}))
		}},
		{"a patch of another version", w, func() error {
			return c.Patch(ctx, untyped.object(widgetKind.GroupKind().WithVersion("v1beta1"), f.key("w")), label("1"))
		}},
		{"a delete that a finalizer holds up", w, func() error { return c.Delete(ctx, w) }},
		{"the last finalizer's removal", w, func() error { return c.Patch(ctx, w, mergePatch(`{"metadata":{"finalizers":null}}`)) }},

		{"a create", pod, func() error { return c.Create(ctx, pod) }},
		{"a binding", pod, func() error {
			return c.SubResource("binding").Create(ctx, pod, &corev1.Binding{ObjectMeta: f.meta("p"), Target: corev1.ObjectReference{Name: "node"}})
		}},
		{"an eviction", pod, func() error { return c.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{}) }},
		{"a forced delete", pod, func() error { return c.Delete(ctx, pod, client.GracePeriodSeconds(0)) }},

		{"a create through the other API", event, func() error {
			return c.Create(ctx, &eventsv1.Event{
				ObjectMeta: f.meta("e"), EventTime: metav1.NowMicro(), Type: corev1.EventTypeNormal, Action: "Test", Reason: "Test",
				ReportingController: "example.com/test", ReportingInstance: "test", Regarding: corev1.ObjectReference{Namespace: f.ns},
			})
		}},
	} {
		if err := step.write(); err != nil {
			t.Fatalf("%s: %v", step.name, err)
		}
		f.agrees(c, step.name, step.object, true)
	}
}

func TestAWriteMovesAnObjectIntoAndOutOfTheCachesSelectors(t *testing.T) {
	t.Parallel()
	f, w := setUp(t), &Widget{}
	c := f.started(cache.Options{ByObject: map[client.Object]cache.ByObject{
		w: {Label: selector("color=red"), Field: fields.ParseSelectorOrDie("status.phase!=Failed")},
	}}, w)
	f.stall(len(forms))
	w = &Widget{ObjectMeta: f.meta("w")}
	f.check(c.Create(t.Context(), w))
	f.agrees(c, "a create without the label", w, false)
	f.check(c.Patch(t.Context(), w, mergePatch(`{"metadata":{"labels":{"color":"red"}}}`)))
	f.agrees(c, "labelling", w, true)
	f.check(c.Status().Patch(t.Context(), w, mergePatch(`{"status":{"phase":"Failed"}}`)))
	f.agrees(c, "failing", w, false)
}

func TestAWriteWhoseReplyIsLostOrCutCountsAndStillFails(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	c := f.started(cache.Options{}, &corev1.ConfigMap{})
	f.stall(len(forms))
	f.proxy.Forget()
	for name, fault := range map[string]faultproxy.Fault{
		"lost": faultproxy.LoseReply(), "cut": faultproxy.CutAfter(20), "refused": faultproxy.Refuse(http.StatusInternalServerError, 0),
	} {
		rule, m := f.proxy.Inject(fault, faultproxy.Writes), &corev1.ConfigMap{ObjectMeta: f.meta(name)}
		if err := c.Create(t.Context(), m); err == nil || apierrors.IsInternalError(err) != (name == "refused") {
			t.Errorf("%s: the create gave %v", name, err)
		}
		rule.Remove()
		f.agrees(c, "a create that was "+name, m, true)
	}
	wide := func(r faultproxy.Request) bool { return r.Query.Get("fieldSelector") == "" }
	testkit.Equal(t, "lists of the whole namespace", f.proxy.Count(faultproxy.Verb("list"), wide), 0)
}

func TestAWriteThatItsCallerGivesUpCounts(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	c := f.started(cache.Options{}, &corev1.ConfigMap{})
	f.stall(len(forms))
	f.proxy.Forget()
	ctx, giveUp := context.WithCancel(t.Context())
	giveUp()
	err := c.Create(ctx, &corev1.ConfigMap{ObjectMeta: f.meta("unsent")})
	testkit.Equal(t, "cancelled, and the requests for it", fmt.Sprint(errors.Is(err, context.Canceled), f.proxy.Count()), "true 0")

	ctx, giveUp = context.WithCancel(t.Context())
	f.proxy.Inject(faultproxy.After(func(faultproxy.Request) { giveUp() }), faultproxy.Writes)
	f.proxy.Inject(faultproxy.StallReply(), faultproxy.Writes)
	m := &corev1.ConfigMap{ObjectMeta: f.meta("sent")}
	testkit.Equal(t, "cancelled", errors.Is(c.Create(ctx, m), context.Canceled), true)
	f.agrees(c, "a create that was given up", m, true)
}

func TestReadsFailRatherThanMissAWriteThatCouldNotBeAskedAbout(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	c := f.started(cache.Options{}, &corev1.ConfigMap{}, &Widget{})
	f.stall(2 * len(forms))
	f.proxy.Inject(faultproxy.LoseReply(), faultproxy.Writes)
	f.proxy.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Verb("list", "watch"))
	testkit.Equal(t, "the create fails", c.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: f.meta("m")}) != nil, true)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := c.Get(brief, f.key("m"), &corev1.ConfigMap{}); !apierrors.IsTimeout(err) || !strings.Contains(err.Error(), "the result of a create is not known") {
		t.Errorf("the read gave %v", err)
	}
	f.check(c.List(brief, &WidgetList{}))
	f.proxy.Heal()
	testkit.Eventually(t, "reads work again", func() bool {
		err := c.Get(t.Context(), f.key("m"), &corev1.ConfigMap{})
		testkit.Equal(t, "it is said to be absent", apierrors.IsNotFound(err), false)
		return err == nil
	})
}

func TestAnOperatorsOwnConstructorsAreStillCalled(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	options := f.options(cache.Options{})
	options.NewCache = func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		options.DefaultLabelSelector = selector("color")
		return controllerruntime.NewCache(config, options)
	}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		options.HTTPClient, options.FieldOwner = nil, "mine" // It has an HTTP client made from the configuration.
		return client.New(config, options)
	}
	mgr := testkit.Must(ctrl.NewManager(f.proxy.RESTConfig(), controllerruntime.Configure(options)))
	f.start(mgr)
	c := mgr.GetClient()
	testkit.Equal(t, "at first", f.names(c, &corev1.ConfigMapList{}), "")
	f.stall(1)
	f.create(c, "plain")
	testkit.Equal(t, "the manager of the fields", f.create(c, "red", "color=red").ManagedFields[0].Manager, "mine")
	testkit.Equal(t, "after two creates", f.names(c, &corev1.ConfigMapList{}), "red")
}

func TestControllerRuntimesOwnWaitingForWritesStillWorks(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	options := f.options(cache.Options{})
	options.Client.Cache.EnableReadYourWritesConsistency = new(true)
	mgr := testkit.Must(ctrl.NewManager(f.proxy.RESTConfig(), controllerruntime.Configure(options)))
	f.start(mgr)
	m := f.create(mgr.GetClient(), "m")
	testkit.Equal(t, "after a create", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "m")
	f.check(mgr.GetClient().Delete(t.Context(), m))
	testkit.Equal(t, "after a delete", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "")
}
