package main

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/reconcile"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	// With no garbage collector, only the finalizer can withdraw vouchers.
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly(), sandboxtest.CRDs("../shop/promotion-crd.yaml"))
}

func TestEachVoucherIsCreatedExactlyOnce(t *testing.T) {
	creates := faultproxy.Verb("create")
	cases := map[string]struct {
		inject  func(*faultproxy.Proxy)
		refused int
		errors  int64
	}{
		"with the watch a second late": {inject: func(*faultproxy.Proxy) {}},
		"when writes fail": {refused: 1, errors: 2, inject: func(p *faultproxy.Proxy) {
			p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), creates, faultproxy.Nth(2))
			p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Writes, faultproxy.Path("/status"), faultproxy.First(1))
		}},
		"when a reply is lost": {errors: 1, inject: func(p *faultproxy.Proxy) { p.Inject(faultproxy.LoseReply(), creates, faultproxy.Nth(2)) }},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, direct := t.Context(), sandboxtest.Client(t)
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			eventually := func(what string, holds func() bool) {
				t.Helper()
				for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
					if time.Now().After(deadline) {
						t.Fatalf("gave up waiting until %s", what)
					}
				}
			}
			proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
			proxy.Inject(faultproxy.DelayEvents(time.Second), faultproxy.Watches)
			tc.inject(proxy)
			c, err := thole.Connect(thole.Config{REST: proxy.RESTConfig(), AllowNamespaces: []string{direct.Namespace()}})
			check(err)
			var failures atomic.Int64
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			running.Go(func() {
				if err := run(ctx, c, func(_ reconcile.Key, err error) { failures.Add(1); t.Log(err) }); err != nil {
					t.Error(err)
				}
			})

			promotions := thole.ForKind[promotion](direct, "promotions")
			vouchers := func() []*corev1.ConfigMap {
				list, err := thole.For[corev1.ConfigMap](direct).List(ctx, thole.Labels(voucherLabel))
				check(err)
				return list.Items
			}
			settle := func(count int, discount string) {
				t.Helper()
				eventually("the promotion and its vouchers agree", func() bool {
					p, err := promotions.Get(ctx, "sale")
					check(err)
					all := vouchers()
					return p.Status.ObservedGeneration == p.Generation && p.Status.Issued == count && meta.IsStatusConditionTrue(p.Status.Conditions, "Ready") &&
						len(all) == count && !slices.ContainsFunc(all, func(v *corev1.ConfigMap) bool { return v.Data["discountPercent"] != discount })
				})
			}

			sale := &promotion{}
			sale.Name, sale.Spec.Vouchers, sale.Spec.DiscountPercent = "sale", 5, 10
			_, err = promotions.Create(ctx, sale)
			check(err)
			settle(5, "10")
			check(thole.For[corev1.ConfigMap](direct).Delete(ctx, vouchers()[0].Name))
			settle(5, "10")
			_, err = promotions.Modify(ctx, "sale", func(p *promotion) error { p.Spec.Vouchers, p.Spec.DiscountPercent = 2, 20; return nil })
			check(err)
			settle(2, "20")
			check(promotions.Delete(ctx, "sale"))
			eventually("the promotion has gone", func() bool { _, err := promotions.Get(ctx, "sale"); return apierrors.IsNotFound(err) })

			if left := len(vouchers()); left != 0 {
				t.Errorf("%d vouchers outlived their promotion", left)
			}
			if got := proxy.Count(creates) - tc.refused; got != 6 {
				t.Errorf("%d vouchers were created, want five and one replacement", got)
			}
			if got := failures.Load(); got != tc.errors {
				t.Errorf("%d calls failed, want %d", got, tc.errors)
			}
		})
	}
}
