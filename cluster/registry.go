package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole"
)

// A Registry is an image registry that belongs to a development cluster. Its
// fields are those of KEP-1755; each host is HOST:PORT.
type Registry struct {
	// Host is where to push to, from outside the cluster.
	Host string `json:"host,omitempty"`
	// HostFromClusterNetwork, if set, is where pods reach it.
	HostFromClusterNetwork string `json:"hostFromClusterNetwork,omitempty"`
	// HostFromContainerRuntime, if set, is what image names in pods must say.
	HostFromContainerRuntime string `json:"hostFromContainerRuntime,omitempty"`
	// Help is the URL of instructions. A cluster whose registry is not set up may give nothing else.
	Help string `json:"help,omitempty"`
}

var errMalformed = errors.New("malformed")

// findRegistry says "none" only if it could look in every place.
func findRegistry(ctx context.Context, c *thole.Client, nodes Fact[[]*corev1.Node]) (*Registry, error) {
	declared, declaredErr := declaredRegistry(ctx, c)
	if isFailure(declaredErr) {
		return nil, declaredErr
	}
	if declared != nil && declared.Host != "" {
		return declared, nil
	}
	addOn, addOnErr := microK8sRegistry(ctx, c)
	if isFailure(addOnErr) {
		return nil, addOnErr
	}
	if found := cmp.Or(addOn, annotatedRegistry(nodes.Value), declared); found != nil {
		return found, nil
	}
	return nil, cmp.Or(declaredErr, addOnErr, nodes.Err)
}

func declaredRegistry(ctx context.Context, c *thole.Client) (*Registry, error) {
	const key = "localRegistryHosting.v1"
	hosting, err := thole.For[corev1.ConfigMap](c).In("kube-public").Get(ctx, "local-registry-hosting")
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var registry Registry
	if err := yaml.Unmarshal([]byte(hosting.Data[key]), &registry); err != nil {
		return nil, fmt.Errorf("ConfigMap kube-public/local-registry-hosting, key %s, is %w: %w", key, errMalformed, err)
	}
	if registry == (Registry{}) {
		return nil, nil
	}
	return &registry, nil
}

func microK8sRegistry(ctx context.Context, c *thole.Client) (*Registry, error) {
	service, err := thole.For[corev1.Service](c).In("container-registry").Get(ctx, "registry")
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			return &Registry{Host: fmt.Sprintf("localhost:%d", port.NodePort)}, nil
		}
	}
	return nil, nil
}

func annotatedRegistry(nodes []*corev1.Node) *Registry {
	for _, key := range []string{"tilt.dev/registry", "kind.x-k8s.io/registry"} {
		for _, node := range nodes {
			if host := node.Annotations[key]; host != "" {
				return &Registry{Host: host, HostFromContainerRuntime: node.Annotations[key+"-from-cluster"]}
			}
		}
	}
	return nil
}
