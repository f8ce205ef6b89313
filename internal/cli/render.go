package cli

import (
	"bytes"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/workload"
)

type renderFlags struct {
	inputs
	outDir      string
	showSecrets bool
}

func renderCommand(a *app) *cobra.Command {
	var f renderFlags
	var applications appFlags
	cmd := &cobra.Command{
		Use:   "render (-f FILE|FOLDER|URL|- | -k FOLDER | --chart CHART)...",
		Short: "Print the objects of manifests, kustomizations or a chart",
		Long: `Print the objects of any input, in the order of applying. No cluster is needed.

The same input gives the same bytes, unless a chart asks for chance or the time.
A chart sees the namespace of -n, the version of --kube-version and the APIs of
--api-versions, and its lookups find nothing. Values that were decrypted are
masked without --show-secrets.

--apps expands all the applications of a Flux or Argo CD repository.`,
		Example: `  thole render -k overlays/prod
  thole render --chart ./chart --values prod.yaml --applyset shop -n shop
  thole render --chart oci://registry.invalid/charts/shop --version ^2 --out-dir rendered
  thole render --apps -f . --path clusters/prod --offline`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case cmd.Flags().Changed("out-dir") && f.outDir == "":
				return usagef("--out-dir cannot be empty")
			case f.outDir != "" && a.output != "":
				return usagef("--out-dir excludes -o: it writes YAML files")
			}
			if given, err := applications.given(); err != nil {
				return err
			} else if given {
				return f.renderApps(cmd.Context(), a, &applications)
			}
			objects, err := f.load(cmd.Context(), a)
			if err != nil {
				return err
			}
			if objects, err = apply.Order(objects, a.config.Namespace); err != nil {
				return err
			}
			return f.print(a, objects)
		},
	}
	f.addFlags(cmd)
	f.chart.offline = true
	f.chart.addPreviewFlags(cmd)
	f.chart.addClusterFlags(cmd)
	cmd.Flags().StringVar(&f.outDir, "out-dir", "", "Write a file per object into this `folder`, and nothing to standard output")
	cmd.Flags().BoolVar(&f.showSecrets, "show-secrets", false, "Print decrypted values")
	applications.addFlags(cmd)
	_ = cmd.MarkFlagDirname("out-dir")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

// shown masks the decrypted values, unless they were asked for.
func (f *renderFlags) shown(objects []manifest.Object) []*unstructured.Unstructured {
	items := make([]*unstructured.Unstructured, len(objects))
	for i, o := range objects {
		if items[i] = o.Masked().Unstructured; f.showSecrets {
			items[i] = &unstructured.Unstructured{Object: decrypted.WithoutNote(o.Object)}
		}
	}
	return items
}

// print shows objects that are in order: as a stream of YAML, as a List for -o json, or as files.
func (f *renderFlags) print(a *app, objects []manifest.Object) error {
	items := f.shown(objects)
	if a.output == "json" {
		a.document = map[string]any{"apiVersion": "v1", "kind": "List", "items": items}
		return nil
	}
	documents, err := encodeEach(items)
	switch {
	case err != nil:
		return err
	case f.outDir != "":
		return writeRendered(a, f.outDir, objects, documents)
	}
	_, err = a.out.Write(bytes.Join(documents, nil))
	return err
}

// encodeEach returns a YAML document for each object, and works on all cores.
func encodeEach(objects []*unstructured.Unstructured) ([][]byte, error) {
	documents := make([][]byte, len(objects))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i := range objects {
		workers.Go(func() error {
			var text bytes.Buffer
			err := workload.WriteYAML(&text, objects[i:i+1])
			documents[i] = text.Bytes()
			return err
		})
	}
	return documents, workers.Wait()
}
