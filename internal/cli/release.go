package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/release"
)

func releaseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Take a release over from Helm, or hand it back",
		Long: `Take a release over from Helm, or hand it back.

Both change only who owns the objects: no pod restarts, and no hook runs.
If one fails or is killed, run it again.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say import or export") },
	}
	cmd.AddCommand(
		moveCommand(a, release.Import, "imported", &cobra.Command{
			Use:   "import NAME",
			Short: "Make a set of a Helm release, with its revisions and values, and delete Helm's record",
			Example: `  thole release import shop -n shop
  thole apply --chart ./chart --applyset shop -n shop --reuse-values --prune`,
		}),
		moveCommand(a, release.Export, "exported", &cobra.Command{
			Use:   "export NAME",
			Short: "Make a Helm release of a chart's set, with its revisions and values, and end the set",
			Example: `  thole release export shop -n shop
  helm upgrade shop ./chart -n shop --reuse-values`,
		}),
	)
	return cmd
}

type move func(context.Context, *thole.Client, string, release.MoveOptions) (release.Moved, error)

// moveCommand completes the command for one direction. Done is the word for having moved that way.
func moveCommand(a *app, how move, done string, cmd *cobra.Command) *cobra.Command {
	var opts release.MoveOptions
	var timeout time.Duration
	cmd.Args, cmd.ValidArgsFunction, cmd.Annotations = cobra.ExactArgs(1), cobra.NoFileCompletions, map[string]string{changesCluster: "yes"}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, name := cmd.Context(), args[0]
		switch {
		case name == "" || opts.FieldManager == "":
			return usagef("neither the release's name nor --field-manager can be empty")
		case timeout < 0:
			return usagef("--timeout cannot be negative")
		case timeout > 0:
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		c, err := a.client(ctx)
		if err != nil {
			return err
		}
		moved, err := how(ctx, c, name, opts)
		if err != nil {
			return withMoveAdvice(err, name)
		}
		if a.document = moved; a.output == "" {
			a.println(describeMove(name, done, moved))
		}
		return nil
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Set, "applyset", "", "Name of the set (default the release's)")
	flags.StringVar(&opts.SetNamespace, "applyset-namespace", "", "Namespace of the set's record (default that of Helm's record)")
	flags.StringVar(&opts.FieldManager, "field-manager", "thole", "Field manager with which the set is applied")
	flags.DurationVar(&timeout, "timeout", apply.DefaultTimeout, "Give up after this long; 0 never does")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func describeMove(name, done string, moved release.Moved) string {
	if moved == (release.Moved{}) {
		return fmt.Sprintf("release %s is %s already", name, map[string]string{"imported": "a set", "exported": "Helm's"}[done])
	}
	return fmt.Sprintf("release %s %s (objects: %d, revisions: %d)", name, done, moved.Objects, moved.Revisions)
}

func withMoveAdvice(err error, name string) error {
	records := "kubectl delete secret -l owner=helm,name=" + name
	switch {
	case errors.Is(err, apply.ErrSetExists):
		return withAdvice(err, "If an export was cut short, run it again first. If the set has taken the release's place, only Helm's record is left: "+records)
	case errors.Is(err, release.ErrInHelm):
		return withAdvice(err, "If an import was cut short, run it again first. If the set has taken the release's place, delete Helm's old record: "+records)
	}
	return err
}
