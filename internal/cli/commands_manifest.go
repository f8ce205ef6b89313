package cli

import "github.com/spf13/cobra"

func manifestCommands(a *app) []*cobra.Command {
	return []*cobra.Command{syncCommand(a), identityCommand(a)}
}
