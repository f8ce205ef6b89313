package testnode

import (
	"fmt"
	"os"
	"path/filepath"
)

// These addresses exist only in the node's network namespace, so every node
// uses the same ones.
const (
	nodeIP    = "192.0.2.1"
	podSubnet = "10.244.0.0/24"
)

const containerdConfig = `version = 2
root = "/var/lib/containerd"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = "%[1]s/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + Busybox + `"
restrict_oom_score_adj = true
disable_apparmor = true
registry.config_path = "%[1]s/registries"
cni = {bin_dir = "%[2]s", conf_dir = "%[1]s/cni"}
`

const cniConfig = `{"cniVersion": "0.4.0", "name": "thole", "plugins": [{
  "type": "ptp",
  "ipam": {"type": "host-local", "subnet": "` + podSubnet + `", "routes": [{"dst": "0.0.0.0/0"}]}
}]}
`

// The kubelet asks for no credentials: only the node's own namespace and the
// API server's egress socket lead to it. The other settings let it run nested
// in a machine whose cgroups, swap and disks are not its own.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: ` + nodeIP + `
healthzPort: 0
containerRuntimeEndpoint: unix://%[1]s/containerd.sock
podLogsDir: %[1]s/podlogs
containerLogMaxSize: "%[2]d"
containerLogMonitorInterval: 3s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [10.96.0.10]
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}
featureGates: {KubeletInUserNamespace: true}
`

// initScript is process 1 of the node's namespaces. It ends when descriptor 3
// closes, however the test ended, and the kernel then takes every process,
// mount and interface with it.
const initScript = `set -e
dir=$1 busybox=$2 containerd=$3 kubelet=$4 service_ip=$5
$busybox mount --make-rprivate /
$busybox mount -t proc proc /proc
for folder in /run /var/lib /var/log; do $busybox mount -t tmpfs tmpfs $folder; done

# The kubelet rewrites these kernel settings. It is shown private files instead.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	real=/proc/sys/${setting%=*}
	[ -e $real ] || continue
	echo ${setting#*=} >/run/${real##*/}
	$busybox mount --bind /run/${real##*/} $real
done
$busybox mount --make-rshared /

$busybox ip link set lo up
$busybox ip address add ` + nodeIP + `/32 dev lo
$busybox ip address add $service_ip/32 dev lo

$containerd --config "$dir/containerd.toml" >"$dir/containerd.log" 2>&1 &
echo started
read -r _ <&3
$kubelet --config "$dir/kubelet.yaml" --kubeconfig "$dir/kubelet.kubeconfig" --root-dir "$dir/kubelet" \
	--cert-dir "$dir/kubelet-certs" --hostname-override ` + Name + ` --node-ip ` + nodeIP + ` >"$dir/kubelet.log" 2>&1 &
$busybox cat <&3 &
wait $!
`

// janitorScript removes what no namespace holds: the containers' cgroups and
// the node's folder. Its input closes when both the test and the node are gone.
const janitorScript = `dir=$1
read -r _
for task in "$dir"/state/io.containerd.runtime.v2.task/k8s.io/*; do
	[ -d "$task" ] || continue
	for group in /sys/fs/cgroup/k8s.io/"${task##*/}" /sys/fs/cgroup/*/k8s.io/"${task##*/}"; do
		for _ in 1 2 3 4 5 6 7 8 9 10; do
			[ -d "$group" ] && ! rmdir "$group" || break
			sleep 1
		done
	done
done
rm -rf "$dir" || { sleep 2; rm -rf "$dir"; }
`

func (n *Node) writeConfig(logSize int) error {
	for name, text := range map[string]string{
		"containerd.toml":       fmt.Sprintf(containerdConfig, n.dir, n.programs.cniDir),
		"kubelet.yaml":          fmt.Sprintf(kubeletConfig, n.dir, logSize),
		"cni/10-thole.conflist": cniConfig,
		// Every registry is a closed port, so a pull fails at once and stays on the machine.
		"registries/_default/hosts.toml": `server = "http://127.0.0.1:1"`,
	} {
		path := filepath.Join(n.dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
