package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/markdown"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

func diffCommand(a *app) *cobra.Command {
	var f applyFlags
	var stat bool
	var out string
	var revision int
	var applications appDiffFlags
	cmd := &cobra.Command{
		Use:   "diff (-f FILE|FOLDER|URL|- | -k FOLDER | --chart CHART | --revision N | --plan FILE)...",
		Short: "Show what apply would change",
		Long: `Show what apply would change with the same flags, and change nothing.

The server's dry run supplies defaults and admission, and shows conflicts and
immutable fields. It takes the right to write; --dry-run=client only reads.
Values of Secrets are never shown. The counts go to standard error.

--out saves the plan, and 'thole apply --plan' runs no more than it shows. An
input with Secrets needs a passphrase in THOLE_PLAN_KEY for that.

--apps compares all the applications of a Flux or Argo CD repository: with the
cluster, also one that those tools run, or with the commit of --against.

The exit code is 0 without differences, 1 with them, and 2 for any error.`,
		Example: `  thole diff -f deploy
  thole diff -f deploy --stat
  thole diff -f deploy -o markdown > comment.md
  thole diff -R -f deploy --applyset shop --prune --recreate
  thole diff -f deploy --applyset shop --prune --out shop.plan
  thole diff --applyset shop --revision 3
  thole diff --apps -f . --path clusters/prod --against origin/main -o markdown`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectLess()
			if given, err := applications.given(); err != nil {
				return err
			} else if given {
				return applications.run(cmd.Context(), a, &f, stat)
			}
			if cmd.Flags().Changed("plan") {
				saved, err := readPlan(cmd, f.plan, "stat", "output")
				if err != nil {
					return err
				}
				return a.showPlan(&saved.Result, stat, nil)
			}
			if cmd.Flags().Changed("out") && (out == "" || dryRunOf(f.dryRun) == apply.DryRunClient) {
				return usagef("--out needs the name of a file, and the server's dry run")
			}
			plan, err := f.newPlan(cmd, a, revision)
			if err == nil && out != "" {
				if err := savePlan(cmd.Context(), plan, out, f.chart.values.Files); err != nil {
					return f.advise(err)
				}
			}
			if plan == nil {
				return f.advise(err)
			}
			return a.showPlan(&plan.Result, stat, f.advise(err))
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "Save the plan in this file, for 'thole apply --plan'")
	cmd.Flags().StringVar(&f.plan, "plan", "", "Show the plan that is saved in this file; it needs no cluster")
	cmd.Flags().IntVar(&revision, "revision", 0, "Show what going back to this revision of the set would change")
	f.addApplyFlags(a, cmd)
	cmd.Flags().BoolVar(&stat, "stat", false, "List each object with its counts of added and removed lines, instead of its diff")
	applications.addFlags(cmd)
	for _, name := range []string{"wait", "lease-duration"} {
		_ = cmd.Flags().MarkHidden(name) // They are taken so that apply's command line works as it is.
	}
	return cmd
}

// newPlan plans for the input, or with --revision for a rollback.
func (f *applyFlags) newPlan(cmd *cobra.Command, a *app, revision int) (*apply.Plan, error) {
	ctx, dry := cmd.Context(), func() apply.Options {
		f.options.DryRun = max(f.options.DryRun, apply.DryRunServer)
		return f.options
	}
	if !cmd.Flags().Changed("revision") {
		c, objects, err := f.prepare(ctx, a)
		if err != nil {
			return nil, err
		} else if f.release.inHelm && cmd.Flags().Changed("out") {
			return nil, fmt.Errorf("a saved plan cannot take Helm's record along; run 'thole release import %s' first", f.options.Set)
		}
		return apply.NewPlan(ctx, c, objects, dry())
	}
	switch {
	case revision < 1 || f.options.Set == "":
		return nil, usagef("--revision needs --applyset NAME, and a number that 'thole history' lists")
	case f.given() || f.chart.given() || f.selector != "":
		return nil, usagef("--revision excludes -f, -k, -l and --chart: the revision has its objects")
	}
	c, err := f.prepareRollback(ctx, a)
	if err != nil {
		return nil, err
	}
	return apply.NewRollbackPlan(ctx, c, f.options.Set, revision, dry())
}

// showPlan prints the plan, and returns the error that gives diff its exit code.
func (a *app) showPlan(plan *apply.Result, stat bool, failure error) error {
	if err := errors.Join(failure, a.printPlan(plan, stat)); err != nil {
		return err
	}
	// Hooks that run each time are listed, and are no difference.
	if slices.ContainsFunc(plan.Changes, func(c apply.Change) bool {
		return c.Action.Modifies() && (c.Hook == "" || c.After != nil) || changesLaterHook(&c)
	}) {
		return exitWith(1, nil)
	}
	return nil
}

var planVerbs = map[apply.Action]string{
	apply.Created: "create", apply.Updated: "update", apply.Recreated: "recreate", apply.Pruned: "prune", apply.Failed: "cannot update",
	apply.Ran: "run",
}

