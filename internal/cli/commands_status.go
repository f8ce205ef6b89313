package cli

import "github.com/spf13/cobra"

func statusCommands(*app) []*cobra.Command { return nil }
