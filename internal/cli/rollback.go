package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
)

func rollbackCommand(a *app) *cobra.Command {
	var f applyFlags
	var to int
	var resume bool
	cmd := &cobra.Command{
		Use:   "rollback --applyset NAME [--to REVISION | --resume]",
		Short: "Take a set back to an earlier revision",
		Long: `Apply the objects of an earlier revision as a new one: by default the last
that was deployed before the newest.

It is an ordinary run, with conflicts, hooks and pruning, and it keeps data. A
sync of the set then holds it at that revision, until its source has other
objects than those rolled back from, or until --resume.`,
		Example: `  thole rollback --applyset shop
  thole rollback --applyset shop --to 3 --wait
  thole rollback --applyset shop --resume`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			switch {
			case f.options.Set == "":
				return usagef("name the set with --applyset NAME")
			case cmd.Flags().Changed("to") && to < 1:
				return usagef("--to must be the number of a revision; 'thole history' lists them")
			case resume && (to != 0 || dryRunOf(f.dryRun) != apply.DryRunNone):
				return usagef("--resume excludes --to and --dry-run")
			}
			c, err := f.prepareRollback(ctx, a)
			if err != nil {
				return err
			}
			if resume {
				return a.resume(ctx, c, f.options.Set)
			}
			report := a.startReport("Rolling back", 0, c.Namespace(), &f.runFlags)
			defer report.display.Stop()
			f.options.Progress = report.event
			return report.end(apply.Rollback(ctx, c, f.options.Set, to, f.options))
		},
	}
	f.addSetFlags(a, cmd, "Name of the set")
	f.addWriteFlags(cmd)
	addHistoryFlag(cmd, &f.options.History)
	cmd.Flags().Lookup("history").Usage += " (default as many as before)"
	cmd.Flags().Lookup("history").DefValue = ""
	cmd.Flags().IntVar(&to, "to", 0, "Revision to go back to")
	cmd.Flags().BoolVar(&resume, "resume", false, "End the hold, so that a sync applies its source again")
	return cmd
}

// prepareRollback checks the flags and connects. Objects that a sync of the set leaves alone are left alone.
func (f *applyFlags) prepareRollback(ctx context.Context, a *app) (*thole.Client, error) {
	if err := f.checkWriteFlags(a); err != nil {
		return nil, err
	}
	if f.options.Hooks == apply.HooksPlain {
		return nil, usagef("--hooks plain is for an input: a revision remembers how its hooks were read")
	}
	if !f.managerFlag.Changed {
		f.options.FieldManager = ""
	}
	c, err := a.client(ctx)
	if err != nil {
		return nil, err
	}
	set, err := apply.ReadSet(ctx, c, "", f.options.Set)
	if err == nil && set.Status != "" {
		f.options.Ignore = gitops.Ignore()
	}
	return c, err
}

func (a *app) resume(ctx context.Context, c *thole.Client, set string) error {
	held, err := apply.Resume(ctx, c, "", set)
	if a.document = map[string]bool{"resumed": held}; err != nil {
		return err
	}
	if held {
		a.notef("the hold has ended: a sync of the set applies its source in its next round")
	} else {
		a.notef("the set was not held")
	}
	return nil
}

func testCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "test --applyset NAME",
		Short: "Run the test hooks of a set",
		Long: `Run the test hooks of a set in order, with their logs, until one fails.

They are the objects with the annotation helm.sh/hook or thole.dev/hook set to test.`,
		Example:     `  thole test --applyset shop`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.options.Set == "" {
				return usagef("name the set with --applyset NAME")
			}
			if err := f.check(a); err != nil {
				return err
			}
			if !f.managerFlag.Changed {
				f.options.FieldManager = ""
			}
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			report := a.startReport("Testing", 0, c.Namespace(), &f)
			defer report.display.Stop()
			f.options.Progress = report.event
			result, err := apply.Test(cmd.Context(), c, f.options.Set, f.options)
			if err == nil && len(result.Changes) == 0 {
				a.notef("the set has no test hooks")
			}
			if errors.Is(err, apply.ErrNotStored) {
				err = withAdvice(err, "Test hooks are read from the set's history.")
			}
			return report.end(result, err)
		},
	}
	f.addSetFlags(a, cmd, "Name of the set")
	return cmd
}
