package testnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// detach keeps an interrupt at the terminal from reaching cmd.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

// isolate makes cmd the first process of new namespaces.
func isolate(cmd *exec.Cmd) {
	detach(cmd)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
}

// inNetworkOf runs f in the network namespace of a process. A socket that f
// opens stays in that namespace.
func inNetworkOf(pid int, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		restored, err := visit(pid, f)
		if restored {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func visit(pid int, f func() error) (restored bool, err error) {
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return true, err
	}
	defer home.Close()
	away, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return true, err
	}
	defer away.Close()
	if err := unix.Setns(int(away.Fd()), unix.CLONE_NEWNET); err != nil {
		return true, fmt.Errorf("enter the node's network: %w", err)
	}
	err = f()
	back := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)
	return back == nil, errors.Join(err, back)
}
