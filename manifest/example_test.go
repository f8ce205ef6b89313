package manifest_test

import (
	"fmt"
	"log"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/manifest"
)

func ExampleLoad() {
	embedded := fstest.MapFS{"deploy/web.yaml": {Data: []byte("apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n")}}

	objects, err := manifest.Load(embedded, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
	if err != nil {
		log.Fatal(err)
	}
	for _, o := range objects {
		fmt.Println(o.GetKind(), o.GetName(), "from", o.Source, "named at", o.Locate("metadata", "name"))
	}
	// Output:
	// Service web from deploy/web.yaml:1 named at deploy/web.yaml:4
	// Namespace shop from <value 1> named at <value 1>
}
