// Package cluster tells what a cluster is and what goes on in it: its flavour,
// container runtime and local registry, the URLs of its Services, and its events.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// A Fact is something about a cluster that may be unknown.
type Fact[T any] struct {
	// Value is the zero value if the fact is unknown.
	Value T
	// Err is nil if the fact is known, and otherwise says why it is not.
	Err error
}

// Info is what [Describe] found out.
type Info struct {
	// Server is the API server's URL.
	Server string
	// Version is the API server's, such as "v1.37.2".
	Version Fact[string]
	// User is who the server takes the client for.
	User Fact[User]
	// Flavour is the distribution or service.
	Flavour Fact[Flavour]
	// Local tells whether the cluster runs on this machine. A server on loopback
	// is not enough for that, since it may be a tunnel.
	Local Fact[bool]
	// Runtimes holds each container runtime in use, sorted.
	Runtimes Fact[[]Runtime]
	// Registry is the local image registry. Its value is nil if there is none.
	Registry Fact[*Registry]
}

// A User is an identity on the cluster.
type User struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups"`
}

// A Runtime is a container runtime, such as containerd 2.1.0.
type Runtime struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// maxNodes bounds the cost of asking a large cluster.
const maxNodes = 500

// Describe asks a cluster about itself, and changes nothing. A fact that the
// user may not read, or that the server does not serve, is unknown. Any other
// failure of a request is an error.
//
// Of a large cluster it looks at the first 500 nodes.
func Describe(ctx context.Context, c *thole.Client) (Info, error) {
	info := Info{Server: c.Server()}
	var nodes Fact[[]*corev1.Node]
	var requests sync.WaitGroup
	requests.Go(func() { info.Version.Value, info.Version.Err = serverVersion(ctx, c) })
	requests.Go(func() { info.User.Value, info.User.Err = whoAmI(ctx, c) })
	requests.Go(func() {
		nodes.Value, nodes.Err = listNodes(ctx, c)
		info.Registry.Value, info.Registry.Err = findRegistry(ctx, c, nodes)
	})
	requests.Wait()
	if ctx.Err() != nil {
		return Info{}, context.Cause(ctx)
	}
	for _, err := range []error{info.Version.Err, info.User.Err, nodes.Err, info.Registry.Err} {
		if isFailure(err) {
			return Info{}, err
		}
	}

	e := evidence{version: info.Version.Value, context: c.Context(), nodes: nodes, own: ownAddresses()}
	if server, err := url.Parse(info.Server); err == nil {
		e.host = server.Hostname()
	}
	info.Flavour.Value, info.Flavour.Err = e.flavour()
	info.Local.Value, info.Local.Err = e.local(info.Flavour.Value)
	info.Runtimes.Value, info.Runtimes.Err = runtimes(nodes)
	return info, nil
}

// isFailure reports whether err is more than a reason for a fact to be unknown.
func isFailure(err error) bool {
	return err != nil && !conn.Refused(err) && !errors.Is(err, thole.ErrUnknownKind) && !errors.Is(err, errMalformed)
}

func serverVersion(ctx context.Context, c *thole.Client) (string, error) {
	version, err := c.Version(ctx)
	if err != nil {
		return "", err
	}
	return version.GitVersion, nil
}

func whoAmI(ctx context.Context, c *thole.Client) (User, error) {
	review, err := thole.For[authenticationv1.SelfSubjectReview](c).Create(ctx, &authenticationv1.SelfSubjectReview{})
	if err != nil {
		return User{}, err
	}
	return User{Name: review.Status.UserInfo.Username, Groups: review.Status.UserInfo.Groups}, nil
}

func listNodes(ctx context.Context, c *thole.Client) ([]*corev1.Node, error) {
	var nodes []*corev1.Node
	for node, err := range thole.For[corev1.Node](c).All(ctx, thole.PageSize(maxNodes)) {
		if err != nil {
			return nil, err
		}
		if nodes = append(nodes, node); len(nodes) == maxNodes {
			break
		}
	}
	return nodes, nil
}

func runtimes(nodes Fact[[]*corev1.Node]) ([]Runtime, error) {
	if nodes.Err != nil {
		return nil, nodes.Err
	}
	var reported []string
	for _, node := range nodes.Value {
		if text := node.Status.NodeInfo.ContainerRuntimeVersion; node.Annotations["kwok.x-k8s.io/node"] == "fake" {
			reported = append(reported, "simulated")
		} else if text != "" {
			reported = append(reported, text)
		}
	}
	if len(reported) == 0 {
		return nil, fmt.Errorf("none of the %d nodes reports a runtime", len(nodes.Value))
	}
	slices.Sort(reported)
	var found []Runtime
	for _, text := range slices.Compact(reported) {
		name, version, _ := strings.Cut(text, "://")
		found = append(found, Runtime{Name: name, Version: version})
	}
	return found, nil
}

func ownAddresses() []netip.Addr {
	addresses, _ := net.InterfaceAddrs() // without them, only loopback counts as this machine
	var own []netip.Addr
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}
