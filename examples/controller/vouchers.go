package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/reconcile"
)

const finalizer, voucherLabel = "shop.example.com/withdraw-vouchers", "shop.example.com/voucher"

// supply gives a campaign its vouchers, and says so in its status.
func (o operator) supply(ctx context.Context, r reconcile.Request[Campaign]) (done reconcile.Result, err error) {
	campaign, want := r.Object, r.Object.Spec.Vouchers
	if !campaign.Spec.Active {
		want = 0
	}
	if err := o.issue(ctx, r, want); err != nil {
		return done, err
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Issued", ObservedGeneration: campaign.Generation}
	if !meta.SetStatusCondition(&campaign.Status.Conditions, ready) {
		return done, nil
	}
	campaign.Status.Issued = want
	if _, err := o.campaigns.In(r.Namespace).Status().Update(ctx, campaign); err != nil {
		return done, err
	}
	return done, o.record(ctx, campaign, "Issued", "Its vouchers match its spec.")
}

func (o operator) withdraw(ctx context.Context, r reconcile.Request[Campaign]) (reconcile.Result, error) {
	return reconcile.Result{}, o.issue(ctx, r, 0)
}

// issue corrects, deletes and creates vouchers, one ConfigMap each, until there are as many as wanted.
// Their names are generated, so only reading its own writes keeps it from creating too many.
func (o operator) issue(ctx context.Context, r reconcile.Request[Campaign], want int32) error {
	campaign, vouchers := r.Object, o.vouchers.In(r.Namespace)
	discount := fmt.Sprint(campaign.Spec.DiscountPercent)
	for voucher, err := range o.byOwner.Lookup(r.Snapshot, string(campaign.UID)) {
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
		voucher.GenerateName, voucher.Labels = campaign.Name+"-", map[string]string{voucherLabel: "true"}
		voucher.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(campaign, campaign.GroupVersionKind())}
		if _, err := vouchers.Create(ctx, voucher); err != nil {
			return err
		}
	}
	return nil
}
