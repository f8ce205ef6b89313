package cli

import "github.com/spf13/cobra"

func statusCommands(a *app) []*cobra.Command {
	return []*cobra.Command{waitCommand(a), workloadsCommand(a), treeCommand(a), exportCommand(a)}
}
