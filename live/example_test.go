package live_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/live"
	"github.com/thole-dev/thole/sandbox"
)

// connect starts a cluster for one example.
func connect(ctx context.Context) (c *thole.Client, stop func()) {
	cluster, err := sandbox.Start(ctx, sandbox.Options{APIServerOnly: true})
	if err != nil {
		log.Panic(err)
	}
	if c, err = thole.Connect(thole.Config{Kubeconfig: cluster.Kubeconfig()}); err != nil {
		log.Panic(err)
	}
	return c, func() { _ = cluster.Stop() }
}

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	c, stop := connect(ctx)
	defer stop()
	defer cancel()

	configs := thole.For[corev1.ConfigMap](c)
	view := live.NewView(c)
	liveConfigs := live.Track(view, configs, thole.Labels("team"))
	byTeam := liveConfigs.Index(func(m *corev1.ConfigMap) []string { return []string{m.Labels["team"]} })
	go func() { _ = view.Run(ctx) }()
	if err := view.Wait(ctx); err != nil {
		log.Panic(err)
	}

	prices := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "prices", Labels: map[string]string{"team": "shop"}}}
	if _, err := configs.Create(ctx, prices); err != nil {
		log.Panic(err)
	}
	for config, err := range byTeam.Lookup(view.Snapshot(), "shop") { // holds the write already
		fmt.Println(config.Name, err)
	}

	for prev, next := range view.Updates(ctx) {
		for change := range liveConfigs.Changes(prev, next) {
			fmt.Println(change.Type, change.Name)
		}
		cancel()
	}

	ctx, cancel = context.WithCancel(context.Background())
	defer cancel()
	for event, err := range live.Watch(ctx, configs, thole.Labels("team=shop")) {
		switch {
		case live.IsPassing(err):
			log.Print(err) // The watch goes on.
		case err != nil:
			log.Panic(err)
		case event.Type == live.Synced:
			return
		default:
			fmt.Println("watched", event.Type, event.Object.Name)
		}
	}
	// Output:
	// prices <nil>
	// added prices
	// watched added prices
}
