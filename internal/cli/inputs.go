package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status/cel"
)

// inputs are the flags that name manifests: -f, -k, -R and -l, and in some commands --chart.
type inputs struct {
	files          []string
	kustomizations []string
	recursive      bool
	selector       string
	chart          chartFlags
	resolve        resolveFlags

	recursiveFlag *pflag.Flag
	// instead, if set, gives the objects in place of the flags.
	instead func(context.Context) ([]manifest.Object, error)
}

func (in *inputs) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVarP(&in.files, "filename", "f", nil, "File, folder, URL or oci:// artifact of manifests, or - for standard input; may be repeated")
	flags.StringArrayVarP(&in.kustomizations, "kustomize", "k", nil, "Folder of a kustomization to build; may be repeated")
	flags.BoolVarP(&in.recursive, "recursive", "R", false, "Read subfolders too; -R=false leaves them out")
	flags.StringVarP(&in.selector, "selector", "l", "", "Only the objects whose labels match, such as tier=web")
	flags.BoolVar(&in.chart.loader.Access.PlainHTTP, "plain-http", false, "Reach registries without TLS; one on loopback needs no flag")
	in.resolve.addFlags(cmd)
	in.recursiveFlag = flags.Lookup("recursive")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json")
	_ = cmd.MarkFlagDirname("kustomize")
}

// given reports whether -f or -k was.
func (in *inputs) given() bool { return len(in.files)+len(in.kustomizations) > 0 }

// describe names the inputs of -f and -k, without what may be a URL's credentials.
func (in *inputs) describe() string {
	names := slices.Concat(in.files, in.kustomizations)
	if in.chart.given() {
		names = []string{cmp.Or(in.chart.source.Repository, in.chart.source.Chart)}
	}
	for i, name := range names {
		if name == "-" {
			names[i] = "<stdin>"
		} else if scheme, _, isURL := strings.Cut(name, "://"); isURL {
			address, err := url.Parse(name)
			if names[i] = scheme + "://"; err == nil {
				names[i] += address.Host + address.Path
			}
		}
	}
	return strings.Join(names, ", ")
}

func (in *inputs) check() error {
	switch {
	case in.chart.given() && in.given():
		return usagef("--chart excludes -f and -k, which name manifests; a file of values goes in --values")
	case in.chart.given() || in.given():
		return in.chart.check()
	case in.chart.flags != nil:
		return cmp.Or(in.chart.check(), usagef("name the manifests with -f FILE, -f FOLDER, -f URL, -f -, -k FOLDER or --chart CHART"))
	}
	return usagef("name the manifests with -f FILE, -f FOLDER, -f URL, -f - or -k FOLDER")
}

// load returns the objects of the chart, or those of every -f and then of every -k.
func (in *inputs) load(ctx context.Context, a *app) ([]manifest.Object, error) {
	if in.instead != nil {
		return in.instead(ctx)
	}
	if err := in.check(); err != nil {
		return nil, err
	}
	selector, err := labels.Parse(in.selector)
	if err != nil {
		return nil, usagef("invalid selector %q: %w", in.selector, err)
	}
	loader := manifest.Loader{
		Stdin:   a.in,
		Skipped: func(path, reason string) { a.notef("note: left out %s: %s", path, reason) },
	}
	if !in.recursiveFlag.Changed {
		loader.Subfolders = manifest.RefuseSubfolders
	} else if !in.recursive {
		loader.Subfolders = manifest.SkipSubfolders
	}
	if err := in.resolve.configure(ctx, a, &loader); err != nil {
		return nil, err
	}
	sources, err := in.sources(ctx, a, loader.Decrypter)
	if err != nil {
		return nil, err
	}
	var objects []manifest.Object
	if in.chart.given() {
		objects, err = in.chart.load(ctx, a, loader)
	} else {
		objects, err = loader.Load(ctx, sources...)
	}
	if err != nil {
		return nil, withInputAdvice(err)
	}
	if err := cel.Check(objects); err != nil {
		return nil, err
	}
	all := len(objects)
	objects = slices.DeleteFunc(objects, func(o manifest.Object) bool {
		return !selector.Empty() && !selector.Matches(labels.Set(o.GetLabels()))
	})
	if len(objects) == 0 && all > 0 {
		return nil, fmt.Errorf("no object matches -l %s (the input has %d)", in.selector, all)
	}
	return objects, nil
}

// loadWithin is load under a command's --timeout, if that is positive. It takes the whole seconds that it has used off the timeout.
func (in *inputs) loadWithin(ctx context.Context, a *app, timeout *time.Duration) ([]manifest.Object, error) {
	if *timeout <= 0 {
		return in.load(ctx, a)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, *timeout, fmt.Errorf("timed out after %v while reading the input", *timeout))
	defer cancel()
	start := time.Now()
	objects, err := in.load(ctx, a)
	*timeout = max(*timeout-time.Since(start).Truncate(time.Second), time.Millisecond)
	return objects, err
}

func withInputAdvice(err error) error {
	fault, placed := errors.AsType[*manifest.Error](err)
	switch {
	case placed && errors.Is(fault, manifest.ErrChart):
		return usagef("%w: use --chart %s instead of -f", fault, fault.Source.File)
	case errors.Is(err, manifest.ErrSubfolders):
		return usagef("%w; add -R to read them, or -R=false to leave them out", err)
	case placed && errors.Is(fault, manifest.ErrKustomization) && fault.Source.Line == 0:
		return usagef("%w: use -k %s instead of -f", err, filepath.Dir(fault.Source.File))
	case placed && errors.Is(fault, manifest.ErrKustomization):
		return usagef("%w: use -k FOLDER instead of -f", fault)
	}
	return withResolveAdvice(err)
}
