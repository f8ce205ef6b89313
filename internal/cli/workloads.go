package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/status"
	"github.com/thole-dev/thole/status/cel"
	"github.com/thole-dev/thole/workload"
)

// workloadScope holds the flags that `workloads` and `export` share.
type workloadScope struct {
	allNamespaces, addons bool
	labels                string
}

func (s *workloadScope) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "Look in all namespaces")
	flags.StringVarP(&s.labels, "selector", "l", "", "Label selector, such as tier=web")
	flags.BoolVar(&s.addons, "addons", false, "Include the cluster's add-ons in kube-system")
}

func (s *workloadScope) check() error {
	if _, err := labels.Parse(s.labels); err != nil {
		return usagef("-l: %w", err)
	}
	return nil
}

func (s *workloadScope) options(c *thole.Client) workload.Options {
	options := workload.Options{Labels: s.labels, Addons: s.addons}
	if !s.allNamespaces {
		options.Namespace = c.Namespace()
	}
	return options
}

func workloadsCommand(a *app) *cobra.Command {
	var scope workloadScope
	cmd := &cobra.Command{
		Use:   "workloads [[NAMESPACE:]KIND/NAME…]",
		Short: "Show what runs, with its images and readiness",
		Long:  "Show the Deployments, DaemonSets, StatefulSets, CronJobs and Flux HelmReleases, with their images and readiness.",
		Example: `  thole workloads -A
  thole workloads shop:deployment/web -o json`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && (scope.allNamespaces || scope.labels != "") {
				return usagef("give either IDs, or -A and -l")
			}
			ids := make([]workload.ID, len(args))
			for i, arg := range args {
				if err := ids[i].UnmarshalText([]byte(arg)); err != nil {
					return usagef("%w", err)
				}
			}
			if err := scope.check(); err != nil {
				return err
			}
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			var found []workload.Workload
			if len(ids) == 0 {
				found, err = workload.List(ctx, c, scope.options(c))
			} else if found, err = workload.Get(ctx, c, ids); errors.Is(err, workload.ErrUnsupportedKind) {
				for i, id := range ids {
					// It may be a short name, such as "deploy".
					if kind, err := c.Resolve(ctx, id.Kind); err == nil {
						ids[i].Kind = strings.ToLower(kind.Kind)
					}
				}
				found, err = workload.Get(ctx, c, ids)
			}
			if a.output != "name" {
				workload.ExplainBy(ctx, c, found, cel.Annotations)
			}
			switch {
			case err != nil:
				return err
			case isData(a.output):
				a.document = map[string][]workload.Workload{"workloads": append([]workload.Workload{}, found...)}
			case len(found) == 0 && (scope.allNamespaces || len(ids) > 0):
				a.notef("No workloads found.")
			case len(found) == 0:
				a.notef("No workloads found in namespace %s.", c.Namespace())
			case a.output == "name":
				for _, w := range found {
					a.println(w.ID.String())
				}
			default:
				return printTable(a.out, workloadRows(found))
			}
			return nil
		},
	}
	scope.addFlags(cmd)
	a.addOutputFlag(cmd, "json", "yaml", "name")
	return cmd
}

// workloadRows gives each container a row, and has a column of reasons only if some workload is not ready.
func workloadRows(workloads []workload.Workload) [][]string {
	rows := [][]string{{"WORKLOAD", "STATUS", "READY", "CONTAINER", "IMAGE", "REASON"}}
	for _, w := range workloads {
		first := []string{w.ID.String(), string(w.Status.State), "-", "-", "-", ""}
		if w.Rollout != nil {
			first[2] = fmt.Sprintf("%d/%d", w.Rollout.Ready, w.Rollout.Desired)
		}
		if w.Status.State != status.Ready {
			first[5] = status.Result{Status: w.Status, Cause: w.Cause}.Why()
		}
		rows = append(rows, first)
		for i, container := range w.Containers {
			if i > 0 {
				rows = append(rows, make([]string, len(first)))
			}
			row := rows[len(rows)-1]
			if row[3], row[4] = container.Name, container.Image; container.Init {
				row[3] += " (init)"
			}
		}
	}
	return withoutEmptyLastColumn(rows)
}

func withoutEmptyLastColumn(rows [][]string) [][]string {
	last := len(rows[0]) - 1
	if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[last] != "" }) {
		for i := range rows {
			rows[i] = rows[i][:last]
		}
	}
	return rows
}
