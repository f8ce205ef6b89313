// Package testnode gives the project's tests a cluster whose one node runs real
// containers: the sandbox's control plane, with containerd and a kubelet.
//
// The node lives in process, mount and network namespaces of its own. Several
// can run at once, nothing in one can reach beyond the machine, and all of it
// ends with the process that started it, even one that is killed. Pods reach
// the API server with their service account, as in any cluster. There is no DNS
// and no other Service IP works.
//
// It needs Linux, root, a kubelet, and Debian's containerd, runc,
// containernetworking-plugins and busybox-static.
package testnode

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/sandbox"
)

// Name is the name of the Node object.
const Name = "testnode"

const (
	apiServiceIP = "10.96.0.1"
	startTimeout = 4 * time.Minute
)

// Options adjusts a node. The zero value works.
type Options struct {
	// LogSize is the size in bytes at which the kubelet, which looks every three
	// seconds, rotates a container's log. The default is 10 MiB.
	LogSize int
}

// A Node is a running cluster with one real node.
type Node struct {
	programs programs
	dir      string
	cluster  *sandbox.Cluster

	init, janitor *exec.Cmd
	lifelines     []*os.File // closing them ends init and wakes the janitor

	life       context.Context
	end        context.CancelFunc
	relays     sync.WaitGroup
	egress     sync.Map // the set of the API server's open connections
	namespaces sync.Map // testing.TB → its namespace
}

// Start returns when the node is ready for pods. The context bounds only the
// start. If the machine lacks something, the error is [ErrUnavailable].
func Start(ctx context.Context, opts Options) (*Node, error) {
	found, err := findPrograms()
	if err != nil {
		return nil, err
	}
	n := &Node{programs: found}
	n.life, n.end = context.WithCancel(context.WithoutCancel(ctx))
	if n.dir, err = os.MkdirTemp("", "thole-node-"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := n.start(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("start the test node: %w\n%s", err, n.Logs()), n.Stop())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, opts Options) (err error) {
	if err := n.writeConfig(cmp.Or(opts.LogSize, 10<<20)); err != nil {
		return err
	}
	startKubelet, err := n.startNamespaces()
	if err != nil {
		return err
	}
	socket := filepath.Join(n.dir, "egress.sock")
	if err := n.serveEgress(socket); err != nil {
		return err
	}
	if n.cluster, err = sandbox.Start(ctx, sandbox.Options{EgressSocket: socket}); err != nil {
		return err
	}
	inside := net.JoinHostPort(apiServiceIP, "443")
	if _, err := n.relayOut(inside, strings.TrimPrefix(n.cluster.Server(), "https://")); err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(n.cluster.Kubeconfig())
	if err != nil {
		return err
	}
	config.Clusters[config.Contexts[config.CurrentContext].Cluster].Server = "https://" + inside
	if err := clientcmd.WriteToFile(*config, filepath.Join(n.dir, "kubelet.kubeconfig")); err != nil {
		return err
	}
	if err := await(ctx, "containerd", func() error { return n.load(ctx, Image{Name: Busybox}) }); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(startKubelet); err != nil {
		return err
	}
	return n.awaitReady(ctx)
}

// startNamespaces returns the pipe on which a line starts the kubelet.
func (n *Node) startNamespaces() (*os.File, error) {
	janitorIn, alive, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer janitorIn.Close()
	n.lifelines = append(n.lifelines, alive)
	initIn, control, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer initIn.Close()
	n.lifelines = append(n.lifelines, control)

	n.janitor = exec.Command(n.programs.busybox, "sh", "-c", janitorScript, "testnode-janitor", n.dir)
	n.janitor.Stdin = janitorIn
	detach(n.janitor)
	if err := n.janitor.Start(); err != nil {
		return nil, err
	}

	p := n.programs
	n.init = exec.Command(p.busybox, "sh", "-c", initScript, "testnode", n.dir, p.busybox, p.containerd, p.kubelet, apiServiceIP)
	n.init.Env = []string{"PATH=" + os.Getenv("PATH")}
	n.init.ExtraFiles = []*os.File{initIn, alive}
	isolate(n.init)
	out, err := n.init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	n.init.Stderr = n.init.Stdout
	if err := n.init.Start(); errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("%w: it needs the right to make namespaces: %w", ErrUnavailable, err)
	} else if err != nil {
		return nil, err
	}
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "started\n" {
		return nil, fmt.Errorf("set up the namespaces: %s", line)
	}
	return control, nil
}

func (n *Node) awaitReady(ctx context.Context) error {
	c, err := thole.Connect(thole.Config{REST: n.RESTConfig()})
	if err != nil {
		return err
	}
	return await(ctx, "the kubelet", func() error {
		node, err := thole.For[corev1.Node](c).Get(ctx, Name)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			return fmt.Errorf("the node is not ready: %v", node.Status.Conditions)
		}
		// The controller manager would take seconds to lift the taint of a new node.
		node.Spec.Taints = nil
		_, err = thole.For[corev1.Node](c).Update(ctx, node)
		return err
	})
}

func await(ctx context.Context, what string, try func() error) error {
	var last error
	for ctx.Err() == nil {
		if err := try(); err == nil {
			return nil
		} else if ctx.Err() == nil {
			last = err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return fmt.Errorf("wait for %s: %w", what, cmp.Or(last, ctx.Err()))
}

// RESTConfig returns an administrator's configuration.
func (n *Node) RESTConfig() *rest.Config { return n.cluster.RESTConfig() }

// AdminKubeconfig returns the path of an administrator's kubeconfig, for callers that are no test.
func (n *Node) AdminKubeconfig() string { return n.cluster.Kubeconfig() }

// RestartAPIServer kills the API server and starts it again. That concerns all tests that share the node.
func (n *Node) RestartAPIServer(ctx context.Context) error { return n.cluster.RestartAPIServer(ctx) }

// Logs returns the last lines that containerd and the kubelet wrote.
func (n *Node) Logs() string {
	var text strings.Builder
	for _, name := range []string{"containerd.log", "kubelet.log"} {
		data, _ := os.ReadFile(filepath.Join(n.dir, name)) // absent if the program did not start
		lines := strings.Split(string(data), "\n")
		fmt.Fprintf(&text, "%s:\n%s\n", name, strings.Join(lines[max(0, len(lines)-20):], "\n"))
	}
	return text.String()
}

// LogFile returns the path of the file that holds a container's first run.
func (n *Node) LogFile(pod *corev1.Pod, container string) string {
	return filepath.Join(n.dir, "podlogs", pod.Namespace+"_"+pod.Name+"_"+string(pod.UID), container, "0.log")
}

// Stop ends the cluster and its containers, and removes their files.
func (n *Node) Stop() error {
	var errs []error
	for _, pipe := range n.lifelines {
		errs = append(errs, pipe.Close())
	}
	n.lifelines = nil
	n.end()
	if n.cluster != nil {
		errs = append(errs, n.cluster.Stop())
	}
	n.relays.Wait()
	for _, cmd := range []*exec.Cmd{n.init, n.janitor} {
		if cmd != nil && cmd.Process != nil {
			_ = cmd.Wait() // how they ended says nothing; what they left is checked next
		}
	}
	return errors.Join(append(errs, os.RemoveAll(n.dir))...)
}
