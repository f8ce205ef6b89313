package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/testkit/testnode"
)

const (
	lines       = 100_000 // of 100 bytes, in each of three pods
	bulk        = 200_000_000
	connections = 200
)

// pods returns three pods that write a log, and one that serves: it sends
// without end on port 19, takes bulk bytes and answers on 9, and echoes on 7.
func pods() string {
	pod := func(name, app, script string) string {
		return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {"app": %q}}, "spec": {"containers": [{
			"name": "main", "image": %q, "command": ["sh", "-c", %q],
			"readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2, "failureThreshold": 100}}]}}`+"\n",
			name, app, testnode.Busybox, script+"; touch /tmp/ready; sleep 100000")
	}
	writer := fmt.Sprintf("yes %s | head -n %d; sleep 1", strings.Repeat("x", 99), lines)
	server := fmt.Sprintf(`nc -ll -p 19 -e dd if=/dev/zero bs=1M & nc -ll -p 7 -e cat &
		nc -ll -p 9 -e sh -c 'dd of=/dev/null bs=1000000 count=%d iflag=fullblock 2>/dev/null; echo' & sleep 1`, bulk/1_000_000)
	return `{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}` + "\n" +
		pod("log-1", "log", writer) + pod("log-2", "log", writer) + pod("log-3", "log", writer) + pod("server", "server", server)
}

// thole always asks the kubelet for timestamps, so only with --timestamps do both tools give it the same work.
func workloads() []workload {
	return []workload{
		{"Log of one container", "klines/s", lines / 1e3, readLines(lines, "logs", "--timestamps", "log-1")},
		{"Logs of three pods, followed", "klines/s", 3 * lines / 1e3, readLines(3*lines, "logs", "--timestamps", "-f", "-l", "app=log", "--tail=-1", "--prefix")},
		{"Log of one container, without timestamps", "klines/s", lines / 1e3, readLines(lines, "logs", "log-1")},
		{"Forward, download", "MB/s", bulk / 1e6, forwarded("19", 1, download)},
		{"Forward, upload", "MB/s", bulk / 1e6, forwarded("9", 1, upload)},
		{"Forward, short connections", "conn/s", connections, forwarded("7", connections, echo)},
		{"Exec, in and back out", "MB/s", bulk / 1e6, execCat},
	}
}

// measure starts cmd, times work on its output, and ends it.
func measure(cmd *exec.Cmd, work func(out *bufio.Reader, began *time.Time) error) (sample, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return sample{}, err
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return sample{}, err
	}
	err = work(bufio.NewReaderSize(out, 64<<10), &began)
	wall := time.Since(began)
	_ = cmd.Process.Signal(os.Kill)
	_ = cmd.Wait() // it was killed
	if err != nil {
		return sample{}, fmt.Errorf("%w: %s", err, &stderr)
	}
	return sample{wall, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}, nil
}

func readLines(n int, args ...string) func(tool) (sample, error) {
	return func(t tool) (sample, error) {
		return measure(t.command(args...), func(out *bufio.Reader, _ *time.Time) error {
			for i := range n {
				if line, err := out.ReadSlice('\n'); err != nil || len(line) < 100 {
					return errors.Join(fmt.Errorf("line %d is %q", i+1, line), err)
				}
			}
			return nil
		})
	}
}

// forwarded times n connections, one after the other, once the tool listens.
func forwarded(port string, n int, use func(net.Conn) error) func(tool) (sample, error) {
	return func(t tool) (sample, error) {
		return measure(t.command("port-forward", "server", ":"+port), func(out *bufio.Reader, began *time.Time) error {
			var address string
			if _, err := fmt.Fscanf(out, "Forwarding from %s", &address); err != nil {
				return err
			}
			*began = time.Now()
			for range n {
				c, err := net.Dial("tcp", address)
				if err != nil {
					return err
				}
				if err := errors.Join(use(c), c.Close()); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func download(c net.Conn) error {
	_, err := io.CopyN(io.Discard, c, bulk)
	return err
}

func upload(c net.Conn) error { return sendAndAwait(c, bulk) }

func echo(c net.Conn) error { return sendAndAwait(c, 1) }

func sendAndAwait(c net.Conn, n int64) error {
	if _, err := io.CopyN(c, zeros{}, n); err != nil {
		return err
	}
	_, err := c.Read(make([]byte, 1))
	return err
}

func execCat(t tool) (sample, error) {
	cmd := t.command("exec", "-i", "server", "--", "cat")
	cmd.Stdin = io.LimitReader(zeros{}, bulk)
	return measure(cmd, func(out *bufio.Reader, _ *time.Time) error {
		_, err := out.Discard(bulk)
		return err
	})
}
