package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrNotInstalled means that the control plane has not been built yet, and
// that no prebuilt programs were named. [Install] builds it.
var ErrNotInstalled = errors.New("the sandbox's control plane is not built yet")

// The programs of a cluster, by file name.
const (
	etcd        = "etcd"
	apiServer   = "kube-apiserver"
	controllers = "kube-controller-manager"
	scheduler   = "kube-scheduler"
	node        = "thole-node"
)

func allPrograms() []string {
	return []string{etcd, apiServer, controllers, scheduler, node}
}

// whatIsLost says what a cluster cannot do without an optional program.
func whatIsLost(program string) string {
	switch program {
	case controllers:
		return "no controller manager: workloads get no pods, dependants are not collected and namespaces never finish deleting"
	case scheduler:
		return "no scheduler: pods are not assigned to a node"
	default:
		return "no simulated node: pods stay pending"
	}
}

// choosePrograms returns the folder that holds the programs, and the names of
// those that are both wanted and there.
func choosePrograms(opts Options) (dir string, names []string, err error) {
	dir = cmp.Or(opts.Assets, os.Getenv("THOLE_ASSETS"), os.Getenv("KUBEBUILDER_ASSETS"))
	if dir == "" {
		if dir, err = installDir(); err != nil {
			return "", nil, err
		}
		if !isInstalled(dir) {
			return "", nil, ErrNotInstalled
		}
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	for _, name := range allPrograms() {
		required := name == etcd || name == apiServer
		if !required && (opts.APIServerOnly || name == node && opts.EgressSocket != "") {
			continue
		}
		switch _, err := os.Stat(filepath.Join(dir, name)); {
		case err == nil:
			names = append(names, name)
		case required || !errors.Is(err, fs.ErrNotExist):
			return "", nil, fmt.Errorf("the folder of prebuilt programs (THOLE_ASSETS or KUBEBUILDER_ASSETS) has no %s: %w", name, err)
		}
	}
	return dir, names, nil
}

func isInstalled(dir string) bool {
	for _, name := range allPrograms() {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return false
		}
	}
	return true
}

func cacheDir() (string, error) {
	if dir := os.Getenv("THOLE_CACHE_DIR"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache folder for the sandbox (set THOLE_CACHE_DIR): %w", err)
	}
	return filepath.Join(dir, "thole"), nil
}
