// Command controller is an operator with two controllers. One keeps each Campaign supplied with
// vouchers, and the other ends it when its time is up. Of several replicas, one leads.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/reconcile"
)

func main() {
	listen := flag.String("listen", "localhost:8081", "the address for /healthz, /readyz and /metrics")
	flag.Parse()
	c, err := thole.Connect(thole.Config{FieldManager: "campaign-controller"})
	if err != nil {
		log.Fatal(err)
	}
	var monitor reconcile.Monitor
	server := &http.Server{Addr: *listen, Handler: monitor.Handler(), ReadHeaderTimeout: 10 * time.Second}
	go func() { log.Fatal(server.ListenAndServe()) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, c, &monitor)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

type operator struct {
	client    *thole.Client
	campaigns thole.Resource[Campaign]
	vouchers  thole.Resource[corev1.ConfigMap]
	byOwner   *live.Index[corev1.ConfigMap]
}

func run(ctx context.Context, c *thole.Client, monitor *reconcile.Monitor) error {
	o := operator{client: c, campaigns: thole.ForKind[Campaign](c, "campaigns.v1.shop.example.com"), vouchers: thole.For[corev1.ConfigMap](c)}
	view := live.NewView(c)
	campaigns := live.Track(view, o.campaigns.AllNamespaces())
	vouchers := live.Track(view, o.vouchers.AllNamespaces(), thole.Labels(voucherLabel))
	o.byOwner = vouchers.Index(reconcile.OwnerUIDs)
	election := &reconcile.Election{Client: c, Name: "campaign-controller"}
	specChanged := []reconcile.Filter{reconcile.GenerationChanged()}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Run(ctx) })
	group.Go(func() error {
		return reconcile.Run(ctx, view, campaigns, reconcile.WithFinalizer(o.campaigns, finalizer, o.supply, o.withdraw), reconcile.Options{
			Name: "vouchers", Workers: 4, Timeout: time.Minute, Election: election, Monitor: monitor,
			Filters: specChanged, Triggers: []reconcile.Trigger{reconcile.Owned(vouchers)},
		})
	})
	group.Go(func() error {
		return reconcile.Run(ctx, view, campaigns, o.expire, reconcile.Options{Name: "expiry", Election: election, Monitor: monitor, Filters: specChanged})
	})
	return group.Wait()
}

func (o operator) record(ctx context.Context, campaign *Campaign, reason, message string) error {
	ref, err := thole.ReferenceTo(campaign)
	if err != nil {
		return err
	}
	return o.client.RecordEvent(ctx, thole.Event{Object: ref, Reason: reason, Message: message})
}
