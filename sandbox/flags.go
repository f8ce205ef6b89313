package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

const (
	loopback     = "127.0.0.1"
	serviceRange = "10.96.0.0/16"
	apiServiceIP = "10.96.0.1"
	podRange     = "10.244.0.1/16"
	nodeIP       = "192.0.2.1" // Reserved for documentation, so it is nobody's.

	// etcd has no login, so it listens on sockets in the private folder. They
	// are relative because a socket's path is limited to about 100 bytes, and
	// look like host:port because etcd before 3.5 takes no other form.
	etcdClientURL = "unix://etcd.sock:0"
	etcdPeerURL   = "unix://etcd-peer.sock:0"

	egressFile = "egress.yaml"
)

// egressConfig sends the API server's calls to nodes, pods and Services to a
// socket that by default does not exist, so they fail at once. A simulated
// pod's address is made up, and on the user's network may be a real host's.
// The socket's name is what the resulting errors show.
func (s state) egressConfig() []byte {
	return fmt.Appendf(nil, `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport:
      uds:
        udsName: %q
`, cmp.Or(s.EgressSocket, "the-sandbox-runs-no-containers"))
}

// flags returns a program's arguments. File names are relative to the
// cluster's folder, where every program runs.
func (s state) flags(program string) []string {
	const unthrottled, burst = "--kube-api-qps=1000", "--kube-api-burst=2000"
	switch program {
	case etcd:
		return []string{
			"--data-dir=etcd", "--unsafe-no-fsync", "--quota-backend-bytes=8000000000",
			"--listen-client-urls=" + etcdClientURL, "--advertise-client-urls=" + etcdClientURL,
			"--listen-peer-urls=" + etcdPeerURL, "--initial-advertise-peer-urls=" + etcdPeerURL,
			"--initial-cluster=default=" + etcdPeerURL,
			// A lone member waits out an election before it serves.
			"--heartbeat-interval=20", "--election-timeout=200",
		}
	case apiServer:
		return s.apiServerFlags()
	case controllers:
		return []string{
			"--kubeconfig=" + kubeconfigFile, "--secure-port=0", "--leader-elect=false", unthrottled, burst,
			"--service-account-private-key-file=" + accountKeyFile, "--root-ca-file=" + caCertFile,
			"--cluster-signing-cert-file=" + caCertFile, "--cluster-signing-key-file=" + caKeyFile,
			// The default is under /usr, and is created if it can be.
			"--flex-volume-plugin-dir=flexvolume",
			// A busy or sleeping machine is not a failed node.
			"--node-monitor-grace-period=8760h",
		}
	case scheduler:
		return []string{"--kubeconfig=" + kubeconfigFile, "--secure-port=0", "--leader-elect=false", unthrottled, burst}
	default:
		return []string{
			"--kubeconfig=" + kubeconfigFile, "--manage-nodes-with-label-selector=" + NodeLabel + "=true",
			"--cidr=" + podRange, "--node-ip=" + nodeIP, "--node-lease-duration-seconds=200",
		}
	}
}

func (s state) apiServerFlags() []string {
	flags := []string{
		"--etcd-servers=" + etcdClientURL,
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--secure-port=" + strconv.Itoa(s.Port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=" + serviceRange,
		"--tls-cert-file=" + servingCertFile, "--tls-private-key-file=" + servingKeyFile,
		"--client-ca-file=" + caCertFile, "--token-auth-file=" + tokensFile,
		"--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + accountKeyFile, "--service-account-signing-key-file=" + accountKeyFile,
		// There is no kube-proxy to make cluster IPs reachable.
		"--enable-aggregator-routing",
		"--egress-selector-config-file=" + egressFile, "--kubelet-preferred-address-types=InternalIP,Hostname",
	}
	if !slices.Contains(s.Programs, controllers) {
		// Nothing would create the accounts that this plugin demands of pods.
		flags = append(flags, "--disable-admission-plugins=ServiceAccount")
	}
	return append(flags, s.APIServerFlags...)
}
