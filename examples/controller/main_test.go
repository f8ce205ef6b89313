package main

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/reconcile"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	// With no garbage collector, only the finalizer can withdraw vouchers.
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly(), sandboxtest.CRDs("config/crd.yaml"))
}

// shop is a namespace in which the user of the same name has the rights of config/role.yaml.
type shop struct {
	*testing.T
	admin     *thole.Client
	campaigns thole.Resource[Campaign]
}

func newShop(t *testing.T) shop {
	admin := sandboxtest.Client(t)
	role := testkit.FromYAML[rbacv1.ClusterRole](string(testkit.Must(os.ReadFile("config/role.yaml"))))
	testkit.Must(thole.For[rbacv1.ClusterRole](admin).Apply(t.Context(), role))
	testkit.Must(thole.For[rbacv1.RoleBinding](admin).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: admin.Namespace()}},
	}))
	return shop{t, admin, thole.ForKind[Campaign](admin, "campaigns.v1.shop.example.com")}
}

// replica is one process of the operator, behind a fault proxy.
type replica struct {
	proxy    *faultproxy.Proxy
	monitor  reconcile.Monitor
	failures atomic.Int64
	stop     func()
}

// Write counts the lines that the replica logs, which are its failures.
func (r *replica) Write(line []byte) (int, error) {
	r.failures.Add(1)
	return len(line), nil
}

func (s shop) start(inject func(*faultproxy.Proxy)) *replica {
	r, namespace := &replica{proxy: faultproxy.Start(s, sandboxtest.RESTConfig(s.T))}, s.admin.Namespace()
	inject(r.proxy)
	config := r.proxy.RESTConfig()
	config.Impersonate.UserName = namespace
	log := slog.New(slog.NewMultiHandler(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelError}), slog.NewTextHandler(s.Output(), nil)))
	c := testkit.Must(thole.Connect(thole.Config{REST: config, Namespace: namespace, AllowNamespaces: []string{namespace}, Logger: log}))
	testkit.Eventually(s, "the rights are in force", func() bool {
		_, err := thole.For[corev1.ConfigMap](c).List(s.Context())
		return err == nil
	})
	r.proxy.Forget()

	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx, c, &r.monitor); err != nil {
			s.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	s.Cleanup(func() {
		r.stop()
		if refused := r.proxy.Requests(func(q faultproxy.Request) bool { return q.Status == http.StatusForbidden }); len(refused) > 0 {
			s.Errorf("the rights did not allow %v", refused)
		}
	})
	testkit.Eventually(s, "the replica is ready", func() bool { return r.monitor.Ready() == nil })
	return r
}

func noFaults(*faultproxy.Proxy) {}

func createsVoucher(r faultproxy.Request) bool {
	return r.Verb == "create" && r.Resource == "configmaps"
}

func (s shop) create(spec CampaignSpec) {
	testkit.Must(s.campaigns.Create(s.Context(), &Campaign{ObjectMeta: metav1.ObjectMeta{Name: "sale"}, Spec: spec}))
}

func (s shop) edit(change func(*CampaignSpec)) {
	testkit.Must(s.campaigns.Modify(s.Context(), "sale", func(c *Campaign) error { change(&c.Spec); return nil }))
}

func (s shop) vouchers() []*corev1.ConfigMap {
	return testkit.Must(thole.For[corev1.ConfigMap](s.admin).List(s.Context(), thole.Labels(voucherLabel))).Items
}

func (s shop) settle(count int, discount string) {
	s.Helper()
	testkit.Eventually(s, "the campaign and its vouchers agree", func() bool {
		c, all := testkit.Must(s.campaigns.Get(s.Context(), "sale")), s.vouchers()
		ready := meta.FindStatusCondition(c.Status.Conditions, "Ready")
		return ready != nil && ready.ObservedGeneration == c.Generation && int(c.Status.Issued) == count &&
			len(all) == count && !slices.ContainsFunc(all, func(v *corev1.ConfigMap) bool { return v.Data["discountPercent"] != discount })
	})
}

