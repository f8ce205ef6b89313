package cli

import "github.com/spf13/cobra"

func applyCommands(a *app) []*cobra.Command {
	return []*cobra.Command{applyCommand(a), diffCommand(a), deleteCommand(a)}
}
