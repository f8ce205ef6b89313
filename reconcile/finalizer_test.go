package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/reconcile"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestAFinalizerIsStoredFirstAndRemovedOnlyAfterTheCleanUp(t *testing.T) {
	t.Parallel()
	p, log, step := start(t), make(chan string, 100), 0
	maps, direct := thole.For[corev1.ConfigMap](p.c), thole.For[corev1.ConfigMap](sandboxtest.Client(t))
	finalizers := func() string { return fmt.Sprint(testkit.Must(direct.Get(t.Context(), "a")).Finalizers) }
	p.create("a")
	p.proxy.Inject(faultproxy.Before(func(faultproxy.Request) {
		testkit.Must(direct.Modify(t.Context(), "a", func(m *corev1.ConfigMap) error { m.Finalizers = []string{"example.com/theirs"}; return nil }))
	}), faultproxy.Verb("patch"), faultproxy.First(1))

	fn := func(_ context.Context, r request) (reconcile.Result, error) {
		log <- fmt.Sprint("call ", r.Name, " ", r.Object.Finalizers)
		return reconcile.Result{}, nil
	}
	cleanUp := func(_ context.Context, r request) (reconcile.Result, error) {
		log <- "clean up " + finalizers()
		switch step++; step {
		case 1:
			return reconcile.Result{}, errors.New("not yet")
		case 2:
			return reconcile.Result{RequeueAfter: time.Millisecond}, nil
		}
		p.patch("a", `{"data":{"cleaned":"yes"}}`)
		return reconcile.Result{}, nil
	}
	// One call must do both, since the finalizer's own write may be filtered out.
	deleted := reconcile.When(func(before, after *corev1.ConfigMap) bool {
		return !before.DeletionTimestamp.Equal(after.DeletionTimestamp)
	})
	p.run(t.Context(), reconcile.Options{Filters: []reconcile.Filter{deleted}}, reconcile.WithFinalizer(maps, "example.com/ours", fn, cleanUp))
	const both = "[example.com/theirs example.com/ours]"
	expect(t, log, "call a "+both)
	testkit.Check(t, direct.Delete(t.Context(), "a"))
	expect(t, log, "clean up "+both, "clean up "+both, "clean up "+both)
	testkit.Eventually(t, "only the other finalizer is left", func() bool { return finalizers() == "[example.com/theirs]" })
	p.patch("a", `{"metadata":{"finalizers":null}}`)
	p.create("b")
	expect(t, log, "call b [example.com/ours]")
}
