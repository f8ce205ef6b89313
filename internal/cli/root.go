package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/thole-dev/thole/interop"
)

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "thole",
		Short: "Apply manifests to a Kubernetes cluster, and see and reach what runs there",
		Long: `Apply manifests to a Kubernetes cluster, and see and reach what runs there.

thole finds its cluster as kubectl does, and takes kubectl's connection flags;
'thole help connection' lists them. --sandbox uses a local cluster instead.`,
		Example: `  thole apply --sandbox -f examples/shop --wait
  thole diff -f deploy --applyset shop --prune
  thole logs -f deploy/web`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	interop.BindFlags(flags, &a.config)
	connection := &cobra.Command{
		Use:   "connection",
		Short: "The flags that say which cluster to use, and as whom",
		Long:  "Every command takes these flags.\n\n" + flags.FlagUsagesWrapped(100),
	}
	flags.VisitAll(func(f *pflag.Flag) {
		f.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace", "allow-namespace"}, f.Name)
	})
	flags.BoolVar(&a.sandbox, "sandbox", false, "Use the local sandbox cluster, starting it if need be")
	completeGlobalFlags(a, root)

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Change a cluster:", []*cobra.Command{
			applyCommand(a), diffCommand(a), validateCommand(a), renderCommand(a), deleteCommand(a), rollbackCommand(a), testCommand(a),
			releaseCommand(a), syncCommand(a), identityCommand(a),
		}},
		{"Read a cluster:", []*cobra.Command{
			getCommand(a), setsCommand(a), historyCommand(a), waitCommand(a),
			kindsCommand(a), treeCommand(a), eventsCommand(a), workloadsCommand(a), exportCommand(a), infoCommand(a),
		}},
		{"Reach pods:", []*cobra.Command{logsCommand(a), execCommand(a), forwardCommand(a), urlCommand(a)}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(sandboxCommand(a), versionCommand(a), connection)
	return root
}
