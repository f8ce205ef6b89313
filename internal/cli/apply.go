package cli

import (
	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
)

func applyCommand(a *app) *cobra.Command {
	var f applyFlags
	cmd := &cobra.Command{
		Use:   "apply (-f FILE|FOLDER|URL|- | -k FOLDER | --chart CHART | --plan FILE)...",
		Short: "Make the cluster match manifests",
		Long: `Make the cluster match manifests.

Objects go in the order of what they need, by server-side apply, and those that
have not changed are not sent. With --applyset they are tracked as a set, and
--prune deletes those that have left it. Volumes, and CRDs and namespaces
that hold other objects, are kept unless --allow-data-loss is given.

Hooks run before and after, and waves go one after the other. Each new input
of a set is a revision, which 'thole history' lists and 'thole rollback' undoes.`,
		Example: `  thole apply -f deploy --wait
  thole apply -R -f deploy --applyset shop --prune
  thole apply --chart ./chart --values prod.yaml --applyset shop --prune
  thole apply --plan shop.plan`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectLess()
			if cmd.Flags().Changed("plan") {
				return a.applyPlan(cmd, &f)
			}
			c, objects, err := f.prepare(cmd.Context(), a)
			if err == nil {
				err = f.importRelease(cmd.Context(), a, c)
			}
			if err != nil {
				return err
			}
			report := a.startReport("Applying", len(objects), c.Namespace(), &f.runFlags)
			defer report.display.Stop()
			f.options.Progress = report.event
			if err := report.end(apply.Run(cmd.Context(), c, objects, f.options)); err != nil {
				return err
			}
			f.chart.printNotes(a)
			return nil
		},
	}
	f.addApplyFlags(a, cmd)
	cmd.Flags().StringVar(&f.plan, "plan", "", "Run the plan that 'thole diff --out' has saved, unless it would now do what was not reviewed")
	return cmd
}
