package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	client "github.com/thole-dev/thole"
	"github.com/thole-dev/thole/bench/internal/audit"
	"github.com/thole-dev/thole/sandbox"
)

const farDelay = 10 * time.Millisecond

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
	flags, err := audit.Flags(s.dir)
	if err != nil {
		return err
	}
	s.cluster, err = sandbox.Start(ctx, sandbox.Options{APIServerOnly: true, APIServerFlags: flags})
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
	kubeconfig := s.cluster.Kubeconfig()
	if j.far {
		kubeconfig = s.path("far")
	}
	args := s.command(j)
	cmd := exec.CommandContext(ctx, filepath.Join(s.programs, "measure"), args...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + s.dir, "PATH=" + os.Getenv("PATH")}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	var out []byte
	requests, err := audit.During(s.dir, func() (err error) {
		out, err = cmd.Output()
		return err
	})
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
	for _, r := range requests {
		if got.Requests++; r.Writes() {
			got.Writes++
		}
	}
	return got, nil
}
