// Command controller keeps each Promotion of the example shop supplied with
// vouchers, one ConfigMap each. Their names are generated, so only reading its
// own writes keeps it from issuing too many.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
)

const finalizer, voucherLabel = "shop.example.com/withdraw-vouchers", "shop.example.com/voucher"

type promotion struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DiscountPercent int `json:"discountPercent"`
		Vouchers        int `json:"vouchers"`
	} `json:"spec"`
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Issued             int                `json:"issued"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

type controller struct {
	promotions thole.Resource[promotion]
	vouchers   thole.Resource[corev1.ConfigMap]
	byOwner    *live.Index[corev1.ConfigMap]
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	c, err := thole.Connect(thole.Config{})
	if err == nil {
		err = run(ctx, c, func(key reconcile.Key, err error) { log.Print(key, ": ", err) })
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *thole.Client, onError func(reconcile.Key, error)) error {
	k := controller{promotions: thole.ForKind[promotion](c, "promotions.shop.example.com"), vouchers: thole.For[corev1.ConfigMap](c)}
	view := live.NewView(c, live.Interval(50*time.Millisecond))
	promotions := live.Track(view, k.promotions.AllNamespaces())
	vouchers := live.Track(view, k.vouchers.AllNamespaces(), thole.Labels(voucherLabel))
	k.byOwner = vouchers.Index(reconcile.OwnerUIDs)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Run(ctx) })
	group.Go(func() error {
		return reconcile.Run(ctx, view, promotions, k.reconcile, reconcile.Options{
			Workers: 4, Triggers: []reconcile.Trigger{reconcile.Owned(vouchers)}, OnError: onError,
		})
	})
	return group.Wait()
}

func (k controller) reconcile(ctx context.Context, r reconcile.Request[promotion]) (done reconcile.Result, err error) {
	p, promotions := r.Object, k.promotions.In(r.Namespace)
	switch {
	case p == nil:
		return done, nil
	case p.DeletionTimestamp != nil:
		if err = k.issue(ctx, r.Snapshot, p, 0); err == nil && slices.Contains(p.Finalizers, finalizer) {
			p.Finalizers = slices.DeleteFunc(p.Finalizers, func(f string) bool { return f == finalizer })
			_, err = promotions.Update(ctx, p)
		}
		return done, err
	case !slices.Contains(p.Finalizers, finalizer):
		p.Finalizers = append(p.Finalizers, finalizer)
		_, err = promotions.Update(ctx, p)
		return done, err // The write is a change, so another call follows.
	}
	if err = k.issue(ctx, r.Snapshot, p, p.Spec.Vouchers); err != nil {
		return done, err
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Issued", ObservedGeneration: p.Generation}
	if meta.SetStatusCondition(&p.Status.Conditions, ready) {
		p.Status.ObservedGeneration, p.Status.Issued = p.Generation, p.Spec.Vouchers
		_, err = promotions.Status().Update(ctx, p)
	}
	return done, err
}

// issue corrects, withdraws and creates vouchers until the promotion has as many as it wants.
func (k controller) issue(ctx context.Context, s *live.Snapshot, p *promotion, want int) error {
	vouchers, discount := k.vouchers.In(p.Namespace), strconv.Itoa(p.Spec.DiscountPercent)
	for voucher, err := range k.byOwner.Lookup(s, string(p.UID)) {
		switch want--; {
		case err != nil:
		case want < 0:
			err = vouchers.Delete(ctx, voucher.Name, thole.IfUID(voucher.UID), thole.IgnoreAbsent())
		case voucher.Data["discountPercent"] != discount:
			voucher.Data = map[string]string{"discountPercent": discount}
			_, err = vouchers.Update(ctx, voucher)
		}
		if err != nil {
			return err
		}
	}
	for range want {
		voucher := &corev1.ConfigMap{Data: map[string]string{"discountPercent": discount}}
		voucher.GenerateName, voucher.Labels = p.Name+"-", map[string]string{voucherLabel: "true"}
		voucher.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(p, p.GroupVersionKind())}
		if _, err := vouchers.Create(ctx, voucher); err != nil {
			return err
		}
	}
	return nil
}