func TestEachVoucherIsCreatedExactlyOnce(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		inject   func(*faultproxy.Proxy)
		refused  int
		failures int64
	}{
		"with the watch a second late": {inject: noFaults},
		"when writes fail": {refused: 1, failures: 2, inject: func(p *faultproxy.Proxy) {
			p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), createsVoucher, faultproxy.Nth(2))
			p.Inject(faultproxy.Refuse(http.StatusInternalServerError, 0), faultproxy.Writes, faultproxy.Path("/status"), faultproxy.First(1))
		}},
		"when a reply is lost": {failures: 1, inject: func(p *faultproxy.Proxy) { p.Inject(faultproxy.LoseReply(), createsVoucher, faultproxy.Nth(2)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			r := s.start(func(p *faultproxy.Proxy) {
				p.Inject(faultproxy.DelayEvents(time.Second), faultproxy.Watches)
				tc.inject(p)
			})
			s.create(CampaignSpec{Active: true, Vouchers: 5, DiscountPercent: 10})
			s.settle(5, "10")
			testkit.Check(t, thole.For[corev1.ConfigMap](s.admin).Delete(t.Context(), s.vouchers()[0].Name))
			s.settle(5, "10")
			s.edit(func(spec *CampaignSpec) { spec.Vouchers, spec.DiscountPercent = 2, 20 })
			s.settle(2, "20")
			testkit.Check(t, s.campaigns.Delete(t.Context(), "sale"))
			testkit.Eventually(t, "the campaign has gone", func() bool {
				_, err := s.campaigns.Get(t.Context(), "sale")
				return apierrors.IsNotFound(err)
			})

			testkit.Equal(t, "vouchers that outlived their campaign", len(s.vouchers()), 0)
			testkit.Equal(t, "vouchers created, with one replacement", r.proxy.Count(createsVoucher)-tc.refused, 6)
			testkit.Equal(t, "failures", r.failures.Load(), tc.failures)
		})
	}
}

func TestZerosOutweighTheDefaults(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	r := s.start(noFaults)
	s.create(CampaignSpec{DiscountPercent: 10})
	s.settle(0, "")
	s.edit(func(spec *CampaignSpec) { spec.Active, spec.Vouchers = true, 1 })
	s.settle(1, "10")
	testkit.Equal(t, "failures", r.failures.Load(), 0)
}

func TestTheSecondReplicaFinishesWhatTheFirstWasStoppedIn(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	first := s.start(func(p *faultproxy.Proxy) { p.Inject(faultproxy.StallReply(), createsVoucher, faultproxy.Nth(3)) })
	s.create(CampaignSpec{Active: true, Vouchers: 5, DiscountPercent: 10})
	testkit.Eventually(t, "the first replica is in the middle of its call", func() bool { return len(s.vouchers()) == 3 })
	second, leases := s.start(noFaults), faultproxy.Resource("leases")
	testkit.Eventually(t, "the second has asked for the Lease twice", func() bool { return second.proxy.Count(leases) >= 2 })
	testkit.Equal(t, "writes of the replica that waits", second.proxy.Count(faultproxy.Writes), 0)

	first.stop()
	s.settle(5, "10")
	testkit.Equal(t, "vouchers that the second has created", second.proxy.Count(createsVoucher), 2)

	s.edit(func(spec *CampaignSpec) { spec.EndsAt = &metav1.Time{Time: time.Now().Add(2 * time.Second)} })
	s.settle(0, "")
	counts := func() map[string]int32 {
		all := map[string]int32{}
		for _, event := range testkit.Must(thole.For[corev1.Event](s.admin).List(t.Context())).Items {
			all[event.Reason] = event.Count
		}
		return all
	}
	testkit.Eventually(t, "both controllers' Events are there, one of them repeated", func() bool {
		all := counts()
		return all["Ended"] == 1 && all["Issued"] >= 2
	})
	testkit.Equal(t, "failures of the first", first.failures.Load(), 0)
	testkit.Check(t, second.monitor.Healthy())
}
