//go:build unix

package child

import (
	"os"
	"os/exec"
	"syscall"
)

// killDescendantsToo gives the child a process group, so that a git that it has started ends with it.
// At a terminal it stays in our group, where git can ask for a password and Ctrl-C reaches it.
func killDescendantsToo(cmd *exec.Cmd) {
	if terminal, err := os.Open("/dev/tty"); err == nil {
		terminal.Close()
		return
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