func verbOf(c *apply.Change) string {
	switch {
	case !changesLaterHook(c):
		return cmp.Or(planVerbs[c.Action], string(c.Action))
	case c.After == nil:
		return "drop"
	}
	return "store"
}

func changesLaterHook(c *apply.Change) bool {
	return c.Hook != "" && c.Action == apply.Skipped && (c.Before != nil || c.After != nil)
}

func awaitsFailure(c *apply.Change) bool { return c.OnFailure && c.Action == apply.Skipped }

// printPlan keeps all but the differences off stdout, which scripts test for emptiness.
func (a *app) printPlan(plan *apply.Result, stat bool) (err error) {
	var differing []*apply.Change
	for i := range plan.Changes {
		if c := &plan.Changes[i]; c.Before != nil || c.After != nil {
			differing = append(differing, c)
		} else if c.Action == apply.Ran && a.output == "" {
			a.notef("%s would run%s", c.ID, remarkOn(c))
		} else if awaitsFailure(c) && a.output == "" {
			a.notef("%s would run if the run fails: %s hook", c.ID, c.Hook)
		} else if c.Note != "" && a.output == "" && (c.Hook == "" || c.Action != apply.Skipped) {
			a.notef("%s %s%s", c.ID, c.Action, remarkOn(c))
		}
	}
	summary := fmt.Sprintf("%d to create, %d to update, %d to recreate, %d to prune, %d kept, %d unchanged",
		plan.Count(apply.Created), plan.Count(apply.Updated), plan.Count(apply.Recreated), plan.Count(apply.Pruned), plan.Count(apply.Kept), plan.Count(apply.Unchanged))
	if hooks := plan.Count(apply.Ran); hooks > 0 {
		summary += fmt.Sprintf(", %d to run", hooks)
	}
	if failed := plan.Count(apply.Failed); failed > 0 {
		summary += fmt.Sprintf(", %d would fail", failed)
	}
	switch {
	case a.output == "markdown":
		a.document = markdown.Diff{Summary: summary, Entries: markdownEntries("", plan.Changes, stat)}
	case a.output != "":
		a.document = planDocument(plan, stat)
	case stat:
		err = a.printStat(differing)
	default:
		err = a.printDiffs("live", differing)
	}
	a.notef("%s", summary)
	return err
}

func remarkOn(c *apply.Change) (remark string) {
	if c.Err != nil {
		remark = ": " + causeOf(c)
	} else if c.Note != "" {
		remark = ": " + noteOf(c)
	}
	if c.Local && (c.Before != nil || c.After != nil) {
		remark += " (computed locally)"
	}
	return remark
}

func (a *app) printDiffs(from string, changes []*apply.Change) error {
	out, colour := bufio.NewWriter(a.out), a.terminal(a.out)
	line := func(style, text string) {
		if text = screen.Safe(text); colour {
			text = screen.Paint(style, text)
		}
		_, _ = out.WriteString(text + "\n") // Flush reports it.
	}
	for _, c := range changes {
		path := strings.TrimPrefix(c.Namespace+"/"+c.KindName(), "/")
		before, after := from+"/"+path, "input/"+path
		if c.Before == nil {
			before = "/dev/null"
		}
		if c.After == nil {
			after = "/dev/null"
		}
		line(screen.Bold+";"+screen.Yellow, verbOf(c)+" "+c.String()+remarkOn(c))
		line(screen.Bold, "--- "+before)
		line(screen.Bold, "+++ "+after)
		for text := range strings.Lines(c.Diff()) {
			line(map[byte]string{'+': screen.Green, '-': screen.Red, '@': screen.Cyan}[text[0]], strings.TrimSuffix(text, "\n"))
		}
		line("", "")
	}
	return out.Flush()
}

type lineCounts struct {
	Added   int `json:"added"`
	Removed int `json:"removed"`
}

// countLines takes hunks, whose first line is a heading.
func countLines(hunks string) *lineCounts {
	return &lineCounts{strings.Count(hunks, "\n+"), strings.Count(hunks, "\n-")}
}

func (a *app) printStat(changes []*apply.Change) error {
	rows := make([][]string, len(changes))
	for i, c := range changes {
		lines := countLines(c.Diff())
		rows[i] = []string{verbOf(c) + " " + c.String(), fmt.Sprint("+", lines.Added), fmt.Sprint("-", lines.Removed)}
		if remark := strings.TrimLeft(remarkOn(c), ": "); remark != "" {
			rows[i][2] += "   " + remark
		}
	}
	return printTable(a.out, rows)
}

func planDocument(plan *apply.Result, stat bool) runDocument {
	document := runDocumentOf(plan, true)
	for i := range document.Objects {
		if object := &document.Objects[i]; stat && object.Diff != "" {
			object.Lines, object.Diff = countLines(object.Diff), ""
		}
	}
	return document
}
