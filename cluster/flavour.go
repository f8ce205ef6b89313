package cluster

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Flavour is a distribution of Kubernetes, or a service that runs it.
type Flavour string

// The flavours that [Describe] knows.
const (
	Kind          Flavour = "kind"
	K3d           Flavour = "k3d"
	K3s           Flavour = "k3s"
	Minikube      Flavour = "minikube"
	MicroK8s      Flavour = "microk8s"
	DockerDesktop Flavour = "docker-desktop"
	GKE           Flavour = "gke"
	EKS           Flavour = "eks"
	AKS           Flavour = "aks"
	Sandbox       Flavour = "sandbox"
	// Other is a cluster whose nodes show the marks of none of these.
	Other Flavour = "other"
)

// evidence is what the flavour is told from.
type evidence struct {
	version string
	host    string // the API server's
	context string // the kubeconfig's
	nodes   Fact[[]*corev1.Node]
	own     []netip.Addr // this machine's
}

// flavour believes the nodes first, then the server, and last the context's
// name, which anyone may choose.
func (e evidence) flavour() (Flavour, error) {
	for _, node := range e.nodes.Value {
		if f := flavourOfNode(node); f != "" {
			return f, nil
		}
	}
	switch {
	case strings.Contains(e.version, "-gke."):
		return GKE, nil
	case strings.Contains(e.version, "-eks-"), strings.HasSuffix(e.host, ".eks.amazonaws.com"):
		return EKS, nil
	case strings.HasSuffix(e.host, ".azmk8s.io"):
		return AKS, nil
	case strings.Contains(e.version, "+k3s") && strings.HasPrefix(e.context, "k3d-"):
		return K3d, nil
	case strings.Contains(e.version, "+k3s"):
		return K3s, nil
	case len(e.nodes.Value) > 0:
		return Other, nil
	case e.context == "minikube" && e.serverIsNear():
		return Minikube, nil
	case !e.isOwn(e.host):
	case strings.HasPrefix(e.context, "kind-"):
		return Kind, nil
	case e.context == "docker-desktop":
		return DockerDesktop, nil
	case e.context == "microk8s":
		return MicroK8s, nil
	case e.context == "thole-sandbox":
		return Sandbox, nil
	}
	if e.nodes.Err != nil {
		return "", e.nodes.Err
	}
	return "", errors.New("the cluster has no nodes to tell it by")
}

func flavourOfNode(node *corev1.Node) Flavour {
	has := func(label string) bool {
		_, found := node.Labels[label]
		return found
	}
	provider := node.Spec.ProviderID
	k3s := strings.HasPrefix(provider, "k3s://") || strings.Contains(node.Status.NodeInfo.KubeletVersion, "+k3s")
	switch {
	case node.Labels["thole.dev/sandbox"] == "true":
		return Sandbox
	case has("minikube.k8s.io/name"):
		return Minikube
	case has("microk8s.io/cluster"):
		return MicroK8s
	// Docker Desktop either runs one node of its own name, or a kind cluster called "desktop".
	case node.Name == "docker-desktop", strings.HasPrefix(provider, "kind://docker/desktop/"):
		return DockerDesktop
	case strings.HasPrefix(provider, "kind://"):
		return Kind
	case k3s && strings.HasPrefix(node.Name, "k3d-"):
		return K3d
	case k3s:
		return K3s
	case has("cloud.google.com/gke-nodepool"):
		return GKE
	case has("eks.amazonaws.com/nodegroup"), has("eks.amazonaws.com/compute-type"):
		return EKS
	case has("kubernetes.azure.com/cluster"):
		return AKS
	}
	return ""
}

func (e evidence) local(f Flavour) (bool, error) {
	switch f {
	case GKE, EKS, AKS:
		return false, nil
	case Kind, K3d, DockerDesktop, Sandbox:
		return e.isOwn(e.host), nil
	case Minikube: // runs in a machine or container with an address of its own
		return e.serverIsNear(), nil
	default:
	}
	if !e.isOwn(e.host) {
		return false, nil
	}
	// These also run production, which people reach through a tunnel on loopback.
	elsewhere := func(node *corev1.Node) bool {
		return !slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool {
			return a.Type == corev1.NodeInternalIP && e.isOwn(a.Address)
		})
	}
	if len(e.nodes.Value) > 0 && !slices.ContainsFunc(e.nodes.Value, elsewhere) {
		return true, nil
	}
	return false, errors.New("the server's address is this machine's, but may be a tunnel: the nodes are not known to be here")
}

func (e evidence) isOwn(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		return host == "localhost" || strings.HasSuffix(host, ".localhost") || strings.HasSuffix(host, ".docker.internal")
	}
	return address.IsLoopback() || address.IsUnspecified() || slices.Contains(e.own, address)
}

func (e evidence) serverIsNear() bool {
	address, err := netip.ParseAddr(e.host)
	return e.isOwn(e.host) || err == nil && address.IsPrivate()
}
