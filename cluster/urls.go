package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/thole-dev/thole"
)

// ErrNoURL says that a Service has no address outside the cluster.
var ErrNoURL = errors.New("no address outside the cluster")

// A ServiceURL is one way to one port of a Service.
type ServiceURL struct {
	// URL has the scheme http or https, or else udp or sctp.
	URL string `json:"url"`
	// Port is the Service's port, which the URL's differs from on a node.
	Port int32 `json:"port"`
	// PortName is empty if the port has no name.
	PortName string `json:"portName,omitempty"`
	// Via is "load-balancer", "external-ip", "external-name" or "node".
	Via string `json:"via"`
}

// ServiceURLs returns a URL for every port of a Service at each address of its
// load balancer. Without one it takes the Service's external IPs or name, and
// then a node's address with the node ports. An empty namespace is the client's.
//
// The scheme is https if the port's appProtocol or name says so, or if neither
// names a protocol and its number is 443 or 8443.
func ServiceURLs(ctx context.Context, c *thole.Client, namespace, name string) ([]ServiceURL, error) {
	service, err := thole.For[corev1.Service](c).In(cmp.Or(namespace, c.Namespace())).Get(ctx, name)
	if err != nil {
		return nil, err
	}
	if urls := directURLs(service); len(urls) > 0 {
		return urls, nil
	}
	if !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort != 0 }) {
		why := "it is of type " + string(service.Spec.Type)
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			why = "its load balancer is pending"
		} else if len(service.Spec.Ports) == 0 {
			why = "it has no ports"
		}
		return nil, fmt.Errorf("service %s has %w: %s", name, ErrNoURL, why)
	}
	nodes, err := listNodes(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("find a node for the node ports of service %s: %w", name, err)
	}
	var serving []string
	if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		serving = servingNodes(ctx, c, service)
	}
	host := nodeAddress(nodes, serving, service.Spec.IPFamilies)
	if host == "" {
		return nil, fmt.Errorf("service %s has %w: no node has an address", name, ErrNoURL)
	}
	var urls []ServiceURL
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			urls = append(urls, serviceURL(port, host, port.NodePort, "node"))
		}
	}
	return urls, nil
}

func directURLs(service *corev1.Service) []ServiceURL {
	var hosts []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if host := cmp.Or(ingress.Hostname, ingress.IP); host != "" && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	via := "load-balancer"
	switch {
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		hosts, via = []string{strings.TrimSuffix(service.Spec.ExternalName, ".")}, "external-name"
	case len(hosts) == 0:
		hosts, via = service.Spec.ExternalIPs, "external-ip"
	}
	var urls []ServiceURL
	for _, port := range service.Spec.Ports {
		for _, host := range hosts {
			urls = append(urls, serviceURL(port, host, port.Port, via))
		}
	}
	return urls
}

func serviceURL(port corev1.ServicePort, host string, number int32, via string) ServiceURL {
	scheme := schemeOf(port)
	address := net.JoinHostPort(host, strconv.Itoa(int(number)))
	if scheme == "http" && number == 80 || scheme == "https" && number == 443 {
		address = address[:strings.LastIndexByte(address, ':')]
	}
	return ServiceURL{URL: scheme + "://" + address, Port: port.Port, PortName: port.Name, Via: via}
}

func schemeOf(port corev1.ServicePort) string {
	if port.Protocol != "" && port.Protocol != corev1.ProtocolTCP {
		return strings.ToLower(string(port.Protocol))
	}
	words := strings.Split(port.Name, "-")
	if port.AppProtocol != nil {
		words = slices.Insert(words, 0, strings.TrimPrefix(strings.ToLower(*port.AppProtocol), "kubernetes.io/"))
	}
	for _, word := range words {
		switch word {
		case "https", "tls", "wss", "websecure":
			return "https"
		case "http", "h2c", "ws":
			return "http"
		}
	}
	if port.Port == 443 || port.Port == 8443 {
		return "https"
	}
	return "http"
}

// servingNodes names the nodes that have a ready pod of the Service, the only
// ones to answer under the traffic policy Local. If that cannot be read, any node is a fair guess.
func servingNodes(ctx context.Context, c *thole.Client, service *corev1.Service) []string {
	var names []string
	for slice, err := range thole.For[discoveryv1.EndpointSlice](c).In(service.Namespace).All(ctx, thole.Labels(discoveryv1.LabelServiceName+"="+service.Name)) {
		if err != nil {
			break
		}
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; endpoint.NodeName != nil && (ready == nil || *ready) {
				names = append(names, *endpoint.NodeName)
			}
		}
	}
	return names
}

// nodeAddress picks the address that is most likely to answer from outside.
func nodeAddress(nodes []*corev1.Node, serving []string, families []corev1.IPFamily) string {
	preference := []corev1.NodeAddressType{corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeInternalIP, corev1.NodeExternalDNS, corev1.NodeExternalIP}
	best, bestScore := "", -1
	for _, node := range nodes {
		nodeScore := 0
		if slices.Contains(serving, node.Name) {
			nodeScore += 20
		}
		if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			nodeScore += 10
		}
		for _, address := range node.Status.Addresses {
			if score := nodeScore + 1 + slices.Index(preference, address.Type); score > bestScore && inFamilies(address.Address, families) {
				best, bestScore = address.Address, score
			}
		}
	}
	return best
}

func inFamilies(host string, families []corev1.IPFamily) bool {
	address, err := netip.ParseAddr(host)
	if err != nil || len(families) == 0 {
		return true
	}
	if address.Is4() {
		return slices.Contains(families, corev1.IPv4Protocol)
	}
	return slices.Contains(families, corev1.IPv6Protocol)
}
