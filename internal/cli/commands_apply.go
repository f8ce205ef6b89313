package cli

import "github.com/spf13/cobra"

func applyCommands(*app) []*cobra.Command { return nil }
