package cli

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A podTerminal is a pseudo-terminal on which a command runs.
type podTerminal struct {
	*testing.T
	master, tty *os.File
	screen      []byte
}

func startOnPodTerminal(t *testing.T, cmd *exec.Cmd) *podTerminal {
	term := &podTerminal{T: t}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	term.check(err)
	term.check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	term.check(err)
	term.master = os.NewFile(uintptr(fd), "ptmx")
	term.tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	term.check(err)
	t.Cleanup(func() { term.master.Close(); term.tty.Close() })
	term.resize(30, 100)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = term.tty, term.tty, term.tty
	term.check(cmd.Start())
	return term
}

func (t *podTerminal) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v; the screen shows %q", err, t.screen)
	}
}

func (t *podTerminal) resize(rows, columns uint16) {
	t.check(unix.IoctlSetWinsize(int(t.tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (t *podTerminal) await(pattern string) {
	t.Helper()
	t.check(t.master.SetReadDeadline(time.Now().Add(time.Minute)))
	for want, buffer := regexp.MustCompile(pattern), make([]byte, 4096); !want.Match(t.screen); {
		n, err := t.master.Read(buffer)
		t.screen = append(t.screen, buffer[:n]...)
		t.check(err)
	}
}

func TestPodsOnATerminal(t *testing.T) {
	t.Parallel()
	thole := tholeWithPod(t, `printf '\u001b]0;title\u0007\u001b[31mred\\n'; httpd -f`)

	logs := thole("logs", "web", "--prefix")
	term := startOnPodTerminal(t, logs)
	term.await(`^\x1b\[\d+m\[web/main\]\x1b\[0m \\x1b\]0;title\\x07\x1b\[31mred\x1b\[0m\r\n$`)
	term.check(logs.Wait())

	shell := thole("exec", "-it", "web", "--", "sh", "-c", `size() { until [ "$(stty size 2>&1)" = "$1" ]; do sleep 0.05; done; }
		trap 'exit 9' INT; size "30 100"; echo first; size "17 61"; echo second; while :; do sleep 0.1; done`)
	term = startOnPodTerminal(t, shell)
	term.await("first")
	term.resize(17, 61)
	term.await("second")
	_, err := term.master.WriteString("\x03")
	term.check(err)
	if err := shell.Wait(); shell.ProcessState.ExitCode() != 9 {
		t.Errorf("Ctrl-C did not reach the command: %v", err)
	}
	if state, err := unix.IoctlGetTermios(int(term.tty.Fd()), unix.TCGETS); err != nil || state.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal was left raw: %v", err)
	}
}
