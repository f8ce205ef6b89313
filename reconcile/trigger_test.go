package reconcile_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
)

func TestFiltersSeeTheOldAndTheNewObject(t *testing.T) {
	t.Parallel()
	p, log := start(t), make(chan string, 100)
	sets := thole.For[appsv1.ReplicaSet](p.c)
	query := live.Track(p.view, sets)
	relabelled := reconcile.When(func(before, after *appsv1.ReplicaSet) bool { return before.Labels["tier"] != after.Labels["tier"] })
	asked := make(chan struct{}, 100)
	spy := reconcile.When(func(_, _ *appsv1.ReplicaSet) bool { asked <- struct{}{}; return true })
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		testkit.Must(0, reconcile.Run(t.Context(), p.view, query, func(_ context.Context, r reconcile.Request[appsv1.ReplicaSet]) (reconcile.Result, error) {
			log <- fmt.Sprint(r.Name, " ", r.Object != nil)
			return reconcile.Result{}, nil
		}, reconcile.Options{Filters: []reconcile.Filter{spy, reconcile.AnyOf(reconcile.GenerationChanged(), relabelled)}}))
	})
	create := func(name string) {
		testkit.Must(sets.Create(t.Context(), testkit.FromYAML[appsv1.ReplicaSet](`{metadata: {name: `+name+`, finalizers: [example.com/wait]},
			spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b}]}}}}`)))
		expect(t, log, name+" true")
	}
	patch := func(r thole.Resource[appsv1.ReplicaSet], patch string) {
		testkit.Must(r.Patch(t.Context(), "a", types.MergePatchType, []byte(patch)))
	}
	create("a")
	patch(sets.Status(), `{"status":{"replicas":1}}`)
	receive(t, asked)
	create("b") // A call for the status would have come first.
	patch(sets, `{"spec":{"replicas":3}}`)
	expect(t, log, "a true")
	patch(sets, `{"metadata":{"labels":{"tier":"web"}}}`)
	expect(t, log, "a true")
	testkit.Check(t, sets.Delete(t.Context(), "a"))
	expect(t, log, "a true")
	patch(sets, `{"metadata":{"finalizers":null}}`)
	expect(t, log, "a false")
}

func TestAKindWithoutGenerationsIsNotFilteredByThem(t *testing.T) {
	t.Parallel()
	p, calls := start(t), make(chan string, 100)
	p.create("a")
	p.run(t.Context(), reconcile.Options{Filters: []reconcile.Filter{reconcile.GenerationChanged()}}, tell(calls))
	expect(t, calls, "a true")
	p.patch("a", `{"data":{"k":"v"}}`)
	expect(t, calls, "a true")
}

func TestATriggerHasFiltersOfItsOwn(t *testing.T) {
	t.Parallel()
	p, calls, asked := start(t), make(chan string, 100), make(chan struct{}, 100)
	secrets := thole.For[corev1.Secret](p.c)
	named := reconcile.Map(live.Track(p.view, secrets), func(s *corev1.Secret) []reconcile.Key { return []reconcile.Key{{Namespace: s.Namespace, Name: s.Name}} })
	rotated := reconcile.When(func(before, after *corev1.Secret) bool {
		asked <- struct{}{}
		return string(before.Data["key"]) != string(after.Data["key"])
	})
	testkit.Must(secrets.Create(t.Context(), testkit.FromYAML[corev1.Secret](`{metadata: {name: s}}`)))
	p.run(t.Context(), reconcile.Options{Triggers: []reconcile.Trigger{named.Filtered(rotated)}}, tell(calls))
	expect(t, calls, "s false")
	testkit.Must(secrets.Patch(t.Context(), "s", types.MergePatchType, []byte(`{"stringData":{"other":"1"}}`)))
	receive(t, asked)
	p.create("marker")
	expect(t, calls, "marker true")
	testkit.Must(secrets.Patch(t.Context(), "s", types.MergePatchType, []byte(`{"stringData":{"key":"1"}}`)))
	expect(t, calls, "s false")
}

func TestAChannelIsReadEvenBeforeTheElectionIsWon(t *testing.T) {
	t.Parallel()
	first, second := start(t), start(t)
	calls, keys := make(chan string, 100), make(chan reconcile.Key)
	resign := first.holdLease()
	second.run(t.Context(), reconcile.Options{Election: second.election(), Triggers: []reconcile.Trigger{reconcile.Channel(keys)}}, tell(calls))
	keys <- reconcile.Key{Namespace: second.c.Namespace(), Name: "early"}
	resign()
	expect(t, calls, "early false")
	keys <- reconcile.Key{Namespace: second.c.Namespace(), Name: "late"}
	close(keys)
	expect(t, calls, "late false")
	second.create("a")
	expect(t, calls, "a true")
}

func TestAClusterScopedObjectHasOneKey(t *testing.T) {
	t.Parallel()
	p, calls, keys := start(t), make(chan string, 100), make(chan reconcile.Key, 1)
	nodes := live.Track(p.view, thole.For[corev1.Node](p.c))
	keys <- reconcile.Key{Namespace: "any", Name: "n1"}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		testkit.Must(0, reconcile.Run(t.Context(), p.view, nodes, func(_ context.Context, r reconcile.Request[corev1.Node]) (reconcile.Result, error) {
			calls <- r.String()
			return reconcile.Result{}, nil
		}, reconcile.Options{Triggers: []reconcile.Trigger{reconcile.Channel(keys)}}))
	})
	expect(t, calls, "n1")
}
