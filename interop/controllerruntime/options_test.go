package controllerruntime_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop/controllerruntime"
	"github.com/thole-dev/thole/live"
)

func TestAnOptionThatCannotBeHonouredIsAnErrorAtTheStart(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for want, change := range map[string]func(*ctrl.Options){
		"NewInformer cannot be honoured": func(o *ctrl.Options) { o.Cache.NewInformer = toolscache.NewSharedIndexInformer },
		"the option NewCache made a":     func(o *ctrl.Options) { o.NewCache = cache.New },
		"Cache.Reader is a":              func(o *ctrl.Options) { o.Client.Cache.Reader = f.other },
		`the label selector "a=b c"`:     func(o *ctrl.Options) { o.Cache.DefaultLabelSelector = labels.ValidatedSetSelector{"a": "b c"} },
		"type *v1.Node is not namespaced, but its ByObject.Namespaces setting is not nil": func(o *ctrl.Options) {
			o.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Node{}: {Namespaces: map[string]cache.Config{}}}
		},
		"failed to determine if *unstructured.Unstructured is namespaced": func(o *ctrl.Options) {
			o.Cache.ByObject = map[client.Object]cache.ByObject{untyped.object(corev1.SchemeGroupVersion.WithKind("Unknown"), f.key("")): {}}
		},
	} {
		options := f.options(cache.Options{})
		change(&options)
		if _, err := ctrl.NewManager(f.proxy.RESTConfig(), controllerruntime.Configure(options)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestManagedFieldsStayUnlessATransformStripsThem(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "listed", "a=b")
	for managers, transform := range []toolscache.TransformFunc{cache.TransformStripManagedFields(), nil} {
		c := f.started(cache.Options{DefaultTransform: transform}, &corev1.ConfigMap{})
		for _, name := range []string{"listed", f.create(c, fmt.Sprint("written", managers), "a=b").Name} {
			for _, form := range forms {
				got := form.object(configMapKind, client.ObjectKey{})
				f.check(c.Get(t.Context(), f.key(name), got))
				testkit.Equal(t, fmt.Sprintf("managers of the %s %s", form, name), len(got.GetManagedFields()), managers)
			}
		}
	}
}

func TestReadsAreCopiesUnlessCopyingIsTurnedOff(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// An object with a time zone of its own is kept as it is, and not encoded.
	elsewhere := metav1.NewTime(time.Unix(1, 0).In(time.FixedZone("elsewhere", 3600)))
	c := f.started(cache.Options{DefaultTransform: func(in any) (any, error) {
		if m, ok := in.(*corev1.ConfigMap); ok && m.Name == "whole" {
			m.CreationTimestamp = elsewhere
		}
		return in, nil
	}}, &corev1.ConfigMap{})
	for _, name := range []string{"flat", "whole"} {
		written := f.create(c, name, "name="+name)
		get := func(opts ...client.GetOption) *corev1.ConfigMap {
			m := &corev1.ConfigMap{Data: map[string]string{"left": "over"}}
			f.check(c.Get(t.Context(), f.key(name), m, opts...))
			return m
		}
		list := func(opts ...client.ListOption) *corev1.ConfigMap {
			var l corev1.ConfigMapList
			f.check(c.List(t.Context(), &l, append(opts, client.MatchingLabels{"name": name})...))
			return &l.Items[0]
		}
		same := func(a, b *corev1.ConfigMap) bool {
			return reflect.ValueOf(a.Labels).Pointer() == reflect.ValueOf(b.Labels).Pointer()
		}
		get().Labels["name"], list().Labels["name"] = "changed", "changed"
		testkit.Equal(t, name+": after a reader's changes", fmt.Sprint(get().Labels, get().Data), "map[name:"+name+"] map[]")
		testkit.Equal(t, name+": its own zone", get().CreationTimestamp == elsewhere, name == "whole")
		testkit.Equal(t, name+": shared", same(get(client.UnsafeDisableDeepCopy), list(client.UnsafeDisableDeepCopy)), true)
		f.check(c.Patch(t.Context(), written, mergePatch(`{"data":{"a":"b"}}`)))
		testkit.Equal(t, name+": shared after a write", get(client.UnsafeDisableDeepCopy).Data["a"], "b")
	}
}

func TestALongListIsWholeAndInOrder(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	var want []string
	var writers errgroup.Group
	writers.SetLimit(16)
	for n := range 300 {
		m := &corev1.ConfigMap{ObjectMeta: f.meta(fmt.Sprintf("m%03d", n))}
		want = append(want, m.Name)
		writers.Go(func() error { return f.other.Create(t.Context(), m) })
	}
	f.check(writers.Wait())
	c := f.started(cache.Options{}, &corev1.ConfigMap{})
	for _, form := range forms {
		testkit.Equal(t, "the list", f.names(c, form.list(configMapKind)), strings.Join(want, " "))
	}
}

func TestATransformMayGiveHandlersAnotherType(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.create(f.other, "m")
	mgr := f.manager(cache.Options{DefaultTransform: func(in any) (any, error) {
		return &metav1.PartialObjectMetadata{ObjectMeta: in.(*corev1.ConfigMap).ObjectMeta}, nil
	}})
	r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	testkit.Equal(t, "the handler's type", fmt.Sprintf("%T", r.expect(t, "first m")[0].new), "*v1.PartialObjectMetadata")
	err := mgr.GetClient().Get(t.Context(), f.key("m"), &corev1.ConfigMap{})
	testkit.Equal(t, "a get", fmt.Sprint(err), "cache had type *v1.PartialObjectMetadata, but *v1.ConfigMap was asked for")
}

// faults is a handler for watch errors that keeps them.
type faults struct {
	mu   sync.Mutex
	errs []error
}

func (l *faults) note(_ context.Context, r *toolscache.Reflector, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.errs = append(l.errs, fmt.Errorf("%s: %w", r.TypeDescription(), err))
}

func (l *faults) await(t *testing.T, text string) (found error) {
	t.Helper()
	testkit.Eventually(t, "a fault has "+text, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		at := slices.IndexFunc(l.errs, func(err error) bool { return strings.Contains(err.Error(), text) })
		if at >= 0 {
			found = l.errs[at]
		}
		return at >= 0
	})
	return found
}

