package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/workload"
)

func exportCommand(a *app) *cobra.Command {
	var scope workloadScope
	var set, dir string
	var secrets bool
	cmd := &cobra.Command{
		Use:   "export [KIND[,KIND…] | --applyset NAME]",
		Short: "Write objects as manifests that apply to another cluster",
		Long: `Write the namespace and its workloads, other kinds, or a set as manifests that apply to another cluster.

Left out are the status, what the server and controllers have set or generated,
and Secrets, unless --secrets or the list of kinds asks for them.`,
		Example: `  thole export -A > cluster.yaml
  thole export -n shop namespace,all,configmaps,serviceaccounts
  thole export --applyset shop --secrets --dir backup`,
		ValidArgsFunction: completeKindArgs(a),
		RunE: func(cmd *cobra.Command, args []string) error {
			options := workload.ExportOptions{Secrets: secrets}
			if len(args) == 1 {
				options.Only = strings.Split(args[0], ",")
			}
			switch {
			case len(args) > 1 || slices.ContainsFunc(options.Only, func(kind string) bool { return kind == "" || strings.Contains(kind, "/") }):
				return usagef("give kinds separated by commas, such as deploy,svc; pick objects with -l")
			case set != "" && (len(args) > 0 || scope != workloadScope{}):
				return usagef("--applyset exports the whole set, so it excludes kinds, -A, -l and --addons")
			}
			if err := scope.check(); err != nil {
				return err
			}
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			var objects []*unstructured.Unstructured
			if options.Options = scope.options(c); set != "" {
				objects, err = exportSet(ctx, a, c, set, secrets)
			} else {
				objects, err = workload.Export(ctx, c, options)
			}
			switch {
			case err != nil:
				return err
			case len(objects) == 0:
				a.notef("Nothing to export.")
			case dir == "":
				return workload.WriteYAML(a.out, objects)
			default:
				if err := workload.WriteFiles(dir, objects); err != nil {
					return err
				}
				a.notef("Files written to %s: %d", dir, len(objects))
			}
			return nil
		},
	}
	scope.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&set, "applyset", "", "Export the members of the set of this `name`")
	flags.StringVar(&dir, "dir", "", "Write a file per object into this `folder`, and nothing to standard output")
	flags.BoolVar(&secrets, "secrets", false, "Include Secrets, with their values")
	_ = cmd.MarkFlagDirname("dir")
	return cmd
}

func exportSet(ctx context.Context, a *app, c *thole.Client, set string, secrets bool) ([]*unstructured.Unstructured, error) {
	members, err := setMembers(ctx, c, set)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	var withheld []string
	for _, obj := range members {
		if obj.GroupVersionKind().GroupKind() == builtin.Secret {
			if !secrets {
				withheld = append(withheld, obj.GetName())
				continue
			}
			// The members hold only a Secret's metadata.
			if obj, err = thole.ForGVK[unstructured.Unstructured](c, obj.GroupVersionKind()).In(obj.GetNamespace()).Get(ctx, obj.GetName()); err != nil {
				return nil, err
			}
		}
		objects = append(objects, obj)
	}
	if len(withheld) > 0 {
		a.notef("warning: left out the Secrets %s; --secrets includes them", strings.Join(withheld, ", "))
	}
	return workload.Portable(objects), nil
}
