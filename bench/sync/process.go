package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const webhookSecret = "bench"

// process is a running sync.
type process struct {
	cmd     *exec.Cmd
	address string
	lines   chan logLine
	reading sync.WaitGroup
	// peak is the most resident memory so far. It may be read once the process is stopped.
	peak int
}

type logLine struct{ Level, Msg, Address, text string }

func (srv *server) startSync(ctx context.Context, source repository) (*process, error) {
	p := &process{lines: make(chan logLine, 1000)}
	p.cmd = srv.command(ctx, "thole", "sync", "--apps", "--applyset", "main", "--git", "file://"+string(source), "--path", entryPath,
		"--interval", "1h", "--listen", "127.0.0.1:0", "--log-format", "json")
	p.cmd.Env = append(p.cmd.Env, "THOLE_WEBHOOK_SECRET="+webhookSecret)
	log, err := p.cmd.StderrPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	p.reading.Go(func() {
		defer close(ended)
		defer close(p.lines)
		for text := bufio.NewScanner(log); text.Scan(); {
			line := logLine{text: text.Text()}
			if json.Unmarshal(text.Bytes(), &line) != nil || line.Level == "ERROR" || line.Msg == listening || line.Msg == inSync {
				p.lines <- line
			}
		}
	})
	p.reading.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ended:
				return
			case <-tick:
				p.peak = max(p.peak, p.resident())
			}
		}
	})
	return p, nil
}

// The messages of the sync's log that the benchmark goes by.
const listening, inSync = "listening", "all applications are in sync"

// awaitSync fails on any error that the sync logs, since a retry would spoil the figures.
func (p *process) awaitSync() error {
	for line := range p.lines {
		switch line.Msg {
		case listening:
			p.address = line.Address
		case inSync:
			return nil
		default:
			return errors.New("the sync said: " + line.text)
		}
	}
	return errors.New("the sync has ended")
}

func (p *process) callWebhook(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.address+"/fetch", nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-Gitlab-Token", webhookSecret)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusAccepted {
		return errors.New("the webhook: " + reply.Status)
	}
	return nil
}

// resident counts the sync with the processes in which it runs kustomize. Those share its program, which is counted once.
func (p *process) resident() int {
	pid := fmt.Sprint(p.cmd.Process.Pid)
	total := statusBytes(pid, "VmRSS")
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children") // The pattern is valid.
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		for child := range strings.FieldsSeq(string(children)) {
			// Between fork and exec, a child shows its parent's memory.
			if args, _ := os.ReadFile("/proc/" + child + "/cmdline"); strings.HasPrefix(string(args), "thole-") {
				total += statusBytes(child, "RssAnon")
			}
		}
	}
	return total
}

// statusBytes returns 0 for a process that has ended.
func statusBytes(pid, field string) (kibibytes int) {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// stop may be called again.
func (p *process) stop() {
	_ = p.cmd.Process.Signal(os.Interrupt) // It may have ended.
	for range p.lines {                    // The log is read to its end.
	}
	p.reading.Wait()
	_ = p.cmd.Wait()
}
