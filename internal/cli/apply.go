package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
)

func applyCommand(a *app) *cobra.Command {
	var f applyFlags
	cmd := &cobra.Command{
		Use:   "apply (-f FILE|FOLDER|URL|- | -k FOLDER)...",
		Short: "Make the cluster match manifests",
		Long: `Make the cluster match manifests.

Objects go in the order of what they need, by server-side apply, and those that
have not changed are not sent. With --applyset they are tracked as a set, and
--prune deletes those that have left it. Volumes, and CRDs and namespaces
that hold other objects, are kept unless --allow-data-loss is given.`,
		Example: `  thole apply -f deploy --wait
  thole apply -R -f deploy --applyset shop --prune
  helm template shop ./chart | thole apply -f - --applyset shop --take-over helm`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer runtime.KeepAlive(collectLess())
			c, objects, err := f.prepare(cmd.Context(), a)
			if err != nil {
				return err
			}
			report := a.startReport("Applying", len(objects), c.Namespace(), &f.runFlags)
			defer report.display.Stop()
			f.options.Progress = report.event
			return report.end(apply.Run(cmd.Context(), c, objects, f.options))
		},
	}
	f.addApplyFlags(a, cmd)
	return cmd
}
