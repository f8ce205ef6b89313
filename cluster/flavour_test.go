package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFlavourAndLocality(t *testing.T) {
	const own = "192.168.1.5"
	for _, test := range []struct {
		want                           string
		node, label, provider, address string // no node means that nodes are forbidden
		version, host, context         string
	}{
		{want: "kind true", node: "dev-control-plane", provider: "kind://docker/dev/dev-control-plane"},
		{want: "kind false", node: "dev-control-plane", provider: "kind://docker/dev/dev-control-plane", host: "build.invalid"},
		{want: "docker-desktop true", node: "docker-desktop", host: "kubernetes.docker.internal"},
		{want: "docker-desktop true", node: "desktop-control-plane", provider: "kind://docker/desktop/desktop-control-plane"},
		{want: "k3d true", node: "k3d-dev-server-0", provider: "k3s://k3d-dev-server-0", host: "0.0.0.0"},
		{want: "k3s true", node: "laptop", provider: "k3s://laptop", address: own},
		{want: "k3s ?", node: "behind-a-tunnel", provider: "k3s://behind-a-tunnel", address: "10.1.1.1"},
		{want: "k3s false", node: "edge", provider: "k3s://edge", host: "10.1.1.1"},
		{want: "minikube true", node: "m", label: "minikube.k8s.io/name", host: "192.168.49.2"},
		{want: "microk8s true", node: "laptop", label: "microk8s.io/cluster", host: own, address: own},
		{want: "gke false", node: "n", label: "cloud.google.com/gke-nodepool"},
		{want: "eks false", node: "n", label: "eks.amazonaws.com/nodegroup"},
		{want: "aks false", node: "n", label: "kubernetes.azure.com/cluster"},
		{want: "sandbox true", node: "n", label: "thole.dev/sandbox", host: "::1"},
		{want: "other ?", node: "n", provider: "aws:///zone/i-1", context: "kind-production"},
		{want: "gke false", version: "v1.33.5-gke.1201000"},
		{want: "eks false", version: "v1.33.5-eks-113cf36"},
		{want: "aks false", host: "shop.hcp.westeurope.azmk8s.io"},
		{want: "k3d true", version: "v1.33.5+k3s1", context: "k3d-dev"},
		{want: "kind true", context: "kind-dev"},
		{want: "? false", context: "kind-dev", host: "203.0.113.7"},
		{want: "? ?", context: "production"},
	} {
		e := evidence{version: test.version, host: cmp.Or(test.host, "127.0.0.1"), context: test.context, own: []netip.Addr{netip.MustParseAddr(own)}}
		if test.node == "" {
			e.nodes.Err = errors.New("forbidden")
		} else {
			e.nodes.Value = []*corev1.Node{{
				ObjectMeta: metav1.ObjectMeta{Name: test.node, Labels: map[string]string{test.label: "true"}},
				Spec:       corev1.NodeSpec{ProviderID: test.provider},
				Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: test.address}}},
			}}
		}
		show := func(value string, err error) string {
			if err != nil {
				return "?"
			}
			return value
		}
		flavour, flavourErr := e.flavour()
		local, localErr := e.local(flavour)
		if got := show(string(flavour), flavourErr) + " " + show(fmt.Sprint(local), localErr); got != test.want {
			t.Errorf("got %s for %+v", got, test)
		}
	}
}
