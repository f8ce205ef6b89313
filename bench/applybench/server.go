package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	client "github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox"
)

const farDelay = 10 * time.Millisecond

// auditPolicy has the server log a line as each request of ours arrives, which
// counts requests with no proxy in the way.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules:
- level: Metadata
  users: [admin]
`

// A server is etcd and an API server, near and far.
type server struct {
	settings
	dir     string // Also the tools' home.
	cluster *sandbox.Cluster
	relay   *relay
	client  *client.Client
}

func startServer(ctx context.Context, s settings) (*server, error) {
	dir, err := os.MkdirTemp("", "applybench-")
	if err != nil {
		return nil, err
	}
	srv := &server{settings: s, dir: dir}
	if err := srv.start(ctx); err != nil {
		return nil, errors.Join(err, srv.stop())
	}
	return srv, nil
}

func (s *server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *server) start(ctx context.Context) (err error) {
	if err := os.WriteFile(s.path("policy.yaml"), []byte(auditPolicy), 0o600); err != nil {
		return err
	}
	s.cluster, err = sandbox.Start(ctx, sandbox.Options{APIServerOnly: true, APIServerFlags: []string{
		"--audit-policy-file=" + s.path("policy.yaml"), "--audit-log-path=" + s.path("audit.log"), "--audit-log-maxsize=100000",
	}})
	if err != nil {
		return err
	}
	if s.client, err = client.Connect(client.Config{REST: s.cluster.RESTConfig()}); err != nil {
		return err
	}
	if s.relay, err = startRelay(strings.TrimPrefix(s.cluster.Server(), "https://"), farDelay); err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(s.cluster.Kubeconfig())
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + s.relay.address()
	}
	return clientcmd.WriteToFile(*config, s.path("far"))
}

// stop may be called again.
func (s *server) stop() error {
	var err error
	if s.cluster != nil {
		err = s.cluster.Stop()
	}
	if s.relay != nil {
		s.relay.stop()
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

func (s *server) runOn(ctx context.Context, j job, manifests []byte) (_ sample, err error) {
	if j.path, err = writeManifests(s.path(j.name), manifests); err != nil {
		return sample{}, err
	}
	return s.run(ctx, j)
}

func (s *server) run(ctx context.Context, j job) (sample, error) {
	var got sample
	audit, err := os.Open(s.path("audit.log"))
	if err != nil {
		return got, err
	}
	defer audit.Close()
	if _, err := audit.Seek(0, io.SeekEnd); err != nil {
		return got, err
	}

	kubeconfig := s.cluster.Kubeconfig()
	if j.far {
		kubeconfig = s.path("far")
	}
	args := s.command(j)
	cmd := exec.CommandContext(ctx, filepath.Join(s.programs, "measure"), args...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + s.dir, "PATH=" + os.Getenv("PATH")}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var code, want int
	if j.step == diff {
		want = 1
	}
	if err == nil {
		_, err = fmt.Sscan(string(out), &code, &got.Seconds, &got.PeakBytes)
	}
	if err == nil && code != want {
		err = fmt.Errorf("exit code %d, not %d", code, want)
	}
	if err != nil {
		return got, fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	got.Requests, got.Writes, err = countRequests(audit)
	return got, err
}

func countRequests(audit io.Reader) (requests, writes int, err error) {
	for events := json.NewDecoder(audit); events.More(); requests++ {
		var event struct{ Verb, RequestURI string }
		if err := events.Decode(&event); err != nil {
			return 0, 0, fmt.Errorf("the audit log: %w", err)
		}
		if !slices.Contains([]string{"get", "list", "watch"}, event.Verb) && !strings.Contains(event.RequestURI, "dryRun=") {
			writes++
		}
	}
	return requests, writes, nil
}
