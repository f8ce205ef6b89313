package status_test

import (
	"context"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/status"
)

func ExampleOf() {
	job := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "batch/v1", "kind": "Job",
		"spec":   map[string]any{"completions": int64(3)},
		"status": map[string]any{"succeeded": int64(1)},
	}}
	fmt.Println(status.Of(job))
	// Output: updating: 1 of 3 completed
}

func ExampleWait() {
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	web := status.Target{Kind: appsv1.SchemeGroupVersion.WithKind("Deployment"), Namespace: "shop", Name: "web"}
	results, err := status.Wait(ctx, c, []status.Target{web}, status.WaitOptions{
		Progress: func(_ int, r status.Result) { fmt.Println(r) },
	})
	if err != nil {
		fmt.Println(err, results[0].Log)
	}
}
