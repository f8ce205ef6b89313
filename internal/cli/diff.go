package cli

import (
	"bufio"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/markdown"
	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

func diffCommand(a *app) *cobra.Command {
	var f applyFlags
	var stat bool
	cmd := &cobra.Command{
		Use:   "diff (-f FILE|FOLDER|URL|- | -k FOLDER | --chart CHART)...",
		Short: "Show what apply would change",
		Long: `Show what apply would change with the same flags, and change nothing.

The server's dry run supplies defaults and admission, and shows conflicts and
immutable fields. It takes the right to write; --dry-run=client only reads.
Values of Secrets are never shown. The counts go to standard error.

The exit code is 0 without differences, 1 with them, and 2 for any error.`,
		Example: `  thole diff -f deploy
  thole diff -f deploy --stat
  thole diff -f deploy -o markdown > comment.md
  thole diff -R -f deploy --applyset shop --prune --recreate`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer runtime.KeepAlive(collectLess())
			c, objects, err := f.prepare(cmd.Context(), a)
			if err != nil {
				return err
			}
			f.options.DryRun = max(f.options.DryRun, apply.DryRunServer)
			plan, err := apply.NewPlan(cmd.Context(), c, objects, f.options)
			if plan != nil {
				err = errors.Join(err, a.printPlan(plan, stat))
			}
			if err == nil && plan.Modified() {
				return exitWith(1, nil)
			}
			return f.advise(err)
		},
	}
	f.addApplyFlags(a, cmd)
	cmd.Flags().BoolVar(&stat, "stat", false, "List each object with its counts of added and removed lines, instead of its diff")
	for _, name := range []string{"wait", "lease-duration"} {
		_ = cmd.Flags().MarkHidden(name) // They are taken so that apply's command line works as it is.
	}
	return cmd
}

var planVerbs = map[apply.Action]string{
	apply.Created: "create", apply.Updated: "update", apply.Recreated: "recreate", apply.Pruned: "prune", apply.Failed: "cannot update",
}

// printPlan keeps all but the differences off stdout, which scripts test for emptiness.
func (a *app) printPlan(plan *apply.Plan, stat bool) (err error) {
	var differing []*apply.Change
	for i := range plan.Changes {
		if c := &plan.Changes[i]; c.Before != nil || c.After != nil {
			differing = append(differing, c)
		} else if c.Note != "" && a.output == "" {
			a.notef("%s %s%s", c.ID, c.Action, remarkOn(c))
		}
	}
	summary := fmt.Sprintf("%d to create, %d to update, %d to recreate, %d to prune, %d kept, %d unchanged",
		plan.Count(apply.Created), plan.Count(apply.Updated), plan.Count(apply.Recreated), plan.Count(apply.Pruned), plan.Count(apply.Kept), plan.Count(apply.Unchanged))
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
		err = a.printDiffs(differing)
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

func (a *app) printDiffs(changes []*apply.Change) error {
	out, colour := bufio.NewWriter(a.out), a.terminal(a.out)
	line := func(style, text string) {
		if text = screen.Safe(text); colour {
			text = screen.Paint(style, text)
		}
		_, _ = out.WriteString(text + "\n") // Flush reports it.
	}
	for _, c := range changes {
		path := strings.TrimPrefix(c.Namespace+"/"+c.KindName(), "/")
		before, after := "live/"+path, "input/"+path
		if c.Before == nil {
			before = "/dev/null"
		}
		if c.After == nil {
			after = "/dev/null"
		}
		line(screen.Bold+";"+screen.Yellow, planVerbs[c.Action]+" "+c.String()+remarkOn(c))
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
		rows[i] = []string{planVerbs[c.Action] + " " + c.String(), fmt.Sprint("+", lines.Added), fmt.Sprint("-", lines.Removed)}
		if remark := strings.TrimLeft(remarkOn(c), ": "); remark != "" {
			rows[i][2] += "   " + remark
		}
	}
	return printTable(a.out, rows)
}

func planDocument(plan *apply.Plan, stat bool) runDocument {
	document := runDocumentOf(&plan.Result, true)
	for i := range document.Objects {
		if object := &document.Objects[i]; stat && object.Diff != "" {
			object.Lines, object.Diff = countLines(object.Diff), ""
		}
	}
	return document
}
