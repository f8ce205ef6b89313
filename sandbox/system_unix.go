//go:build unix && !aix && !solaris

package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

func lockFile(file *os.File) (bool, error) {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

func unlockFile(file *os.File) error {
	return os.NewSyscallError("flock", syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
}

// startInGroup starts cmd in a process group; group 0 makes it lead a new one.
func startInGroup(cmd *exec.Cmd, group int) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	return cmd.Start()
}

// kill ends a process; one that is gone already is no error.
func kill(id int) error {
	if err := syscall.Kill(id, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		return os.NewSyscallError("kill", err)
	}
	return nil
}

func checkSystem() error { return nil }