func TestAnUnreadableObjectIsAnErrorWhereItBelongsAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	f, reported := setUp(t), &faults{}
	good, bad := &Widget{ObjectMeta: f.meta("good", "fine=yes")}, &Widget{ObjectMeta: f.meta("bad")}
	f.check(errors.Join(f.other.Create(t.Context(), good), f.other.Create(t.Context(), bad)))
	setParts := func(parts string) {
		f.check(f.other.Patch(t.Context(), untyped.object(widgetKind, f.key("bad")), mergePatch(`{"spec":{"parts":%s}}`, parts)))
	}
	setParts("1")
	mgr := f.manager(cache.Options{DefaultWatchErrorHandler: reported.note, DefaultTransform: func(in any) (any, error) {
		if slices.Contains(in.(*Widget).Spec.Parts, "fail") {
			return nil, errors.New("no such part")
		}
		return in, nil
	}})
	f.check(mgr.GetCache().IndexField(t.Context(), good, "all", func(client.Object) []string { return []string{"yes"} }))
	r, c, indexed := f.record(mgr.GetCache(), good), mgr.GetClient(), client.MatchingFields{"all": "yes"}
	f.start(mgr)
	refused := func(cause string) {
		t.Helper()
		_ = reported.await(t, cause)
		for _, err := range []error{c.Get(t.Context(), f.key("bad"), &Widget{}), c.List(t.Context(), &WidgetList{}), c.List(t.Context(), &WidgetList{}, indexed)} {
			if fault, ok := errors.AsType[*live.DecodeError](err); !ok || fault.Name != "bad" || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
		testkit.Equal(t, "a list that leaves it out", f.names(c, &WidgetList{}, indexed, client.HasLabels{"fine"}), "good")
	}
	refused("spec.parts")
	setParts(`["bolt"]`)
	r.expect(t, "first good, add bad")
	testkit.Equal(t, "once it is mended", f.names(c, &WidgetList{}, indexed), "bad good")
	setParts(`["fail"]`)
	refused("the cache's transform: no such part")
	f.check(f.other.Delete(t.Context(), bad))
	r.expect(t, "tombstone bad")
	testkit.Equal(t, "once it is gone", f.names(c, &WidgetList{}, indexed), "good")
}

// limited returns the configuration of a user who may do just this with the ConfigMaps of the test's namespace.
func (f *fixture) limited(verbs ...string) *rest.Config {
	f.check(f.other.Create(f.Context(), &rbacv1.Role{
		ObjectMeta: f.meta("limited"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: verbs}},
	}))
	f.check(f.other.Create(f.Context(), &rbacv1.RoleBinding{
		ObjectMeta: f.meta("limited"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "limited"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: f.ns}},
	}))
	config := f.proxy.RESTConfig()
	config.Impersonate.UserName = f.ns
	return config
}

