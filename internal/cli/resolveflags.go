package cli

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/manifest/oci"
	"github.com/thole-dev/thole/manifest/sops"
)

// resolveFlags steer the last two steps of every input: decrypting, and substituting variables.
type resolveFlags struct {
	variables []string
	keySecret string
	// standIns is set by a command that can do without the values of a file for which there is no key.
	standIns bool
	// offline asks no key service.
	offline bool
	// ignoreMAC is for objects that are decrypted after kustomize has changed them, as Flux does.
	ignoreMAC bool
}

func (f *resolveFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.variables, "var", nil, "Replace ${NAME} in the objects, as Flux does: NAME=VALUE; may be repeated")
	cmd.Flags().StringVar(&f.keySecret, "decryption-secret", "", "Flux's Secret with the keys for SOPS files: [NAMESPACE/]NAME (default the keys that sops would find)")
}

// configure gives the loader its keys and its variables.
func (f *resolveFlags) configure(ctx context.Context, a *app, loader *manifest.Loader) (err error) {
	values := map[string]string{}
	for _, setting := range f.variables {
		name, value, found := strings.Cut(setting, "=")
		if values[name] = value; !found {
			return usagef("--var takes NAME=VALUE")
		}
	}
	if len(values) > 0 {
		if loader.Variables, err = manifest.VariablesOf(values); err != nil {
			return usagef("--var: %w", err)
		}
	}
	if f.keySecret == "" {
		keys := sops.Ambient()
		keys.StandIns, keys.IgnoreMAC, keys.Offline, loader.Decrypter = f.standIns, f.ignoreMAC, f.offline, keys
		return nil
	}
	c, err := a.client(ctx)
	if err != nil {
		return err
	}
	namespace, name, found := strings.Cut(f.keySecret, "/")
	if !found {
		namespace, name = "", namespace
	}
	loader.Decrypter = sops.InCluster(c, namespace, name)
	return nil
}

// sources returns the loader's inputs for every -f and then for every -k. It fetches those that are artifacts.
func (in *inputs) sources(ctx context.Context, a *app, decrypter manifest.Decrypter) (sources []any, err error) {
	for i, name := range slices.Concat(in.files, in.kustomizations) {
		var source any = name
		if address, ok := strings.CutPrefix(name, oci.Scheme); ok {
			address, at, _ := strings.Cut(address, "//")
			artifact, err := oci.Loader{PlainHTTP: in.chart.loader.Access.PlainHTTP}.Pull(ctx, oci.Source{URL: oci.Scheme + address})
			if err != nil {
				return nil, withArtifactAdvice(err)
			}
			if artifact.Chart {
				return nil, withInputAdvice(&manifest.Error{Source: manifest.Source{File: oci.Scheme + address}, Err: manifest.ErrChart})
			}
			source = artifact.Input(address, at, decrypter)
		} else if i >= len(in.files) {
			source = kustomize.Folder{Path: name, Decrypter: decrypter, Charts: in.chart.forKustomize(a)}
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func withResolveAdvice(err error) error {
	switch {
	case errors.Is(err, manifest.ErrUndefined):
		return withAdvice(err, "Define it with --var NAME=VALUE, give it a default as in ${NAME:=VALUE}, or write $${NAME} to keep the text.")
	case errors.Is(err, sops.ErrNoKey):
		return withAdvice(err, "The keys are those that sops would find, as in SOPS_AGE_KEY_FILE, or else those in the Secret of --decryption-secret.")
	}
	return err
}

func withArtifactAdvice(err error) error {
	switch {
	case errors.Is(err, oci.ErrAccessDenied):
		return withAdvice(err, "Log in with 'docker login' or 'helm registry login'.")
	case errors.Is(err, http.ErrSchemeMismatch):
		return withAdvice(err, "--plain-http reaches a registry without TLS.")
	}
	return err
}
