package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/validate"
)

func validateCommand(a *app) *cobra.Command {
	var in inputs
	var offline offlineFlags
	cmd := &cobra.Command{
		Use:   "validate -f FILE|DIR|URL|- | -k DIR | --chart CHART",
		Short: "Check manifests against the cluster's schemas or offline, writing nothing",
		Long: `Check manifests against the cluster's schemas and against the CRDs among them,
and report every fault with its file, line and field. Nothing is written, and no
right is needed beyond a login.

--offline needs no cluster. It checks built-in kinds against the schemas in thole,
and others against the CRDs in the input or under --crds, CEL rules included.

Admission and the server's rules for built-in kinds are not in a schema;
'thole apply --dry-run' has the server try those too, also with --sandbox.`,
		Example: `  thole validate -R -f deploy
  thole validate --offline -k overlays/prod --crds crds --kube-version 1.34 --strict
  thole validate --sandbox -k overlays/prod -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if err := offline.prepare(a, cmd, &in); err != nil {
				return err
			}
			objects, err := in.load(ctx, a)
			if err != nil {
				return err
			}
			result, err := offline.check(ctx, a, objects, in.chart.options.Cluster.KubeVersion)
			if err != nil {
				return err
			}
			faults, notChecked := result.Faults, result.NotChecked
			a.document = struct {
				Objects    int              `json:"objects"`
				Faults     []validate.Fault `json:"faults"`
				NotChecked []validate.Fault `json:"notChecked,omitempty"`
			}{len(objects), append([]validate.Fault{}, faults...), notChecked}
			var errs []error
			for _, fault := range faults {
				if a.output != "" {
					errs = append(errs, errors.New(fault.String()))
				} else {
					a.println(fault.String())
				}
			}
			strictErr := offline.noteNotChecked(a, notChecked)
			summary := fmt.Sprintf("objects checked: %d, faults: %d", len(objects)-len(notChecked), len(faults))
			if len(notChecked) > 0 {
				summary += fmt.Sprintf(", not checked: %d", len(notChecked))
			}
			if a.notef("%s", summary); len(faults) > 0 || strictErr != nil {
				return exitWith(1, errors.Join(append(errs, strictErr)...))
			}
			return nil
		},
	}
	in.addFlags(cmd)
	in.chart.addPreviewFlags(cmd)
	offline.addFlags(cmd, &in)
	a.addOutputFlag(cmd, "json", "yaml")
	validateApps(a, cmd, &in)
	return cmd
}
