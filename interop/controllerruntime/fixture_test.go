package controllerruntime_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop/controllerruntime"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	metricsserver.DefaultBindAddress = "0"
	testkit.SkipExamplesIfShort()
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly(), sandboxtest.CRDs("testdata/widgets.yaml"))
}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas int32    `json:"replicas"`
		Parts    []string `json:"parts,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase,omitempty"`
	} `json:"status,omitzero"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	twin := *w
	twin.ObjectMeta, twin.Spec.Parts = *w.DeepCopy(), slices.Clone(w.Spec.Parts)
	return &twin
}

// WidgetList holds pointers, as few lists do. The built-in ones cover the usual kind.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []*Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	twin := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, w := range l.Items {
		twin.Items = append(twin.Items, w.DeepCopyObject().(*Widget))
	}
	return twin
}

var (
	widgetKind    = schema.GroupVersionKind{Group: "adapter.example.com", Version: "v1", Kind: "Widget"}
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")

	scheme = func() *runtime.Scheme {
		s := runtime.NewScheme()
		_ = clientgoscheme.AddToScheme(s)
		s.AddKnownTypes(widgetKind.GroupVersion(), &Widget{}, &WidgetList{})
		metav1.AddToGroupVersion(s, widgetKind.GroupVersion())
		return s
	}()
)

// form is one of the ways in which a kind can be read and written.
type form string

const (
	typed    form = "typed"
	untyped  form = "unstructured"
	metadata form = "metadata"
)

var forms = []form{typed, untyped, metadata}

func (f form) make(gvk schema.GroupVersionKind) runtime.Object {
	var object runtime.Object
	switch list := strings.HasSuffix(gvk.Kind, "List"); {
	case f == typed:
		return testkit.Must(scheme.New(gvk))
	case f == untyped && list:
		object = &unstructured.UnstructuredList{}
	case f == untyped:
		object = &unstructured.Unstructured{}
	case list:
		object = &metav1.PartialObjectMetadataList{}
	default:
		object = &metav1.PartialObjectMetadata{}
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object
}

func (f form) object(gvk schema.GroupVersionKind, key client.ObjectKey) client.Object {
	object := f.make(gvk).(client.Object)
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return object
}

func (f form) list(gvk schema.GroupVersionKind) client.ObjectList {
	gvk.Kind += "List"
	return f.make(gvk).(client.ObjectList)
}

func kindOf(object runtime.Object) schema.GroupVersionKind {
	return testkit.Must(apiutil.GVKForObject(object, scheme))
}

func itemsOf(list client.ObjectList) (items []client.Object) {
	for _, item := range testkit.Must(meta.ExtractList(list)) {
		items = append(items, item.(client.Object))
	}
	return items
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// fixture is a namespace, a fault proxy for the managers, and a client that has neither a cache nor faults.
type fixture struct {
	*testing.T
	ns    string
	proxy *faultproxy.Proxy
	other client.Client
}

func setUp(t *testing.T) *fixture {
	t.Helper()
	config := sandboxtest.RESTConfig(t)
	config.QPS = -1
	return &fixture{t, sandboxtest.Namespace(t), faultproxy.Start(t, config), testkit.Must(client.New(config, client.Options{Scheme: scheme}))}
}

func (f *fixture) check(err error) {
	f.Helper()
	testkit.Check(f, err)
}

func (f *fixture) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: f.ns, Name: name}
}

// meta returns metadata with labels given as "key=value".
func (f *fixture) meta(name string, labels ...string) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Namespace: f.ns, Name: name}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		metav1.SetMetaDataLabel(&m, key, value)
	}
	return m
}

func (f *fixture) create(c client.Client, name string, labels ...string) *corev1.ConfigMap {
	f.Helper()
	m := &corev1.ConfigMap{ObjectMeta: f.meta(name, labels...)}
	f.check(c.Create(f.Context(), m))
	return m
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.invalid/app"}}}
}

// options are those of a manager that caches the test's namespace, unless others are named.
func (f *fixture) options(c cache.Options) ctrl.Options {
	if c.DefaultNamespaces == nil {
		c.DefaultNamespaces = map[string]cache.Config{f.ns: {}}
	}
	options := ctrl.Options{Scheme: scheme, Cache: c, Client: client.Options{Cache: &client.CacheOptions{Unstructured: true}}}
	options.Controller.SkipNameValidation = new(true)
	return options
}

func (f *fixture) manager(c cache.Options) ctrl.Manager {
	return f.managerAs(f.proxy.RESTConfig(), c)
}

func (f *fixture) managerAs(config *rest.Config, c cache.Options) ctrl.Manager {
	return testkit.Must(ctrl.NewManager(config, controllerruntime.Configure(f.options(c))))
}

// start runs a manager until the test ends or stop is called, and waits for its cache.
func (f *fixture) start(mgr ctrl.Manager) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { testkit.Equal(f, "the manager's error", mgr.Start(ctx), nil) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	mgr.GetCache().WaitForCacheSync(ctx)
	return stop
}

// started returns the client of a running manager, which has loaded the kinds of these objects in every form.
func (f *fixture) started(c cache.Options, kinds ...client.Object) client.Client {
	mgr := f.manager(c)
	for _, kind := range kinds {
		for _, form := range forms {
			testkit.Must(mgr.GetCache().GetInformer(f.Context(), form.object(kindOf(kind), client.ObjectKey{})))
		}
	}
	f.start(mgr)
	return mgr.GetClient()
}

// stall holds back all watch events, once so many watches are open.
func (f *fixture) stall(watches int) (resume func()) {
	f.Helper()
	testkit.Eventually(f, "the watches are open", func() bool { return f.proxy.Open(faultproxy.Watches) == watches })
	return f.proxy.StallOpen(faultproxy.Watches)
}

// names lists a kind, and joins the names or returns the error's text.
func (f *fixture) names(c client.Reader, list client.ObjectList, opts ...client.ListOption) string {
	if err := c.List(f.Context(), list, opts...); err != nil {
		return err.Error()
	}
	var names []string
	for _, item := range itemsOf(list) {
		names = append(names, item.GetName())
	}
	return strings.Join(names, " ")
}

// seen is one call of a handler.
type seen struct {
	what     string // add, first, update, resync, delete or tombstone
	old, new client.Object
}

func (s seen) object() client.Object {
	if s.new != nil {
		return s.new
	}
	return s.old
}

// recorder is a handler that keeps its events.
type recorder struct {
	during func(seen) // optional

	mu     sync.Mutex
	events []seen
}

func (r *recorder) note(s seen) {
	if r.during != nil {
		r.during(s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, s)
}

func (r *recorder) OnAdd(object any, first bool) {
	r.note(seen{what: map[bool]string{false: "add", true: "first"}[first], new: object.(client.Object)})
}

func (r *recorder) OnUpdate(old, now any) {
	s := seen{"update", old.(client.Object), now.(client.Object)}
	if s.old.GetResourceVersion() == s.new.GetResourceVersion() {
		s.what = "resync"
	}
	r.note(s)
}

func (r *recorder) OnDelete(object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); !ok {
		r.note(seen{what: "delete", old: object.(client.Object)})
	} else if key, _ := toolscache.MetaNamespaceKeyFunc(tombstone.Obj); key != tombstone.Key {
		r.note(seen{what: "tombstone under " + tombstone.Key, old: tombstone.Obj.(client.Object)})
	} else {
		r.note(seen{what: "tombstone", old: tombstone.Obj.(client.Object)})
	}
}

func (r *recorder) all() []seen {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// await waits for an event that is wanted, whatever comes before it.
func (r *recorder) await(t *testing.T, what string, wanted func(seen) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool { return slices.ContainsFunc(r.all(), wanted) })
}

// expect waits for as many events as want has, compares them, and forgets them.
func (r *recorder) expect(t *testing.T, want string) []seen {
	t.Helper()
	count := strings.Count(want, ",") + 1
	testkit.Eventually(t, "the handler has had "+want, func() bool { return len(r.all()) >= count })
	r.mu.Lock()
	defer r.mu.Unlock()
	events, got := r.events[:count], []string{}
	for _, s := range events {
		got = append(got, s.what+" "+s.object().GetName())
	}
	r.events = r.events[count:]
	testkit.Equal(t, "events", strings.Join(got, ", "), want)
	return events
}

func (f *fixture) record(c cache.Cache, object client.Object) *recorder {
	r := &recorder{}
	testkit.Must(testkit.Must(c.GetInformer(f.Context(), object)).AddEventHandler(r))
	return r
}
