package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/latecollect"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/status/cel"
)

// runFlags are shared by apply, diff and delete.
type runFlags struct {
	inputs
	options apply.Options
	dryRun  string

	setFlag, managerFlag *pflag.Flag
}

func (f *runFlags) addRunFlags(a *app, cmd *cobra.Command, setUsage string) {
	f.addFlags(cmd)
	f.addSetFlags(a, cmd, setUsage)
}

// addSetFlags adds all but the flags that name an input.
func (f *runFlags) addSetFlags(a *app, cmd *cobra.Command, setUsage string) {
	flags, o := cmd.Flags(), &f.options
	flags.StringVar(&o.Set, "applyset", "", setUsage)
	f.setFlag = flags.Lookup("applyset")
	flags.BoolVar(&o.AllowDataLoss, "allow-data-loss", false, "Let a set's PersistentVolumes and PersistentVolumeClaims be deleted, and its CRDs and namespaces with what they hold")
	flags.StringVar(&o.FieldManager, "field-manager", "thole", "Name under which the server records the fields that are applied")
	f.managerFlag = flags.Lookup("field-manager")
	flags.DurationVar(&o.Timeout, "timeout", apply.DefaultTimeout, "Give up after this long; 0 never does")
	flags.IntVar(&o.Concurrency, "concurrency", apply.DefaultConcurrency, "Most requests in flight; fewer while the server answers 429")
	flags.DurationVar(&o.LeaseDuration, "lease-duration", apply.DefaultLeaseDuration, "How long this run, if it dies, keeps others from writing the set")
	flags.Var(choice{&f.dryRun, []string{"none", "server", "client", "true", "false"}}, "dry-run", "Write nothing: ask the server what would happen, or with =client only read")
	flags.Lookup("dry-run").NoOptDefVal = "server"
	_ = cmd.RegisterFlagCompletionFunc("dry-run", cobra.FixedCompletions([]string{"none", "server", "client"}, cobra.ShellCompDirectiveNoFileComp))
	if cmd.Name() == "diff" {
		a.addOutputFlag(cmd, "json", "yaml", "markdown")
	} else {
		a.addOutputFlag(cmd, "json", "yaml")
	}
}

// check refuses bad values, and completes the options.
func (f *runFlags) check(a *app) error {
	o := &f.options
	switch {
	// An unset variable in a script must not apply outside the set.
	case f.setFlag.Changed && o.Set == "":
		return usagef("--applyset cannot be empty")
	case o.Timeout < 0:
		return usagef("--timeout cannot be negative")
	case o.Concurrency < 1:
		return usagef("--concurrency must be at least 1")
	case o.LeaseDuration < 100*time.Millisecond:
		return usagef("--lease-duration must be at least 100ms")
	case o.FieldManager == "":
		return usagef("--field-manager cannot be empty")
	case o.Timeout == 0:
		o.Timeout = -1
	}
	o.Namespace = a.config.Namespace
	o.DryRun, o.Status, o.HookLog = dryRunOf(f.dryRun), cel.Annotations, a.printHookLog
	return nil
}

func (a *app) printHookLog(hook apply.ID, container, line string) {
	a.notef("%s %s | %s", hook.KindName(), container, screen.Line(line))
}

func dryRunOf(flag string) apply.DryRun {
	return map[string]apply.DryRun{"server": apply.DryRunServer, "true": apply.DryRunServer, "client": apply.DryRunClient}[flag]
}

// mayNotWrite matches the server's refusals for lack of a right to write. Admission
// and quotas answer 403 too, but there the dry run has found what it is for.
var mayNotWrite = regexp.MustCompile(`cannot (create|update|patch|delete) resource|attempting to grant RBAC permissions`)

// advise adds the way out to a run's error.
func (f *runFlags) advise(err error) error {
	errs := splitErrors(err)
	for i, err := range errs {
		errs[i] = fmt.Errorf("%w%s", err, applyAdvice(err))
	}
	if err = errors.Join(errs...); err != nil && f.options.DryRun == apply.DryRunServer && mayNotWrite.MatchString(err.Error()) {
		return withAdvice(err, "The server's dry run takes the right to write. With --dry-run=client, the right to read is enough.")
	}
	return err
}

