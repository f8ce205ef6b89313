package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
)

// NodeLabel is "true" on the simulated node. Any other Node that is created
// with it is simulated too.
const NodeLabel = "thole.dev/sandbox"

// Options say what a cluster consists of. The zero value is the whole sandbox.
type Options struct {
	// Assets is a folder of prebuilt programs. It must hold etcd and
	// kube-apiserver; kube-controller-manager and kube-scheduler run if they
	// are there, and [Cluster.Lacks] tells what is not. The default is
	// THOLE_ASSETS, then KUBEBUILDER_ASSETS, then what [Install] built.
	Assets string

	// APIServerOnly runs nothing but etcd and the API server, which starts
	// sooner and changes no object by itself.
	APIServerOnly bool

	// EgressSocket is for callers that join real kubelets. It leaves out the
	// simulated node, and is the absolute path of a Unix socket on which the
	// caller serves HTTP CONNECT. The API server reaches nodes, pods and
	// Services through that socket, and without one reaches none.
	EgressSocket string

	// APIServerFlags follow the sandbox's own flags to kube-apiserver, and so
	// override them. File names in them must be absolute.
	APIServerFlags []string

	// Progress, if not nil, gets a line of text for each slow step.
	Progress func(line string)
}

// A Cluster is a running sandbox. Its methods are safe for concurrent use.
type Cluster struct {
	dir    folder
	state  state
	config *rest.Config

	mu      sync.Mutex
	keeper  *keeper // Nil for a cluster from Up or Find, and after Stop.
	private bool
}

// Start runs an empty cluster in a temporary folder, and returns when it is
// ready. The context bounds only the start. The cluster runs until
// [Cluster.Stop], or until this process ends in any way.
//
// Start builds nothing: without programs its error is [ErrNotInstalled].
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	if err := checkSystem(); err != nil {
		return nil, err
	}
	s, err := plan(opts)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "thole-sandbox-")
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	c, err := launch(ctx, folder(dir), s, opts.Progress)
	if err != nil {
		return nil, err
	}
	c.private = true
	return c, nil
}

// Kubeconfig returns the path of an administrator's kubeconfig. The file is
// complete in itself, so it may be copied.
func (c *Cluster) Kubeconfig() string { return c.dir.path(kubeconfigFile) }

// RESTConfig returns a new administrator's configuration, with no client-side rate limit.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Server returns the API server's URL.
func (c *Cluster) Server() string { return "https://" + c.state.address() }

// Version returns the API server's version, such as "v1.37.2".
func (c *Cluster) Version() string { return c.state.Version }

// Lacks returns a line of text for each part of the sandbox that this cluster
// runs without, saying what follows from that.
func (c *Cluster) Lacks() []string {
	var lacks []string
	for _, program := range allPrograms() {
		if !slices.Contains(c.state.Programs, program) && (program != node || c.state.EgressSocket == "") {
			lacks = append(lacks, whatIsLost(program))
		}
	}
	return lacks
}

// RestartAPIServer kills the API server, starts it again at the same address,
// and returns when it is ready. Stored objects stay. It works only on a
// cluster from [Start].
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keeper == nil {
		return errors.New("restart the API server: the cluster is stopped, or is not from Start")
	}
	err := c.dir.stop(ctx, apiServer)
	if err == nil {
		err = c.run(apiServer)
	}
	if err == nil {
		err = c.awaitAPIServer(ctx)
	}
	if err != nil {
		return fmt.Errorf("restart the API server: %w", err)
	}
	return nil
}

// Stop ends the cluster and removes its files, with all that it stored.
// Stopping it again does nothing.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.private {
		return Down(context.Background(), filepath.Dir(string(c.dir)))
	}
	return c.destroy(context.Background())
}

func (c *Cluster) destroy(ctx context.Context) error {
	if c.keeper == nil {
		return nil
	}
	if err := c.dir.destroy(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return c.detach()
}

// detach lets the cluster outlive this process.
func (c *Cluster) detach() error {
	k := c.keeper
	c.keeper = nil
	return k.dismiss()
}
