package pager_test

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/pager"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

const count = 20

func setUp(t *testing.T) (*faultproxy.Proxy, pager.Do, conn.Request) {
	t.Helper()
	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	c, err := thole.Connect(thole.Config{REST: proxy.RESTConfig(), Namespace: sandboxtest.Namespace(t)})
	for i := 0; i < count && err == nil; i++ {
		meta := metav1.ObjectMeta{Name: fmt.Sprintf("m%02d", i), Labels: map[string]string{"paged": "yes"}}
		_, err = thole.For[corev1.ConfigMap](c).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta})
	}
	if err != nil {
		t.Fatal(err)
	}
	proxy.Forget()
	return proxy, (*conn.Conn)(c).Do, conn.Request{Kind: builtin.V1(builtin.ConfigMap), Namespace: c.Namespace(), Query: url.Values{"labelSelector": {"paged"}}}
}

func continues(r faultproxy.Request) bool { return r.Query.Has("continue") }

func TestAListWhoseTokensAllExpireAsksForLargerPagesAndThenForEverything(t *testing.T) {
	proxy, do, req := setUp(t)
	proxy.Inject(faultproxy.Expire(), continues)
	items, version, err := pager.List[metav1.PartialObjectMetadata](t.Context(), do, req, 1)
	if len(items) != count || version == "" || err != nil {
		t.Fatalf("got %d items at version %q, and %v", len(items), version, err)
	}
	var limits []string
	for _, r := range proxy.Requests(faultproxy.Verb("list"), faultproxy.Not(continues)) {
		limits = append(limits, r.Query.Get("limit"))
	}
	if want := []string{"1", "4", "16", ""}; !slices.Equal(limits, want) {
		t.Errorf("got the page sizes %q, want %q", limits, want)
	}
	if len(req.Query) != 1 {
		t.Errorf("the caller's query became %v", req.Query)
	}
}

func TestAllYieldsEachObjectOnceAcrossAnExpiry(t *testing.T) {
	proxy, do, req := setUp(t)
	proxy.Inject(faultproxy.Expire(), continues, faultproxy.Nth(2))
	var names []string
	err := pager.All(t.Context(), do, req, 3, func(m *corev1.ConfigMap, _ error) bool {
		names = append(names, m.Name)
		return true
	})
	if len(names) != count || !slices.IsSorted(names) || err != nil {
		t.Errorf("got %v, and %v", names, err)
	}
}

func TestGoneWithoutATokenIsAnError(t *testing.T) {
	proxy, do, req := setUp(t)
	proxy.Inject(faultproxy.Expire())
	if _, _, err := pager.List[corev1.ConfigMap](t.Context(), do, req, 5); !apierrors.IsResourceExpired(err) || proxy.Count() != 1 {
		t.Errorf("got %v after %d requests", err, proxy.Count())
	}
}

func TestFirstReadsOnePageAndTellsOfTheRest(t *testing.T) {
	proxy, do, req := setUp(t)
	req.Query = nil
	items, meta, err := pager.First[corev1.ConfigMap](t.Context(), do, req, 5)
	if len(items) != 5 || meta.Continue == "" || err != nil || proxy.Count() != 1 {
		t.Errorf("got %d items, %+v and %v after %d requests", len(items), meta, err, proxy.Count())
	}
}
