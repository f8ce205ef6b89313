package apply_test

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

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

func ExampleReadPlan() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	objects, err := manifest.Load(strings.NewReader("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"))
	if err != nil {
		log.Fatal(err)
	}
	plan, err := apply.NewPlan(ctx, c, objects, apply.Options{Set: "shop", Prune: true})
	if err != nil {
		log.Fatal(err)
	}
	var file bytes.Buffer
	passphrase := os.Getenv("PLAN_KEY")
	if err := plan.Save(ctx, &file, passphrase); err != nil {
		log.Fatal(err)
	}

	// After the review:
	saved, err := apply.ReadPlan(&file)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := saved.Run(ctx, c, passphrase, apply.Options{Wait: true}); errors.Is(err, apply.ErrStalePlan) {
		log.Fatal("review it again: ", err)
	} else if err != nil {
		log.Fatal(err)
	}
	revisions, err := apply.History(ctx, c, "", "shop")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(revisions[0].Number, revisions[0].Outcome)
}
