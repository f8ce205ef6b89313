package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply"
)

// planKeyVariable holds the passphrase of saved plans.
const planKeyVariable = "THOLE_PLAN_KEY"

// onlyFlags refuses the command's own flags but for those listed.
func onlyFlags(cmd *cobra.Command, with, why string, allowed ...string) (err error) {
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && f.Name != with && !slices.Contains(allowed, f.Name) {
			err = usagef("--%s excludes --%s: %s", with, f.Name, why)
		}
	})
	return err
}

func readPlan(cmd *cobra.Command, path string, allowed ...string) (*apply.SavedPlan, error) {
	if err := onlyFlags(cmd, "plan", "the plan has its objects and options", allowed...); err != nil {
		return nil, err
	}
	if path == "" {
		return nil, usagef("--plan cannot be empty")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	plan, err := apply.ReadPlan(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return plan, nil
}

// savePlan writes a file that only its owner can read. What was there stays until the plan is whole.
func savePlan(ctx context.Context, plan *apply.Plan, path string, values []string) error {
	inputs := sets.New(values...)
	for i := range plan.Changes {
		inputs.Insert(plan.Changes[i].Source.File)
	}
	switch info, err := os.Stat(path); {
	case err != nil:
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file", path)
	case slices.ContainsFunc(inputs.UnsortedList(), func(name string) bool {
		input, err := os.Stat(name)
		return err == nil && os.SameFile(input, info)
	}):
		return fmt.Errorf("%s is a part of the input, and the plan would overwrite it", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	if err := errors.Join(plan.Save(ctx, file, os.Getenv(planKeyVariable)), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (a *app) applyPlan(cmd *cobra.Command, f *applyFlags) error {
	plan, err := readPlan(cmd, f.plan, "applyset", "wait", "timeout", "concurrency", "lease-duration", "dry-run", "output")
	if err != nil {
		return err
	}
	if err := f.check(a); err != nil {
		return err
	}
	c, err := a.client(cmd.Context())
	if err != nil {
		return err
	}
	report := a.startReport("Applying", len(plan.Changes), c.Namespace(), &f.runFlags)
	defer report.display.Stop()
	f.options.Progress = report.event
	result, err := plan.Run(cmd.Context(), c, os.Getenv(planKeyVariable), f.options)
	if err = report.end(result, err); errors.Is(err, apply.ErrStalePlan) && result == nil {
		return withAdvice(err, "Nothing was written. Make a new plan with 'thole diff --out'.")
	}
	return err
}
