package thole_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestTheAllowListStopsEveryVerb(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{AllowNamespaces: []string{sandboxtest.Namespace(t)}})
	other, roles := thole.For[corev1.ConfigMap](c).In("default"), thole.For[rbacv1.ClusterRole](c)
	errOf := func(_ any, err error) error { return err }
	elsewhere := configMap("a")
	elsewhere.Namespace = "default"
	for i, err := range []error{
		errOf(other.Get(ctx, "a")),
		errOf(other.List(ctx)),
		errOf(other.Create(ctx, configMap("a"))),
		errOf(other.AllNamespaces().Create(ctx, elsewhere)),
		errOf(other.Update(ctx, configMap("a"))),
		errOf(other.Upsert(ctx, configMap("a"))),
		errOf(other.Apply(ctx, configMap("a"), thole.DryRun())),
		errOf(other.Modify(ctx, "a", func(*corev1.ConfigMap) error { return nil })),
		errOf(other.Patch(ctx, "a", types.MergePatchType, []byte("{}"))),
		errOf(other.SetScale(ctx, "a", 1)),
		other.Evict(ctx, "a"),
		other.Delete(ctx, "a"),
		other.DeleteAll(ctx),
		errOf(thole.GetReference[ownPod](ctx, c, corev1.ObjectReference{Kind: "Pod", Namespace: "default", Name: "a"})),
		c.RecordEvent(ctx, thole.Event{Object: corev1.ObjectReference{Kind: "Node", Name: "a"}}),
		roles.Delete(ctx, "view"),
		errOf(roles.Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "a"}})),
		errOf(thole.Subresource[ownPod](thole.For[corev1.Node](c), "proxy/pods").Get(ctx, "a")),
	} {
		testkit.Equal(t, fmt.Sprintf("call %d (%v) is refused", i, err), is(thole.ErrNotAllowed)(err), true)
	}
	testkit.Equal(t, "requests for objects", p.Count(func(r faultproxy.Request) bool { return r.Verb != "" }), 0)

	testkit.Must(thole.For[corev1.ConfigMap](c).Create(ctx, configMap("a")))
	testkit.Must(roles.Get(ctx, "view"))
	testkit.Equal(t, "a review is answered", whoAmI(c) != "", true)
}

func TestClusterWritesCanBeAllowedButNotToOtherNamespaces(t *testing.T) {
	t.Parallel()
	c, _ := proxied(t, thole.Config{AllowNamespaces: []string{sandboxtest.Namespace(t)}, AllowClusterWrites: true})
	testkit.Must(thole.For[rbacv1.ClusterRole](c).Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace()}}))
	namespaces := thole.For[corev1.Namespace](c)
	testkit.Check(t, namespaces.Delete(ctx, c.Namespace(), thole.DryRun()))
	failsWith(t, namespaces.Delete(ctx, "kube-node-lease"), is(thole.ErrNotAllowed))
}

func TestAllNamespacesMeansTheAllowedOnes(t *testing.T) {
	t.Parallel()
	admin := sandboxtest.Client(t)
	first, second, forbidden, outside := admin.Namespace(), newNamespace(admin), newNamespace(admin), newNamespace(admin)
	for _, namespace := range []string{first, second, forbidden, outside} {
		testkit.Must(thole.For[corev1.ConfigMap](admin).In(namespace).Create(ctx, configMap("a")))
	}
	for skipped, config := range map[string]thole.Config{
		forbidden: {REST: limitedTo(t, first, second, outside), AllowNamespaces: []string{first, forbidden, second}},
		"missing": {REST: sandboxtest.RESTConfig(t), AllowNamespaces: []string{first, "missing", second}},
	} {
		var got warnings
		config.Warn = got.add
		maps := thole.For[corev1.ConfigMap](testkit.Must(thole.Connect(config))).AllNamespaces()
		var found []string
		for cm, err := range maps.All(ctx) {
			found = append(found, testkit.Must(cm, err).Namespace)
		}
		testkit.Equal(t, "namespaces", strings.Join(found, " "), second+" "+first)
		list := testkit.Must(maps.List(ctx))
		testkit.Equal(t, "items", len(list.Items), 2)
		testkit.Equal(t, "marked as incomplete", len(list.Skipped) == 1, skipped == forbidden)
		if len(got.all) != 1 || !strings.Contains(got.all[0].Text, skipped) {
			t.Errorf("got the warnings %v, want one of %s", got.all, skipped)
		}
	}
}
