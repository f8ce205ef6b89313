package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/sandbox"
)

func sandboxCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sandbox",
		Short: "Run a local cluster that needs neither root nor Docker",
		Long: `Run a local cluster that needs neither root nor Docker.

The sandbox is Kubernetes' real control plane with one simulated node: pods become
ready and Jobs complete, but no container runs. It listens on loopback only, and
leaves your kubeconfig alone. --sandbox aims any command at it, starting it if need be.

  THOLE_SANDBOX_DIR  its folder; another folder is another sandbox
  THOLE_ASSETS       prebuilt programs to run (or KUBEBUILDER_ASSETS)
  THOLE_CACHE_DIR    where the programs that it builds are kept`,
		Example: `  thole sandbox up
  eval "$(thole sandbox env)"
  thole sandbox down`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say up, down, env or install") },
	}
	cmd.AddCommand(sandboxUpCommand(a), sandboxDownCommand(a), sandboxEnvCommand(a), sandboxInstallCommand(a))
	return cmd
}

func sandboxUpCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "up",
		Short:   "Start the sandbox, unless it is running",
		Long:    "Start the sandbox, unless it is running. The first start builds it, which needs Go.",
		Example: "  thole sandbox up",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kubeconfig, err := sandboxKubeconfig(cmd.Context(), a)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.out, "The sandbox is up. Use it with --sandbox, or from any tool with:\n  %s\n", exportKubeconfig(kubeconfig))
			return err
		},
	}
}

func sandboxDownCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "down",
		Short:   "Stop the sandbox and discard all that it stored",
		Example: "  thole sandbox down",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := sandbox.Down(cmd.Context(), ""); err != nil {
				return err
			}
			_, err := fmt.Fprintln(a.out, "The sandbox is down.")
			return err
		},
	}
}

func sandboxEnvCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "env",
		Short:   "Print the shell command that aims kubectl and other tools at the sandbox",
		Example: `  eval "$(thole sandbox env)"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Even a failure exports something: eval ignores our exit code, and the
			// commands after it must not reach whichever cluster was current before.
			kubeconfig := "/dev/null/the-sandbox-is-not-running"
			c, err := sandbox.Find(cmd.Context(), "")
			if err == nil {
				describeSandbox(a, c)
				kubeconfig = c.Kubeconfig()
			} else if errors.Is(err, sandbox.ErrNotRunning) {
				err = fmt.Errorf("%w\nStart it with 'thole sandbox up'", err)
			}
			_, printErr := fmt.Fprintln(a.out, exportKubeconfig(kubeconfig))
			return errors.Join(err, printErr)
		},
	}
}

func sandboxInstallCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "install",
		Short: "Build the sandbox's programs, and print their folder",
		Long: `Build the sandbox's programs from pinned Go modules, and print their folder.

The build needs Go, takes about 10 minutes on two cores, and happens once.`,
		Example: `  thole sandbox install
  export KUBEBUILDER_ASSETS="$(thole sandbox install)"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := sandbox.Install(cmd.Context(), a.sandboxNote)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.out, dir)
			return err
		},
	}
}

// sandboxKubeconfig starts the sandbox unless it is running, and returns its kubeconfig's path.
func sandboxKubeconfig(ctx context.Context, a *app) (string, error) {
	c, err := sandbox.Up(ctx, "", sandbox.Options{Progress: a.sandboxNote})
	if err != nil {
		return "", err
	}
	describeSandbox(a, c)
	return c.Kubeconfig(), nil
}

func describeSandbox(a *app, c *sandbox.Cluster) {
	a.sandboxNote(fmt.Sprintf("Kubernetes %s at %s; it runs no containers", c.Version(), c.Server()))
	for _, lack := range c.Lacks() {
		a.sandboxNote(lack)
	}
}

func (a *app) sandboxNote(line string) { a.notef("sandbox: %s", line) }

func exportKubeconfig(path string) string {
	return "export KUBECONFIG='" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
