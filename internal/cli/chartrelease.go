package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
)

// chartRelease is what apply and diff do with a chart beyond rendering it.
type chartRelease struct {
	reuseValues bool
	// inHelm is set once the release is known to be Helm's still.
	inHelm bool
}

func (f *applyFlags) addReleaseFlags(cmd *cobra.Command) {
	f.chart.flags.BoolVar(&f.release.reuseValues, "reuse-values", false, "Start from the values that the chart was last deployed with")
	cmd.Flags().AddFlag(f.chart.flags.Lookup("reuse-values"))
	f.chart.deploy = f.prepareRelease
}

// prepareRelease returns the objects to apply for the chart, and completes the options.
func (f *applyFlags) prepareRelease(ctx context.Context, a *app, c *chart.Chart, options chart.Options, substitute processor) ([]manifest.Object, error) {
	client, err := a.client(ctx)
	if err != nil {
		return nil, err
	}
	r, err := release.Prepare(ctx, client, c, release.Options{
		Render: options, ReuseValues: f.release.reuseValues, FromHelm: slices.Contains(f.options.TakeOver, "helm"),
		Process: substitute, ProcessKey: processKey(f.resolve.variables, f.selector),
	})
	if err != nil {
		return nil, withReleaseAdvice(err, options.Release)
	}
	for _, warning := range r.Warnings {
		a.notef("warning: %s", warning)
	}
	f.chart.notes, f.release.inHelm = r.Notes, r.InHelm
	r.Configure(&f.options)
	return r.Objects, nil
}

// processKey stands for the flags that change a chart's objects after rendering. Without them it is empty, as a program's would be.
func processKey(variables []string, selector string) string {
	if len(variables) == 0 && selector == "" {
		return ""
	}
	values := map[string]string{}
	for _, setting := range variables {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return fmt.Sprintf("%q %q", values, selector) // A map is printed in the order of its keys.
}

// importRelease takes over Helm's release before a run that writes.
func (f *applyFlags) importRelease(ctx context.Context, a *app, c *thole.Client) error {
	o := f.options
	if !f.release.inHelm || o.DryRun != apply.DryRunNone {
		return nil
	}
	moved, err := release.Import(ctx, c, o.Set, release.MoveOptions{FieldManager: o.FieldManager, LeaseDuration: o.LeaseDuration})
	if err != nil {
		return withAdvice(err, "'thole release import "+o.Set+"' goes on from here.")
	}
	a.notef("%s", describeMove(o.Set, "imported", moved))
	return nil
}

func withReleaseAdvice(err error, name string) error {
	switch {
	case errors.Is(err, release.ErrInHelm):
		return withAdvice(err, "'thole release import "+name+"' makes a set of it. With --take-over helm, apply does that first, and diff shows what would change.")
	case errors.Is(err, release.ErrNoValues):
		return withAdvice(err, "Give all the values, and leave out --reuse-values.")
	}
	return err
}
