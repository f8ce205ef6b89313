package workload_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/workload"
)

func ExampleList() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	rollouts := workload.Kind{GroupKind: schema.GroupKind{Group: "argoproj.io", Kind: "Rollout"}}
	found, err := workload.List(ctx, c, workload.Options{Namespace: "shop", Kinds: []workload.Kind{rollouts}})
	if err != nil {
		log.Fatal(err)
	}
	for _, w := range found {
		fmt.Println(w.ID, w.Status, w.Containers)
	}
}
