package thole_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestOnlySafeRequestsAreRepeated(t *testing.T) {
	t.Parallel()
	type maps = thole.Resource[corev1.ConfigMap]
	errOf := func(_ any, err error) error { return err }
	calls := map[string]struct {
		safe bool
		call func(r maps, old *corev1.ConfigMap) error
	}{
		"get":     {true, func(r maps, _ *corev1.ConfigMap) error { return errOf(r.Get(ctx, "old")) }},
		"list":    {true, func(r maps, _ *corev1.ConfigMap) error { return errOf(r.List(ctx)) }},
		"apply":   {true, func(r maps, _ *corev1.ConfigMap) error { return errOf(r.Apply(ctx, configMap("new"))) }},
		"dry run": {true, func(r maps, _ *corev1.ConfigMap) error { return r.Delete(ctx, "old", thole.DryRun()) }},
		"delete by UID": {true, func(r maps, old *corev1.ConfigMap) error {
			return r.Delete(ctx, "old", thole.IfUID(old.UID), thole.IgnoreAbsent())
		}},
		"create": {false, func(r maps, _ *corev1.ConfigMap) error { return errOf(r.Create(ctx, configMap("new"))) }},
		"update": {false, func(r maps, old *corev1.ConfigMap) error { return errOf(r.Update(ctx, old)) }},
		"patch": {false, func(r maps, _ *corev1.ConfigMap) error {
			return errOf(r.Patch(ctx, "old", types.JSONPatchType, []byte("[]")))
		}},
		"delete": {false, func(r maps, _ *corev1.ConfigMap) error { return r.Delete(ctx, "old") }},
	}
	for faultName, f := range map[string]struct {
		fault        faultproxy.Fault
		safe, unsafe bool // whether such a call is repeated
	}{
		"429":        {faultproxy.Refuse(429, 0), true, true},
		"lost reply": {faultproxy.LoseReply(), true, false},
		"cut body":   {faultproxy.CutAfter(5), true, false},
		"503":        {faultproxy.Refuse(503, 0), true, false},
		"500":        {faultproxy.Refuse(500, 0), false, false},
	} {
		for callName, c := range calls {
			t.Run(faultName+" of "+callName, func(t *testing.T) {
				t.Parallel()
				client, p := proxied(t, thole.Config{})
				r := thole.For[corev1.ConfigMap](client)
				old := testkit.Must(r.Create(ctx, configMap("old")))
				p.Forget()
				p.Inject(f.fault, faultproxy.First(1))
				err := c.call(r, old)
				if repeated := c.safe && f.safe || f.unsafe; repeated {
					testkit.Check(t, err)
					testkit.Equal(t, "requests", p.Count(), 2)
				} else {
					failsWith(t, err, func(err error) bool { return err != nil })
					testkit.Equal(t, "requests", p.Count(), 1)
				}
			})
		}
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	testkit.Check(t, c.ReloadKinds(ctx))
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	rule := p.Inject(faultproxy.Refuse(429, time.Hour))
	go func() {
		for rule.Hits() == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(2 * time.Second) // Its own backoff would try five times in this.
		cancel()
	}()
	_, err := thole.For[corev1.Pod](c).Get(short, "a")
	failsWith(t, err, is(context.Canceled))
	failsWith(t, err, apierrors.IsTooManyRequests)
	testkit.Equal(t, "requests", rule.Hits(), 1)
}

func TestAStalledRequestHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	c, p := proxied(t, thole.Config{})
	testkit.Check(t, c.ReloadKinds(ctx))
	p.Inject(faultproxy.Stall(), func(r faultproxy.Request) bool { return r.Resource != "configmaps" })
	stalled, cancel := context.WithCancel(ctx)
	together(3, func(i int) {
		switch i {
		case 0:
			failsWith(t, c.ReloadKinds(stalled), is(context.Canceled))
		case 1:
			failsWith(t, thole.For[corev1.Secret](c).Delete(stalled, "a"), is(context.Canceled))
		default:
			defer cancel()
			for p.Open() < 3 {
				time.Sleep(10 * time.Millisecond)
			}
			testkit.Must(thole.For[corev1.ConfigMap](c).Create(ctx, configMap("a")))
		}
	})
}
