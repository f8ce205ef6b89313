package thole_test

import (
	"encoding/json"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// gadget has kubebuilder's usual tags, and does not name spec.note.
type gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              struct {
		Replicas int32      `json:"replicas"`
		Public   bool       `json:"public"`
		TLS      *gadgetTLS `json:"tls,omitempty"`
	} `json:"spec"`
	Status struct {
		ReadyReplicas int32              `json:"readyReplicas"`
		Conditions    []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitempty"`
}

type gadgetTLS struct {
	Verify bool `json:"verify"`
}

const gadgetKind = "gadgets.v1.strict.thole.dev"

func newGadget(name string) *gadget { return &gadget{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func storedGadget(t *testing.T, name, part string) string {
	return string(testkit.Must(json.Marshal(testkit.Must(thole.ForKind[unstructured.Unstructured](sandboxtest.Client(t), gadgetKind).Get(ctx, name)).Object[part])))
}

func TestZerosAreStoredAsTheTagsSay(t *testing.T) {
	t.Parallel()
	c, p := withRights(t, thole.Config{},
		rule("strict.thole.dev", "gadgets", "get", "create", "update", "patch"), rule("strict.thole.dev", "gadgets/status", "update", "patch"))
	gadgets := thole.ForKind[gadget](c, gadgetKind)
	a := testkit.Must(gadgets.Create(ctx, newGadget("a")))
	testkit.Equal(t, "after Create", storedGadget(t, "a", "spec"), `{"public":false,"replicas":0}`)
	testkit.Must(gadgets.Modify(ctx, "a", func(*gadget) error { return nil }))
	testkit.Equal(t, "writes for no change, with a status that is not yet there", p.Count(faultproxy.Verb("update")), 0)

	testkit.Must(gadgets.Status().Update(ctx, a))
	testkit.Equal(t, "after Update of the status", storedGadget(t, "a", "status"), `{"readyReplicas":0}`)

	testkit.Must(thole.ForKind[unstructured.Unstructured](c, gadgetKind).Create(ctx, testkit.FromYAML[unstructured.Unstructured](`{kind: Gadget, metadata: {name: b}, spec: {note: kept}}`)))
	for range 2 {
		testkit.Must(gadgets.Status().Modify(ctx, "b", func(g *gadget) error { g.Status.ReadyReplicas = 0; return nil }))
	}
	testkit.Equal(t, "after Modify of the status", storedGadget(t, "b", "status"), `{"readyReplicas":0}`)
	testkit.Equal(t, "writes of the two statuses", p.Count(faultproxy.Verb("update")), 2)
	testkit.Must(gadgets.Modify(ctx, "b", func(g *gadget) error { g.Spec.TLS = &gadgetTLS{}; return nil }))
	testkit.Equal(t, "after Modify", storedGadget(t, "b", "spec"), `{"note":"kept","public":true,"replicas":1,"tls":{"verify":false}}`)
}

func TestApplyAndUpsertSendWholeItemsAndNoOtherZeros(t *testing.T) {
	t.Parallel()
	gadgets := thole.ForKind[gadget](sandboxtest.Client(t), gadgetKind)
	for name, write := range map[string]func(thole.Resource[gadget], *gadget) (*gadget, error){
		"applied":  func(r thole.Resource[gadget], g *gadget) (*gadget, error) { return r.Apply(ctx, g) },
		"upserted": func(r thole.Resource[gadget], g *gadget) (*gadget, error) { return r.Upsert(ctx, g) },
	} {
		g := newGadget(name)
		g.Spec.Replicas = 2
		testkit.Must(write(gadgets, g))
		testkit.Equal(t, name, storedGadget(t, name, "spec"), `{"public":true,"replicas":2}`)
		g.Status.ReadyReplicas = 1
		g.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: "True", Reason: "Up", LastTransitionTime: metav1.Now()}}
		testkit.Equal(t, name+" conditions", len(testkit.Must(write(gadgets.Status(), g)).Status.Conditions), 1)
	}
}

func TestTheStatusCanBeUpdatedWithRightsOnlyToIt(t *testing.T) {
	t.Parallel()
	c, _ := withRights(t, thole.Config{}, rule("strict.thole.dev", "gadgets/status", "get", "update"))
	a := testkit.Must(thole.ForKind[gadget](sandboxtest.Client(t), gadgetKind).Create(ctx, newGadget("a")))
	a.Status.ReadyReplicas = 3
	testkit.Equal(t, "ready", testkit.Must(thole.ForKind[gadget](c, gadgetKind).Status().Update(ctx, a)).Status.ReadyReplicas, 3)
}

func TestModifyWritesNoZeroThatABuiltInKindWouldDrop(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	testkit.Must(thole.For[corev1.Service](c).Create(ctx, testkit.FromYAML[corev1.Service](`{metadata: {name: a}, spec: {ports: [{port: 80}]}}`)))
	type service struct {
		Spec struct {
			Publish bool `json:"publishNotReadyAddresses"`
		} `json:"spec"`
	}
	testkit.Must(thole.ForKind[service](c, "svc").Modify(ctx, "a", func(*service) error { return nil }))
	testkit.Equal(t, "writes", p.Count(faultproxy.Verb("update")), 0)
}

func TestCreateOrUpdate(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	maps := thole.For[corev1.ConfigMap](c)
	set := func(name string, data ...string) string {
		stored, outcome, err := maps.CreateOrUpdate(ctx, name, func(m *corev1.ConfigMap) error {
			testkit.Equal(t, "what the edit is given", m.Kind+" "+m.Namespace+"/"+m.Name, "ConfigMap "+c.Namespace()+"/"+name)
			m.Data = configMap("", data...).Data
			return nil
		})
		testkit.Check(t, err)
		return fmt.Sprint(outcome, " ", stored.Data)
	}
	testkit.Equal(t, "first", set("a", "k", "1", "old", "2"), "created map[k:1 old:2]")
	testkit.Equal(t, "without a key", set("a", "k", "1"), "updated map[k:1]")
	testkit.Equal(t, "again", set("a", "k", "1"), "unchanged map[k:1]")
	testkit.Equal(t, "writes", p.Count(faultproxy.Writes), 2)

	direct := thole.For[corev1.ConfigMap](sandboxtest.Client(t))
	p.Inject(faultproxy.Before(func(faultproxy.Request) { testkit.Must(0, direct.Delete(ctx, "a")) }), faultproxy.Verb("update"), faultproxy.First(1))
	testkit.Equal(t, "deleted in between", set("a", "k", "2"), "created map[k:2]")
	p.Inject(faultproxy.Before(func(faultproxy.Request) { testkit.Must(direct.Create(ctx, configMap("b"))) }), faultproxy.Verb("create"), faultproxy.First(1))
	testkit.Equal(t, "created in between", set("b", "k", "3"), "updated map[k:3]")

	absent := apierrors.NewNotFound(corev1.Resource("secrets"), "other")
	_, outcome, err := maps.CreateOrUpdate(ctx, "c", func(*corev1.ConfigMap) error { return absent })
	testkit.Equal(t, "the edit's error", fmt.Sprint(outcome, err), fmt.Sprint(absent))

	type nameless struct {
		Spec struct {
			Replicas int `json:"replicas"`
		} `json:"spec"`
	}
	together(4, func(int) {
		if _, _, err := thole.ForKind[nameless](c, gadgetKind).CreateOrUpdate(ctx, "counted", func(g *nameless) error { g.Spec.Replicas++; return nil }); err != nil {
			t.Error(err)
		}
	})
	testkit.Equal(t, "after a race", storedGadget(t, "counted", "spec"), `{"public":true,"replicas":4}`)
}
