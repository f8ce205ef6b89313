package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
)

// plan decides what will run.
func plan(opts Options) (state, error) {
	dir, programs, err := choosePrograms(opts)
	return state{
		Format: stateFormat, ProgramDir: dir, Programs: programs,
		EgressSocket: opts.EgressSocket, APIServerFlags: slices.Clone(opts.APIServerFlags),
	}, err
}

// launch starts a cluster in an empty folder. If it fails, nothing is left.
func launch(ctx context.Context, dir folder, s state, report reporter) (*Cluster, error) {
	report.say("starting %s", strings.Join(s.Programs, ", "))
	k, err := startKeeper(dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the sandbox: %w", err), os.RemoveAll(string(dir)))
	}
	c := &Cluster{dir: dir, state: s, keeper: k}
	if err := c.boot(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start the sandbox: %w", err), c.destroy(ctx))
	}
	return c, nil
}

func (c *Cluster) boot(ctx context.Context) error {
	if err := errors.Join(c.dir.write(egressFile, c.state.egressConfig()), c.run(etcd)); err != nil {
		return err
	}
	// The API server would find etcd by itself, but only after backing off.
	if err := c.await(ctx, "etcd's socket", []string{etcd}, func(context.Context) error {
		_, err := os.Stat(c.dir.path(strings.TrimPrefix(etcdClientURL, "unix://")))
		return err
	}); err != nil {
		return err
	}
	// Someone else may take the port before the API server has bound it.
	for tries := 1; ; tries++ {
		err := c.bootAPIServer(ctx)
		if err == nil {
			break
		}
		if tries == 3 || !strings.Contains(err.Error(), "address already in use") {
			return err
		}
	}
	for _, program := range c.state.Programs {
		if program != etcd && program != apiServer {
			if err := c.run(program); err != nil {
				return err
			}
		}
	}
	if err := c.awaitCluster(ctx); err != nil {
		return err
	}
	return c.dir.writeState(c.state)
}

func (c *Cluster) bootAPIServer(ctx context.Context) error {
	if err := c.choosePort(ctx); err != nil {
		return err
	}
	if err := c.dir.writeCredentials(c.Server()); err != nil {
		return err
	}
	if err := c.loadConfig(); err != nil {
		return err
	}
	if err := c.run(apiServer); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

// choosePort looks below the range that systems hand out by themselves, so
// that no outgoing connection takes the port while the API server restarts.
func (c *Cluster) choosePort(ctx context.Context) (err error) {
	const first, count = 20000, 10000
	for range 100 {
		c.state.Port = first + rand.IntN(count)
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", c.state.address()); err == nil {
			return listener.Close()
		}
	}
	return fmt.Errorf("no free port on loopback: %w", err)
}

func (c *Cluster) loadConfig() error {
	data, err := os.ReadFile(c.Kubeconfig())
	if err != nil {
		return err
	}
	if c.config, err = clientcmd.RESTConfigFromKubeConfig(data); err != nil {
		return err
	}
	c.config.QPS = -1
	return nil
}

func (c *Cluster) run(program string) error {
	return c.dir.start(filepath.Join(c.state.ProgramDir, program), c.state.flags(program), c.keeper.group())
}
