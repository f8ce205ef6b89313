package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/release"
)

// syncAppFlags are sync's --apps, and the flags that go with it.
type syncAppFlags struct {
	appFlags
	selector string
}

func (f *syncAppFlags) addFlags(cmd *cobra.Command) {
	f.addCommonFlags(cmd)
	f.own = append(f.own, "app-selector")
	f.flags.StringVar(&f.selector, "app-selector", "", "With --apps: only the applications with these labels, such as shard=a, under a Lease of their own")
}

// withBareTakeOver gives --take-over an empty value where it has none. No field manager's name begins with a dash.
func withBareTakeOver(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == "--" || strings.HasPrefix(arg, cobra.ShellCompRequestCmd) {
			break
		}
		if arg == "--take-over" && (i == len(args)-1 || strings.HasPrefix(args[i+1], "-")) {
			args[i] += "="
		}
	}
	return args
}

func (f *syncAppFlags) configure(cmd *cobra.Command, o *gitops.Options) error {
	bare := slices.Contains(o.TakeOver, "")
	switch on, err := f.given(); {
	case err != nil:
		return err
	case !on && bare:
		return usagef("without --apps, --take-over needs the name of a field manager")
	case !on:
		return nil
	case slices.Contains(f.names, "") || f.flags.Changed("app") && len(f.names) == 0:
		return usagef("--app cannot be empty")
	}
	selector, err := labels.Parse(f.selector)
	if err != nil {
		return usagef("--app-selector: %w", err)
	} else if f.flags.Changed("app-selector") && selector.Empty() {
		return usagef("--app-selector cannot be empty")
	}
	folders, err := f.folders()
	o.Apps = &gitops.Apps{Selector: selector, Names: f.names, Sources: folders, TakeOver: bare, AllowUndefined: f.allowUndefined}
	o.TakeOver = slices.DeleteFunc(o.TakeOver, func(manager string) bool { return manager == "" })
	// The applications' own timeouts may be longer than the default.
	if !cmd.Flags().Changed("timeout") {
		o.Timeout = 0
	}
	return err
}

// appAdvice is [applyAdvice] for an application.
func appAdvice(err error) string {
	foreign, _ := errors.AsType[*apply.ClaimedError](err)
	switch {
	case errors.Is(err, release.ErrInHelm):
		return "; --take-over adopts it"
	case errors.Is(err, manifest.ErrUndefined):
		return "; --allow-undefined takes it for empty"
	case foreign != nil && len(foreign.Managers) == 0:
		return "; only one application may have it, unless they have it alike"
	}
	return applyAdvice(err)
}

// syncDocument is the output of -o for --apps.
type syncDocument struct {
	runDocument
	SourceRevision string               `json:"sourceRevision"`
	Applications   []gitops.Application `json:"applications"`
}

// endApps reports a sync --once of applications.
func (f *syncFlags) endApps(a *app, report *runReport, all []gitops.Application, round gitops.Round) error {
	_ = report.end(round.Result, round.Err) // The errors get their own advice.
	if round.Result == nil {
		return f.source.advise(round.Err)
	}
	if document, ok := a.document.(runDocument); ok {
		a.document = syncDocument{document, round.Revision, all}
	}
	counts := map[gitops.State]int{}
	for _, application := range all {
		switch counts[application.State]++; application.State {
		case gitops.StateSuspended:
			a.notef("not applied: %s: %s", application.ID, application.Reason)
		case gitops.StateHeld:
			a.notef("not applied: %s: %s; 'thole rollback --resume --applyset %s -n %s' ends that", application.ID, application.Reason, application.Set, application.Namespace)
		default:
		}
	}
	var parts []string
	for _, state := range []gitops.State{
		gitops.StateSynced, gitops.StateSuspended, gitops.StateHeld, gitops.StateSyncing, gitops.StateWaiting, gitops.StateLeaving, gitops.StateFailed,
	} {
		if counts[state] > 0 || state == gitops.StateSynced {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	a.notef("applications at revision %s: %s", round.Revision, strings.Join(parts, ", "))
	var errs []error
	for _, err := range splitErrors(round.Err) {
		failure, ok := errors.AsType[*gitops.ApplicationError](err)
		if !ok {
			errs = append(errs, err)
			continue
		}
		for _, err := range splitErrors(failure.Err) {
			errs = append(errs, fmt.Errorf("%s: %w%s", failure.ID, err, appAdvice(err)))
		}
	}
	return errors.Join(errs...)
}
