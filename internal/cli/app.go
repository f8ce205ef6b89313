package cli

import (
	"context"
	"io"
	"sync"

	"github.com/thole-dev/thole"
)

// app is what every command shares: the streams and the way to the cluster.
type app struct {
	in          io.Reader
	out, errOut io.Writer

	config    thole.Config // filled in by the global flags
	sandbox   bool
	connected *thole.Client

	output string // the value of -o
	// document is the result for -o json or yaml. It is printed when the command has ended, with its errors.
	document any

	notes    sync.Mutex
	noteSink func(line string) // takes the place of errOut while a live display owns it
	warned   sync.Map
}

// client connects on first use, starting the sandbox if that is asked for.
func (a *app) client(ctx context.Context) (*thole.Client, error) {
	if a.connected != nil {
		return a.connected, nil
	}
	config := a.config
	config.UserAgent = "thole/" + buildVersion()
	config.Warn = a.warn
	var err error
	if a.sandbox {
		if o := config.Overrides; config.Kubeconfig != "" || config.Context != "" || o.ClusterInfo.Server != "" || o.Context.Cluster != "" {
			return nil, usagef("--sandbox names the cluster, so it excludes --kubeconfig, --context, --cluster and --server")
		}
		if config.Kubeconfig, err = sandboxKubeconfig(ctx, a); err != nil {
			return nil, err
		}
	}
	a.connected, err = thole.Connect(config)
	return a.connected, err
}

// namespaceGiven reports whether -n was.
func (a *app) namespaceGiven() bool { return a.config.Namespace != "" }

// warn prints each text once, however many objects earn it.
func (a *app) warn(w thole.Warning) {
	if _, seen := a.warned.LoadOrStore(w.Text, true); !seen {
		a.notef("warning: %s", w.Text)
	}
}
