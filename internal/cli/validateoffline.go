package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/validate"
	"github.com/thole-dev/thole/validate/offline"
)

// offlineFlags are the flags of validate that do without a cluster.
type offlineFlags struct {
	on, strict bool
	crds       []string
}

func (f *offlineFlags) addFlags(cmd *cobra.Command, in *inputs) {
	flags := cmd.Flags()
	flags.BoolVar(&f.on, "offline", false, "Use no cluster, and check CEL rules too; with --apps, fetch nothing either")
	flags.StringArrayVar(&f.crds, "crds", nil, "With --offline: file, folder or URL of more CRDs to check against; may be repeated")
	flags.BoolVar(&f.strict, "strict", false, "Fail if an object is not checked or, with --apps, an application not expanded")
	in.chart.addClusterFlags(cmd)
	flags.Lookup("kube-version").Usage = "With --offline: report the APIs that this version of Kubernetes does not serve, such as 1.34; charts see it too"
}

// prepare checks the flags, and tells the inputs that there is no cluster.
func (f *offlineFlags) prepare(a *app, cmd *cobra.Command, in *inputs) error {
	for _, name := range []string{"crds", "kube-version", "api-versions"} {
		if !f.on && cmd.Flags().Changed(name) {
			return usagef("--%s needs --offline", name)
		}
	}
	if f.on && (a.sandbox || in.resolve.keySecret != "") {
		return usagef("--offline excludes --sandbox and --decryption-secret, which need a cluster")
	}
	in.chart.offline, in.resolve.offline, in.resolve.standIns = f.on, f.on, f.on && !f.strict
	return nil
}

func (f *offlineFlags) check(ctx context.Context, a *app, objects []manifest.Object, kubeVersion string) (result offline.Result, err error) {
	if !f.on {
		c, err := a.client(ctx)
		if err == nil {
			result.Faults, err = validate.Objects(ctx, c, objects)
		}
		return result, err
	}
	options := offline.Options{KubeVersion: kubeVersion, Namespace: a.config.Namespace}
	for _, path := range f.crds {
		loader := manifest.Loader{Stdin: a.in}
		crds, err := loader.Load(ctx, path)
		if fault, ok := errors.AsType[*manifest.Error](err); ok && errors.Is(fault, manifest.ErrKustomization) && filepath.Clean(path) == filepath.Dir(fault.Source.File) {
			crds, err = loader.Load(ctx, kustomize.Folder{Path: path})
		}
		if err != nil {
			return result, fmt.Errorf("--crds: %w", err)
		}
		options.CRDs = append(options.CRDs, crds...)
	}
	return offline.Objects(ctx, objects, options)
}

// noteNotChecked gives each reason once, and returns the error that --strict makes of them.
func (f *offlineFlags) noteNotChecked(a *app, objects []validate.Fault) error {
	counts := map[string]int{}
	for _, o := range objects {
		counts[o.Message]++
	}
	for _, o := range objects {
		if n := counts[o.Message]; n == 1 {
			a.notef("not checked: %s", o)
		} else if n > 1 {
			a.notef("not checked: %s (and %d more)", o, n-1)
		}
		delete(counts, o.Message)
	}
	if !f.strict || len(objects) == 0 {
		return nil
	}
	return withAdvice(fmt.Errorf("--strict is set, and some objects are not checked: %d", len(objects)), "Name the CRDs of their kinds with --crds.")
}
