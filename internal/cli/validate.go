package cli

import "github.com/spf13/cobra"

func validateCommand(*app) *cobra.Command { return &cobra.Command{Use: "validate"} }