// applyFlags are the same for apply and diff, so that one command line serves both.
type applyFlags struct {
	runFlags
	release         chartRelease
	force, recreate bool
	// plan is the file of --plan.
	plan string
}

func (f *applyFlags) addApplyFlags(a *app, cmd *cobra.Command) {
	f.addRunFlags(a, cmd, "Track the objects as the set of this name, whose record is kept in the namespace")
	flags, o := cmd.Flags(), &f.options
	f.chart.addFlags(cmd, &o.Set)
	f.addReleaseFlags(cmd)
	flags.BoolVar(&o.Prune, "prune", false, "Delete the set's members that are no longer in the input")
	flags.BoolVar(&o.AllowEmpty, "allow-empty", false, "Accept an input without objects, and prune even if one of several inputs is empty")
	flags.BoolVar(&o.CreateNamespace, "create-namespace", false, "Create the namespace of -n if it does not exist; it is never pruned")
	flags.Bool("server-side", true, "Accepted for kubectl's sake: every apply is server-side")
	f.addWriteFlags(cmd)
	addHistoryFlag(cmd, &o.History)
	addRollbackFlag(cmd, &o.RollbackOnFailure)
}

// addWriteFlags adds those that a rollback has too.
func (f *applyFlags) addWriteFlags(cmd *cobra.Command) {
	flags, o := cmd.Flags(), &f.options
	addHooksFlag(cmd, &o.Hooks, hooksUsage, "on-change", "always", "skip", "plain")
	flags.BoolVar(&o.Wait, "wait", false, "Wait until every object is ready, and prune only then")
	flags.BoolVar(&f.force, "force-conflicts", false, "Take fields from other managers, and objects from other sets")
	flags.StringSliceVar(&o.TakeOver, "take-over", nil, "Make all fields of this manager ours, such as helm or kubectl; may be repeated")
	flags.BoolVar(&f.recreate, "recreate", false, "Delete and create objects that cannot be changed in place, and Jobs and Pods that have changed or failed")
	flags.BoolVar(&o.Verify, "verify", false, "Ask the server about every object, also those that look unchanged")
}

func (f *applyFlags) checkWriteFlags(a *app) error {
	o := &f.options
	switch {
	case o.RollbackOnFailure && o.Set == "":
		return usagef("--rollback-on-failure needs --applyset NAME, whose history it goes back in")
	case o.RollbackOnFailure && o.History < 0:
		return usagef("--rollback-on-failure excludes --history 0")
	}
	if o.Wait = o.Wait || o.RollbackOnFailure; f.force {
		o.Force = apply.ForceAlways
	}
	if f.recreate {
		o.Recreate = apply.RecreateOnChange
	}
	return f.check(a)
}

// prepare checks the flags, and reads the input before it connects.
func (f *applyFlags) prepare(ctx context.Context, a *app) (*thole.Client, []manifest.Object, error) {
	o := &f.options
	switch {
	case o.Prune && o.Set == "":
		return nil, nil, usagef("--prune needs --applyset NAME, which says what may be deleted")
	case f.chart.given() && o.Set == "":
		return nil, nil, usagef("--chart needs --applyset NAME, which names the release")
	case o.Prune && f.selector != "":
		return nil, nil, usagef("--prune excludes -l: every member that the selector leaves out would be deleted")
	}
	if err := f.checkWriteFlags(a); err != nil {
		return nil, nil, err
	}
	o.Source.Path = f.describe()
	objects, err := f.loadWithin(ctx, a, &o.Timeout)
	if err != nil {
		return nil, nil, err
	}
	c, err := a.client(ctx)
	return c, objects, err
}

// collectLess lets a run of a thousand objects or so end before the first garbage collection, which saves a tenth of one with nothing to do.
func collectLess() { latecollect.Until(48) }
