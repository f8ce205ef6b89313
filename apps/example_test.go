package apps_test

import (
	"context"
	"fmt"
	"log"

	"github.com/thole-dev/thole/apps"
)

func ExampleWalk() {
	ctx := context.Background()
	checkout, err := apps.OpenCheckout("../examples", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer checkout.Close()
	for e, err := range apps.Walk(ctx, apps.Entry("fleet/cluster", "default", "root"), checkout.Env()) {
		fmt.Println(e.Application.ID, len(e.Objects), err)
	}
	// Output:
	// Entry default/root 0 <nil>
	// Kustomization default/base 1 <nil>
	// Kustomization default/web 0 <nil>
	// HelmRelease fleet/hello 2 <nil>
}
