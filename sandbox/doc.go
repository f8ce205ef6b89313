// Package sandbox runs a real Kubernetes control plane on this machine:
// upstream's etcd, API server, controller manager and scheduler, with one
// simulated node. Pods on that node become ready and Jobs complete, but no
// container runs.
//
// It needs neither root nor Docker, listens on loopback only, keeps its
// credentials in files that only their owner can read, and never reads or
// writes the user's kubeconfig. It runs on Linux and macOS.
//
// [Install] builds the programs from pinned Go modules, once. [Start] runs a
// private cluster that ends with the calling process. [Up] runs one that
// outlives it, until [Down]. For tests, see package
// [github.com/thole-dev/thole/sandbox/sandboxtest].
//
// # Environment
//
//   - THOLE_ASSETS, or else KUBEBUILDER_ASSETS, names a folder of prebuilt
//     programs to use instead of building them. See [Options.Assets].
//   - THOLE_CACHE_DIR is where the built programs are kept. The default is the
//     folder "thole" in [os.UserCacheDir].
//   - THOLE_SANDBOX_DIR is the default folder of [Up], [Find] and [Down]. Its
//     own default is the folder "sandbox" in the cache.
package sandbox
