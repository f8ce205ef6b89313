package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A folder holds one cluster's files. For each program P, P.log is its output,
// P.pid its process id and P.lock a file that it holds locked while it lives.
// The lock is the only proof of life: after a crash or a reboot the id may be
// another process's.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) write(name string, data []byte) error {
	return os.WriteFile(f.path(name), data, 0o600)
}

func (f folder) isRunning(program string) (bool, error) {
	return isLocked(f.path(program + ".lock"))
}

// start runs a program in the folder, in the keeper's process group.
func (f folder) start(path string, args []string, group int) error {
	program := filepath.Base(path)
	life, err := tryLock(f.path(program + ".lock"))
	if err != nil {
		return err
	}
	if life == nil {
		return fmt.Errorf("%s is already running in %s", program, f)
	}
	defer func() { _ = life.Close() }()
	log, err := os.OpenFile(f.path(program+".log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	cmd := exec.Command(path, args...)
	cmd.Dir = string(f)
	// Nothing of the user's reaches the programs: no kubeconfig, proxy or ETCD_ setting.
	cmd.Env = []string{"HOME=" + string(f), "TMPDIR=" + string(f)}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{life}
	if err := startInGroup(cmd, group); err != nil {
		return fmt.Errorf("start %s: %w", program, err)
	}
	go func() { _ = cmd.Wait() }() // Reaps the process, and ends with it.
	if err := f.write(program+".pid", []byte(strconv.Itoa(cmd.Process.Pid))); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

// stop kills a program, if it runs, and waits until it is gone.
func (f folder) stop(ctx context.Context, program string) error {
	if running, err := f.isRunning(program); !running {
		return err
	}
	// Without an id its start was cut short, and the keeper is about to kill it.
	text, _ := os.ReadFile(f.path(program + ".pid"))
	if pid, err := strconv.Atoi(string(text)); err == nil && pid > 1 {
		if err := kill(pid); err != nil {
			return fmt.Errorf("stop %s: %w", program, err)
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, fmt.Errorf("%s in %s does not stop", program, f))
	defer cancel()
	return poll(ctx, func() (bool, error) {
		running, err := f.isRunning(program)
		return !running, err
	})
}

// destroy stops every program and removes the folder.
func (f folder) destroy(ctx context.Context) error {
	for _, program := range allPrograms() {
		if err := f.stop(ctx, program); err != nil {
			return err
		}
	}
	return os.RemoveAll(string(f))
}

// logTail returns the end of a program's log.
func (f folder) logTail(program string) string {
	const linesKept = 10
	text, err := os.ReadFile(f.path(program + ".log"))
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-linesKept):], "\n")
}

// A keeper is a shell that leads the cluster's process group and reads a pipe
// from this process. However this process ends, the pipe closes, and the
// keeper kills the group and removes the folder.
type keeper struct {
	cmd  *exec.Cmd
	pipe io.WriteCloser
}

func startKeeper(f folder) (*keeper, error) {
	// The programs would put files back, so they end first, by a signal that the keeper can ignore.
	const script = `read -r word; [ "$word" = leave ] && exit
		trap '' ABRT; kill -s ABRT 0; rm -rf -- "$1" || rm -rf -- "$1"; kill -s KILL 0`
	cmd := exec.Command("/bin/sh", "-c", script, "thole-sandbox-keeper", string(f))
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := startInGroup(cmd, 0); err != nil {
		return nil, err
	}
	return &keeper{cmd, pipe}, nil
}

func (k *keeper) group() int { return k.cmd.Process.Pid }

// dismiss ends the keeper and leaves the cluster as it is.
func (k *keeper) dismiss() error {
	_, err := io.WriteString(k.pipe, "leave\n")
	return errors.Join(err, k.cmd.Wait())
}
