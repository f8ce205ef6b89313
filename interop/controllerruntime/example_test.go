package controllerruntime_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/interop/controllerruntime"
	"github.com/thole-dev/thole/sandbox"
)

func ExampleConfigure() {
	ctx, cancel := context.WithCancel(context.Background())
	cluster, err := sandbox.Start(ctx, sandbox.Options{APIServerOnly: true})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = cluster.Stop() }()
	defer cancel()
	config := cluster.RESTConfig()

	mgr, err := ctrl.NewManager(config, controllerruntime.Configure(ctrl.Options{Scheme: scheme}))
	if err != nil {
		log.Panic(err)
	}
	go func() { _ = mgr.Start(ctx) }()
	mgr.GetCache().WaitForCacheSync(ctx)

	c := mgr.GetClient()
	for range 3 {
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "child-"}}
		if err := c.Create(ctx, child); err != nil {
			log.Panic(err)
		}
		var children corev1.ConfigMapList
		err := c.List(ctx, &children, client.InNamespace("default")) // from the cache, which has the child already
		fmt.Println(len(children.Items), err)
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
	// 3 <nil>
}
