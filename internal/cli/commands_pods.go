package cli

import "github.com/spf13/cobra"

func podsCommands(*app) []*cobra.Command { return nil }
