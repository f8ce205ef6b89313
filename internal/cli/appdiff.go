package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/cli/internal/markdown"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// appDiffFlags are diff's flags for applications.
type appDiffFlags struct {
	appFlags
	against string
}

func (f *appDiffFlags) addFlags(cmd *cobra.Command) {
	f.appFlags.addFlags(cmd)
	cmd.Flags().StringVar(&f.against, "against", "", "With --apps: compare the working tree with this `commit`, such as origin/main, and use no cluster")
	f.own = append(f.own, "against")
}

func (f *appDiffFlags) run(ctx context.Context, a *app, run *applyFlags, stat bool) error {
	if f.flags.Changed("against") && f.against == "" {
		return usagef("--against cannot be empty")
	}
	if err := run.check(a); err != nil {
		return err
	}
	r, err := f.open(a, &run.inputs)
	if err != nil {
		return err
	}
	defer r.close()
	differences, err := f.differences(ctx, r, run)
	if differences == nil {
		return err
	}
	differs, printErr := r.printDifferences(differences, stat, cmp.Or(f.against, "live"))
	if err = errors.Join(r.err(), err, printErr); err == nil && differs {
		return exitWith(1, nil)
	}
	return run.advise(err)
}

func (f *appDiffFlags) differences(ctx context.Context, r *appRun, run *applyFlags) ([]apps.Difference, error) {
	env := r.complete(r.checkout.Env())
	if f.against != "" {
		before, err := r.checkout.EnvAt(f.against)
		if err != nil {
			return nil, fmt.Errorf("--against %s: %w", f.against, err)
		}
		return apps.Compare(ctx, r.entry(r.a.config.Namespace), r.complete(before), env, f.names...)
	}
	c, err := r.a.client(ctx)
	if err != nil {
		return nil, withAdvice(err, "--against COMMIT compares with a commit, and needs no cluster.")
	}
	env.Client = func(account apps.Account) (*thole.Client, error) {
		if account.Name == "" {
			return c, nil
		}
		return (*thole.Client)((*conn.Conn)(c).As(account.User())), nil
	}
	run.options.DryRun = max(run.options.DryRun, apply.DryRunServer)
	options := apps.PlanOptions{Apply: run.options, Names: f.names}
	if options.Apply.Prune = true; run.recreate {
		options.Apply.Recreate = apply.RecreateOnChange
	}
	if run.options.Set != "" {
		if options.Synced, err = gitops.SyncedApplications(ctx, c, c.Namespace(), run.options.Set); err != nil {
			return nil, err
		}
	}
	return apps.Plan(ctx, r.entry(c.Namespace()), env, options)
}

// appObjectDocument is an object in the output of diff --apps.
type appObjectDocument struct {
	Application apps.ID `json:"application"`
	objectDocument
}

// printDifferences keeps all but the differences off stdout. Before names what is compared with.
func (r *appRun) printDifferences(differences []apps.Difference, stat bool, before string) (differs bool, err error) {
	a := r.a
	objects, counts := []appObjectDocument{}, map[apply.Action]int{}
	var entries []markdown.Entry
	for i := range differences {
		d := &differences[i]
		id, plan := d.Application.ID, &apply.Result{Changes: d.Changes}
		document := r.note(d.Application, d.Incomplete, d.Err)
		document.Change, document.Settings = changeOfApp(d), d.Settings
		differs, counts[apply.Unchanged] = differs || d.Differs(), counts[apply.Unchanged]+d.Unchanged
		var differing []*apply.Change
		for j := range d.Changes {
			c := &d.Changes[j]
			if counts[c.Action]++; c.Before != nil || c.After != nil {
				differing = append(differing, c)
			} else if c.Action == apply.Ran && a.output == "" {
				a.notef("%s: %s would run%s", id, c.ID, remarkOn(c))
			} else if c.Note != "" && a.output == "" && (c.Hook == "" || c.Action != apply.Skipped) {
				a.notef("%s: %s %s%s", id, c.ID, c.Action, remarkOn(c))
			}
		}
		switch remark := remarkOnApp(d); {
		case a.output == "markdown":
			if remark != "" {
				entries = append(entries, markdown.Entry{Group: id.String(), Action: "application", Object: id.Name, Remark: remark, Urgent: d.Removed})
			}
			entries = append(entries, markdownEntries(id.String(), d.Changes, stat)...)
		case a.output != "":
			for _, object := range planDocument(plan, stat).Objects {
				objects = append(objects, appObjectDocument{id, object})
			}
		case d.Differs():
			a.println(screen.Line(strings.TrimSuffix("# "+id.String()+": "+remark, ": ")))
			if stat {
				err = cmp.Or(err, a.printStat(differing))
			} else {
				err = cmp.Or(err, a.printDiffs(before, differing))
			}
		}
	}
	summary := fmt.Sprintf("%d to create, %d to update, %d to recreate, %d to prune, %d kept, %d unchanged; %s", counts[apply.Created],
		counts[apply.Updated], counts[apply.Recreated], counts[apply.Pruned], counts[apply.Kept], counts[apply.Unchanged], r.summary())
	if a.output == "markdown" {
		a.document = markdown.Diff{Summary: summary, Entries: entries}
	} else if a.output != "" {
		a.document = map[string]any{"dryRun": true, "applications": r.documents, "objects": objects, "counts": counts}
	}
	a.notef("%s", summary)
	return differs, err
}

func changeOfApp(d *apps.Difference) string {
	switch {
	case d.Added:
		return "added"
	case d.Removed:
		return "removed"
	case d.Differs():
		return "changed"
	}
	return ""
}

// remarkOnApp says what an application's objects do not.
func remarkOnApp(d *apps.Difference) string {
	var parts []string
	if d.Added || d.Removed {
		parts = append(parts, changeOfApp(d))
	}
	if len(d.Settings) > 0 {
		parts = append(parts, "changes "+strings.Join(d.Settings, ", "))
	}
	if errors.Is(d.Err, apps.ErrNotExpanded) {
		parts = append(parts, "not expanded")
	}
	if d.Differs() {
		parts = append(parts, d.Incomplete...)
	}
	return strings.Join(parts, "; ")
}
