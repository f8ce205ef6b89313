package release_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/exampletest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func ExamplePrepare() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	shop, err := chart.Loader{}.Load(ctx, chart.Source{Chart: "."})
	if err != nil {
		log.Fatal(err)
	}

	r, err := release.Prepare(ctx, c, shop, release.Options{Render: chart.Options{Release: "shop"}, ReuseValues: true})
	if err != nil {
		log.Fatal(err)
	}
	options := apply.Options{Prune: true}
	r.Configure(&options)
	result, err := apply.Run(ctx, c, r.Objects, options)

	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("changed:", result.Modified())
}

func TestExamplePrepare(t *testing.T) {
	example := exampletest.New(t, ExamplePrepare)
	t.Parallel()
	testkit.Check(t, os.CopyFS(example.Dir, fstest.MapFS{
		"Chart.yaml":       {Data: []byte("{apiVersion: v2, name: shop, version: 1.0.0}")},
		"templates/a.yaml": {Data: []byte(byChance)},
	}))
	example.Finishes(sandboxtest.Kubeconfig(t), "changed: true")
	example.Finishes(sandboxtest.Kubeconfig(t), "changed: false")
}
