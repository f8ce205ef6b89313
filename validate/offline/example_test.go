package offline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/validate/offline"
)

func ExampleObjects() {
	ctx := context.Background()
	objects, err := manifest.Load([]byte("apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: nightly}"))
	if err != nil {
		log.Fatal(err)
	}
	result, err := offline.Objects(ctx, objects, offline.Options{KubeVersion: "1.34"})
	if err != nil {
		log.Fatal(err)
	}
	for _, fault := range result.Faults {
		fmt.Println(fault)
	}
	fmt.Println("not checked:", len(result.NotChecked))
	// Output:
	// <bytes>:1: CronJob nightly: apiVersion: CronJob in batch/v1beta1 was removed in Kubernetes 1.25; use batch/v1
	// not checked: 0
}