func TestTheCacheNeedsNoMoreRightsThanControllerRuntimes(t *testing.T) {
	t.Parallel()
	t.Run("in one of several namespaces", func(t *testing.T) {
		t.Parallel()
		f := setUp(t)
		f.create(f.other, "m")
		mgr := f.managerAs(f.limited("list", "watch"), cache.Options{DefaultNamespaces: map[string]cache.Config{f.ns: {}, "default": {}}})
		f.start(mgr)
		testkit.Equal(t, "the list", f.names(mgr.GetClient(), &corev1.ConfigMapList{}, client.InNamespace(f.ns)), "m")
		testkit.Equal(t, "requests for the other", f.proxy.Count(faultproxy.Path("/namespaces/default/")), 0)
	})
	t.Run("in the namespace of a selector", func(t *testing.T) {
		t.Parallel()
		f := setUp(t)
		f.create(f.other, "m")
		mgr := f.managerAs(f.limited("list", "watch"), cache.Options{
			DefaultNamespaces: map[string]cache.Config{}, DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", f.ns),
		})
		f.start(mgr)
		testkit.Equal(t, "the list", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "m")
	})
	t.Run("to list but not to watch", func(t *testing.T) {
		t.Parallel()
		f, reported := setUp(t), &faults{}
		mgr := f.managerAs(f.limited("list", "create"), cache.Options{DefaultWatchErrorHandler: reported.note})
		r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
		f.start(mgr)
		testkit.Equal(t, "the fault is a refusal", apierrors.IsForbidden(reported.await(t, `*v1.ConfigMap: watch ConfigMap`)), true)
		f.create(mgr.GetClient(), "own")
		testkit.Equal(t, "after a write", f.names(mgr.GetClient(), &corev1.ConfigMapList{}), "own")
		f.create(f.other, "their")
		r.expect(t, "add own, add their")
	})
}

// rewriting changes the text of every reply but a watch's.
func (f *fixture) rewriting(old, replacement string) *rest.Config {
	config := f.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if err == nil && !r.URL.Query().Has("watch") {
				defer reply.Body.Close()
				var body []byte
				body, err = io.ReadAll(reply.Body)
				reply.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(old), []byte(replacement))))
			}
			return reply, err
		})
	})
	return config
}

// An extension's server may put into a reply what it does not store, such as a token.
func TestTheWatchHasTheLastWordOnAWrite(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.managerAs(f.rewriting("as-stored", "not-kept!"), cache.Options{})
	r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	resume := f.stall(1)
	testkit.Equal(t, "the reply", f.create(mgr.GetClient(), "m", "value=as-stored").Labels["value"], "not-kept!")
	resume()
	testkit.Equal(t, "the event", r.expect(t, "add m")[0].new.GetLabels()["value"], "as-stored")
	testkit.Equal(t, "the cache", f.names(mgr.GetClient(), &corev1.ConfigMapList{}, client.MatchingLabels{"value": "as-stored"}), "m")
}

func TestAKindWithoutWatchesOrVersionsIsListedAgainAndAgain(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	m := f.create(f.other, "m")
	// The metrics API answers like this.
	f.proxy.Inject(faultproxy.Refuse(http.StatusMethodNotAllowed, 0), faultproxy.Watches)
	mgr := f.managerAs(f.rewriting(`"resourceVersion"`, `"somethingUnread"`), cache.Options{})
	f.start(mgr)
	testkit.Equal(t, "the list", f.names(mgr.GetClient(), untyped.list(configMapKind)), "m")
	f.check(f.other.Patch(t.Context(), m, mergePatch(`{"metadata":{"labels":{"new":"yes"}}}`)))
	testkit.Eventually(t, "the change shows", func() bool {
		return f.names(mgr.GetClient(), untyped.list(configMapKind), client.HasLabels{"new"}) == "m"
	})
}

func TestBookmarksCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	mgr := f.manager(cache.Options{DefaultEnableWatchBookmarks: new(false)})
	r := f.record(mgr.GetCache(), &corev1.ConfigMap{})
	f.start(mgr)
	f.create(f.other, "m")
	r.expect(t, "add m")
	asks := func(r faultproxy.Request) bool { return r.Query.Get("allowWatchBookmarks") == "true" }
	testkit.Equal(t, "watches that ask for bookmarks", f.proxy.Count(asks), 0)
}
