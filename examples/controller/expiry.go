package main

import (
	"context"
	"time"

	"github.com/thole-dev/thole/reconcile"
)

// expire makes a campaign inactive once its end has come.
func (o operator) expire(ctx context.Context, r reconcile.Request[Campaign]) (done reconcile.Result, err error) {
	campaign := r.Object
	if campaign == nil || !campaign.Spec.Active || campaign.Spec.EndsAt == nil {
		return done, nil
	}
	if left := time.Until(campaign.Spec.EndsAt.Time); left > 0 {
		return reconcile.Result{RequeueAfter: left}, nil
	}
	campaign.Spec.Active = false
	if _, err := o.campaigns.In(r.Namespace).Update(ctx, campaign); err != nil {
		return done, err
	}
	return done, o.record(ctx, campaign, "Ended", "Its time is up.")
}
