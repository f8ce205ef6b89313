package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/validate"
)

func validateCommand(a *app) *cobra.Command {
	var in inputs
	cmd := &cobra.Command{
		Use:   "validate -f FILE|DIR|URL|- | -k DIR | --chart CHART",
		Short: "Check manifests against the cluster's schemas, writing nothing",
		Long: `Check manifests against the cluster's schemas and against the CRDs among them,
and report every fault with its file, line and field. Nothing is written, and no
right is needed beyond a login.

CEL rules, admission and the server's built-in rules are not in a schema;
'thole apply --dry-run' has the server try those too.`,
		Example: `  thole validate -R -f deploy
  thole validate --sandbox -k overlays/prod -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			objects, err := in.load(ctx, a)
			if err != nil {
				return err
			}
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			faults, err := validate.Objects(ctx, c, objects)
			if err != nil {
				return err
			}
			a.document = struct {
				Objects int              `json:"objects"`
				Faults  []validate.Fault `json:"faults"`
			}{len(objects), append([]validate.Fault{}, faults...)}
			var errs []error
			for _, fault := range faults {
				if a.output != "" {
					errs = append(errs, errors.New(fault.String()))
				} else {
					a.println(fault.String())
				}
			}
			a.notef("objects checked: %d, faults: %d", len(objects), len(faults))
			if len(faults) > 0 {
				return exitWith(1, errors.Join(errs...))
			}
			return nil
		},
	}
	in.addFlags(cmd)
	in.chart.addPreviewFlags(cmd)
	a.addOutputFlag(cmd, "json", "yaml")
	validateApps(a, cmd, &in)
	return cmd
}
