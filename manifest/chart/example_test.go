package chart_test

import (
	"context"
	"fmt"
	"log"

	"github.com/thole-dev/thole/manifest/chart"
)

func Example() {
	ctx := context.Background()
	c, err := chart.Loader{}.Load(ctx, chart.Source{Chart: "../../examples/chart"})
	if err != nil {
		log.Fatal(err)
	}
	values, err := chart.Values{Set: []string{"replicas=3"}}.Merge(ctx)
	if err != nil {
		log.Fatal(err)
	}
	result, err := c.Render(ctx, chart.Options{Release: "hello", Namespace: "shop", Values: values})
	if err != nil {
		log.Fatal(err)
	}
	for _, o := range result.Objects {
		fmt.Println(o.GetKind(), o.GetName())
	}
	fmt.Print(result.Notes)
	// Output:
	// Secret hello
	// Deployment hello
	// Follow it with: thole logs -f deploy/hello -n shop
}
