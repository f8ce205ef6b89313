package sandboxtest_test

// This file also runs by itself in a module outside this one: see scripts/check-install.

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestSettings(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t) // In a namespace of its own.

	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
	stored, err := thole.For[corev1.ConfigMap](c).Create(t.Context(), settings)
	if err != nil || stored.Namespace != c.Namespace() {
		t.Fatalf("got %v, %v", stored, err)
	}
}
