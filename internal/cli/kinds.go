package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
)

func kindsCommand(a *app) *cobra.Command {
	var group string
	var allVersions, namespaced bool
	cmd := &cobra.Command{
		Use:   "kinds [NAME…]",
		Short: "List the kinds that the server serves, or say what a name means",
		Example: `  thole kinds
  thole kinds --api-group apps -o wide
  thole kinds hpa`,
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeKindArgs(a)(cmd, nil, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			list := c.PreferredKinds
			if allVersions {
				list = c.Kinds
			}
			kinds, err := list(ctx)
			if err != nil && len(kinds) == 0 {
				return err
			} else if err != nil {
				a.warn(thole.Warning{Text: err.Error()})
			}
			if len(args) > 0 {
				named, err := resolveKindList(ctx, c, strings.Join(args, ","))
				if err != nil {
					return err
				}
				kinds = slices.DeleteFunc(kinds, func(k thole.Kind) bool {
					return !slices.ContainsFunc(named, func(n kindArg) bool { return n.kind.GroupKind() == k.GroupKind() })
				})
			}
			kinds = slices.DeleteFunc(kinds, func(k thole.Kind) bool {
				return cmd.Flags().Changed("api-group") && k.Group != group || cmd.Flags().Changed("namespaced") && k.Namespaced != namespaced
			})
			slices.SortStableFunc(kinds, func(x, y thole.Kind) int {
				return cmp.Or(cmp.Compare(x.Group, y.Group), cmp.Compare(x.Plural, y.Plural))
			})
			return a.show(map[string][]thole.Kind{"kinds": kinds}, kindRows(kinds, a.output))
		},
	}
	cmd.Flags().BoolVar(&allVersions, "all-versions", false, "Show every version, not only the preferred one")
	cmd.Flags().StringVar(&group, "api-group", "", "Show only this API group")
	cmd.Flags().BoolVar(&namespaced, "namespaced", false, "Show only namespaced kinds, or with =false only cluster-scoped ones")
	a.addOutputFlag(cmd, "json", "yaml", "name", "wide")
	return cmd
}

func kindRows(kinds []thole.Kind, output string) [][]string {
	var rows [][]string
	if output == "name" {
		for _, k := range kinds {
			rows = append(rows, []string{k.GroupResource().String()})
		}
		return rows
	}
	rows = append(rows, []string{"NAME", "SHORTNAMES", "APIVERSION", "NAMESPACED", "KIND", "VERBS", "CATEGORIES"})
	for _, k := range kinds {
		rows = append(rows, []string{
			k.Plural, strings.Join(k.ShortNames, ","), k.APIVersion(), strconv.FormatBool(k.Namespaced), k.Kind,
			strings.Join(k.Verbs, ","), strings.Join(k.Categories, ","),
		})
	}
	if output != "wide" {
		for i := range rows {
			rows[i] = rows[i][:5]
		}
	}
	return rows
}
