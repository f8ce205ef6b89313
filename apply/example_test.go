package apply_test

import (
	"context"
	"embed"
	"fmt"
	"log"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/manifest"
)

//go:embed testdata/stored/input.yaml
var embedded embed.FS

func ExampleRun() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	objects, err := manifest.Load(embedded)
	if err != nil {
		log.Fatal(err)
	}
	result, err := apply.Run(ctx, c, objects, apply.Options{Set: "shop", Prune: true, Wait: true})
	if result != nil {
		for _, change := range result.Changes {
			fmt.Println(change.ID, change.Action, change.Note)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNewPlan() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	objects, err := manifest.Load("deploy")
	if err != nil {
		log.Fatal(err)
	}
	plan, err := apply.NewPlan(ctx, c, objects, apply.Options{Set: "shop", Prune: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range plan.Changes {
		fmt.Print(change.Diff())
	}
	if plan.Count(apply.Pruned) <= 3 {
		_, err = plan.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}
