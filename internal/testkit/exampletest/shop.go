package exampletest

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// Shop returns the kubeconfig of a private cluster with the Deployment shop/web.
func Shop(t *testing.T) string {
	t.Helper()
	c := sandboxtest.Client(t, sandboxtest.Private())
	if _, err := thole.For[corev1.Namespace](c).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}); err != nil {
		t.Fatal(err)
	}
	labels := map[string]string{"app": "web"}
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "registry.invalid/web:1"}}},
		},
	}}
	if _, err := thole.For[appsv1.Deployment](c).In("shop").Create(t.Context(), web); err != nil {
		t.Fatal(err)
	}
	return sandboxtest.Kubeconfig(t, sandboxtest.Private())
}
