package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

const (
	nodeName = "sandbox"

	// startTimeout is for a machine far busier than usual: a start takes seconds.
	startTimeout = 5 * time.Minute
)

// await repeats check until it passes. It gives up as soon as one of the
// programs has ended, with the end of that program's log.
func (c *Cluster) await(ctx context.Context, what string, programs []string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var last error
	err := poll(ctx, func() (bool, error) {
		for _, program := range programs {
			if running, err := c.dir.isRunning(program); err != nil {
				return false, err
			} else if !running {
				return false, fmt.Errorf("%s has ended, saying:\n%s", program, c.dir.logTail(program))
			}
		}
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		err := check(attempt)
		if ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	if errors.Is(err, context.DeadlineExceeded) && last != nil {
		return fmt.Errorf("waiting for %s: %w: %w", what, err, last)
	}
	return err
}

func (c *Cluster) awaitAPIServer(ctx context.Context) error {
	return c.await(ctx, "the API server", []string{etcd, apiServer}, func(ctx context.Context) error {
		if err := c.call(ctx, http.MethodGet, "/readyz", "", nil); err != nil {
			return err
		}
		return c.call(ctx, http.MethodGet, "/api/v1/namespaces/default", "", nil)
	})
}

// awaitCluster creates the node, and waits until a pod could be created and placed.
func (c *Cluster) awaitCluster(ctx context.Context) error {
	var version struct{ GitVersion string }
	if err := c.call(ctx, http.MethodGet, "/version", "", &version); err != nil {
		return err
	}
	c.state.Version = version.GitVersion

	programs := c.state.Programs
	if slices.Contains(programs, node) {
		if err := c.call(ctx, http.MethodPost, "/api/v1/nodes", c.nodeManifest(), nil); err != nil {
			return err
		}
		if err := c.await(ctx, "the node", programs, c.checkNode); err != nil {
			return err
		}
	}
	if !slices.Contains(programs, controllers) {
		return nil
	}
	return c.await(ctx, "the controller manager", programs, func(ctx context.Context) error {
		return c.call(ctx, http.MethodGet, "/api/v1/namespaces/default/serviceaccounts/default", "", nil)
	})
}

func (c *Cluster) nodeManifest() string {
	return fmt.Sprintf(`{
		"metadata": {
			"name": %[1]q,
			"labels": {%[2]q: "true", "kubernetes.io/hostname": %[1]q, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
			"annotations": {"kwok.x-k8s.io/node": "fake"}
		},
		"status": {"nodeInfo": {"kubeletVersion": %[3]q, "osImage": "simulated (runs no containers)"}}
	}`, nodeName, NodeLabel, c.state.Version)
}

func (c *Cluster) checkNode(ctx context.Context) error {
	const path = "/api/v1/nodes/" + nodeName
	type condition struct{ Type, Status string }
	var n struct {
		Status struct{ Conditions []condition }
	}
	if err := c.call(ctx, http.MethodGet, path, "", &n); err != nil {
		return err
	}
	if !slices.Contains(n.Status.Conditions, condition{"Ready", "True"}) {
		return errors.New("it is not ready")
	}
	// A new node is tainted as not ready until the controller manager, if there is one, gets to it.
	return c.call(ctx, http.MethodPatch, path, `{"spec": {"taints": null}}`, nil)
}

// call makes one request as the administrator, on a connection of its own, and
// decodes the reply into result unless that is nil.
func (c *Cluster) call(ctx context.Context, method, path, body string, result any) error {
	tlsConfig, err := rest.TLSConfigFor(c.config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.Server()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+c.config.BearerToken)
	req.Header.Set("User-Agent", contextName)
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := (&http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	case result == nil:
		return nil
	}
	return json.Unmarshal(reply, result)
}
