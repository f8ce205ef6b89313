package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func sandboxCommands(*app) []*cobra.Command { return nil }

func sandboxKubeconfig(context.Context, *app) (string, error) { return "", errors.ErrUnsupported }
