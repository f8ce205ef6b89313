package testnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// ErrUnavailable says that this machine cannot run the node. The error that
// wraps it says what is missing.
var ErrUnavailable = errors.New("no node with real containers")

// programs holds the paths of what the node is made of.
type programs struct {
	containerd, ctr, busybox, kubelet string
	cniDir                            string
}

func findPrograms() (programs, error) {
	var p programs
	if runtime.GOOS != "linux" {
		return p, fmt.Errorf("%w: it needs Linux", ErrUnavailable)
	}
	if os.Geteuid() != 0 {
		return p, fmt.Errorf("%w: it needs root", ErrUnavailable)
	}
	for _, need := range []struct {
		name, from string
		path       *string
	}{
		{"containerd", "containerd", &p.containerd},
		{"ctr", "containerd", &p.ctr},
		{"runc", "runc", new(string)},
		{"busybox", "busybox-static", &p.busybox},
	} {
		path, err := exec.LookPath(need.name)
		if err != nil {
			return p, fmt.Errorf("%w: %s is not on PATH; install the package %s", ErrUnavailable, need.name, need.from)
		}
		*need.path = path
	}
	if p.cniDir = folderWith("ptp", "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"); p.cniDir == "" {
		return p, fmt.Errorf("%w: there are no CNI plugins; install the package containernetworking-plugins", ErrUnavailable)
	}
	folders := append([]string{os.Getenv("THOLE_PEERS"), os.Getenv("THOLE_ASSETS")}, filepath.SplitList(os.Getenv("PATH"))...)
	folder := folderWith("kubelet", folders...)
	if folder == "" {
		return p, fmt.Errorf("%w: there is no kubelet in THOLE_PEERS, in THOLE_ASSETS or on PATH", ErrUnavailable)
	}
	p.kubelet = filepath.Join(folder, "kubelet")
	return p, nil
}

func folderWith(file string, folders ...string) string {
	for _, folder := range folders {
		if _, err := os.Stat(filepath.Join(folder, file)); err == nil && folder != "" {
			return folder
		}
	}
	return ""
}
