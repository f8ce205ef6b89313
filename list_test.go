package thole_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/interop"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func continued(r faultproxy.Request) bool { return r.Query.Has("continue") }

func fiveMaps(t *testing.T) (thole.Resource[corev1.ConfigMap], *faultproxy.Proxy) {
	t.Helper()
	c, p := proxied(t, thole.Config{})
	maps := thole.For[corev1.ConfigMap](c)
	for _, name := range strings.Fields("b c d e f") {
		testkit.Must(maps.Create(ctx, configMap(name)))
	}
	return maps, p
}

func TestListStartsOverWhenItsTokenExpires(t *testing.T) {
	t.Parallel()
	maps, p := fiveMaps(t)
	direct := thole.For[corev1.ConfigMap](sandboxtest.Client(t))
	p.Inject(faultproxy.Before(func(faultproxy.Request) { testkit.Must(direct.Create(ctx, configMap("a"))) }), continued, faultproxy.First(1))
	p.Inject(faultproxy.Expire(), continued)
	names := ""
	for _, cm := range testkit.Must(maps.List(ctx, thole.PageSize(2))).Items {
		names += cm.Name
	}
	testkit.Equal(t, "names", names, "abcdef")
}

func TestAllRepeatsNothingWhenItMustStartOver(t *testing.T) {
	t.Parallel()
	maps, p := fiveMaps(t)
	rule := p.Inject(faultproxy.Expire(), continued)
	names := ""
	for cm, err := range maps.All(ctx, thole.PageSize(2)) {
		names += testkit.Must(cm, err).Name
	}
	testkit.Equal(t, "names", names, "bcdef")
	testkit.Equal(t, "expiries", rule.Hits(), 3)
}

func TestAllGoesOnFromTheServersFreshTokenAfterACompaction(t *testing.T) {
	t.Parallel()
	forgetful := []sandboxtest.Option{sandboxtest.Private(), sandboxtest.APIServerFlags("--etcd-compaction-interval=500ms", "--watch-cache=false")}
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t, forgetful...))
	maps := thole.For[corev1.ConfigMap](testkit.Must(thole.Connect(thole.Config{REST: p.RESTConfig()})))
	for _, name := range strings.Fields("b c d e f") {
		testkit.Must(maps.Create(ctx, configMap(name)))
	}
	raw := testkit.Must(interop.Clientset(testkit.Must(thole.Connect(thole.Config{REST: sandboxtest.RESTConfig(t, forgetful...)})))).CoreV1().ConfigMaps("default")
	names := ""
	for cm, err := range maps.All(ctx, thole.PageSize(2)) {
		if names += testkit.Must(cm, err).Name; names != "b" {
			continue
		}
		token := testkit.Must(raw.List(ctx, metav1.ListOptions{Limit: 1})).Continue
		testkit.Eventually(t, "etcd compacts", func() bool {
			_, err := raw.List(ctx, metav1.ListOptions{Limit: 1, Continue: token})
			return apierrors.IsResourceExpired(err)
		})
	}
	testkit.Equal(t, "names", names, "bcdef")
	if p.Count(func(r faultproxy.Request) bool { return r.Status == 410 }) == 0 {
		t.Error("no token expired")
	}
	testkit.Equal(t, "fresh starts", p.Count(faultproxy.Verb("list"), faultproxy.Not(continued)), 1)
}

func TestAllPagesOnlyAsFarAsItIsRead(t *testing.T) {
	t.Parallel()
	maps, p := fiveMaps(t)
	for range maps.All(ctx, thole.PageSize(2)) {
		break
	}
	testkit.Equal(t, "requests", p.Count(faultproxy.Verb("list")), 1)
}

func TestAllGoesPastAnObjectThatDoesNotFit(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	for i, size := range []any{1, "large", 3} {
		testkit.Must(thole.ForKind[map[string]any](c, "widgets.test").Apply(ctx, map[string]any{"metadata": map[string]any{"name": fmt.Sprint("w", i)}, "size": size}))
	}
	type sized struct {
		Size int `json:"size"`
	}
	var got []string
	for w, err := range thole.ForKind[sized](c, "widgets.test").All(ctx, thole.PageSize(2)) {
		if err != nil {
			got = append(got, fmt.Sprint(strings.Contains(err.Error(), c.Namespace()+"/w1")))
		} else {
			got = append(got, fmt.Sprint(w.Size))
		}
	}
	testkit.Equal(t, "items", strings.Join(got, " "), "1 true 3")
}
