package cli

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
)

func diffCommand(a *app) *cobra.Command {
	var f applyFlags
	cmd := &cobra.Command{
		Use:   "diff (-f FILE|FOLDER|URL|- | -k FOLDER)...",
		Short: "Show what apply would change",
		Long: `Show what apply would change with the same flags, and change nothing.

The server's dry run supplies defaults and admission, and shows conflicts and
immutable fields. Values of Secrets are never shown.

The exit code is 0 without differences, 1 with them, and 2 for any error.`,
		Example: `  thole diff -f deploy
  thole diff -R -f deploy --applyset shop --prune --recreate`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, objects, err := f.prepare(cmd.Context(), a)
			if err != nil {
				return err
			}
			plan, err := apply.NewPlan(cmd.Context(), c, objects, f.options)
			if plan == nil {
				return err
			}
			var printed error
			if f.output != "" {
				printed = printData(a.out, f.output, runDocumentOf(&plan.Result, true, err))
			} else {
				printed = a.printPlan(plan)
			}
			switch {
			case printed != nil:
				return printed
			case err == nil && plan.Modified():
				return exitWith(1, nil)
			}
			return errorsByLine(a, err)
		},
	}
	f.addApplyFlags(cmd)
	for _, name := range []string{"wait", "lease-duration"} {
		_ = cmd.Flags().MarkHidden(name) // They are taken so that apply's command line works as it is.
	}
	return cmd
}

const (
	ansiBold   = "1"
	ansiRed    = "31"
	ansiGreen  = "32"
	ansiYellow = "33"
	ansiCyan   = "36"
)

func (a *app) printPlan(plan *apply.Plan) error {
	out, colour := bufio.NewWriter(a.out), a.terminal(a.out)
	line := func(style, text string) {
		if text = printable(text); colour && style != "" {
			text = "\x1b[" + style + "m" + text + "\x1b[0m"
		}
		_, _ = out.WriteString(text + "\n") // Flush reports it.
	}
	verbs := map[apply.Action]string{
		apply.Created: "create", apply.Updated: "update", apply.Recreated: "recreate", apply.Pruned: "prune", apply.Failed: "cannot update",
	}
	shown := false
	for i := range plan.Changes {
		c := &plan.Changes[i]
		remark := ""
		if c.Note != "" {
			remark = ": " + c.Note
		}
		if c.Err != nil {
			remark = ": " + errors.Unwrap(c.Err).Error()
		}
		if c.Before == nil && c.After == nil {
			// What differs in nothing stays out of the diff itself, which scripts test for emptiness.
			if c.Note != "" {
				a.notef("%s %s%s", c.ID, c.Action, remark)
			}
			continue
		}
		if c.Local {
			remark += " (computed locally)"
		}
		path := strings.TrimPrefix(c.Namespace+"/"+c.KindName(), "/")
		before, after := "live/"+path, "input/"+path
		if c.Before == nil {
			before = "/dev/null"
		}
		if c.After == nil {
			after = "/dev/null"
		}
		line(ansiBold+";"+ansiYellow, verbs[c.Action]+" "+c.String()+remark)
		line(ansiBold, "--- "+before)
		line(ansiBold, "+++ "+after)
		for text := range strings.Lines(c.Diff()) {
			line(map[byte]string{'+': ansiGreen, '-': ansiRed, '@': ansiCyan}[text[0]], strings.TrimSuffix(text, "\n"))
		}
		line("", "")
		shown = true
	}
	summary := fmt.Sprintf("%d to create, %d to update, %d to recreate, %d to prune, %d kept, %d unchanged",
		plan.Count(apply.Created), plan.Count(apply.Updated), plan.Count(apply.Recreated), plan.Count(apply.Pruned), plan.Count(apply.Kept), plan.Count(apply.Unchanged))
	if failed := plan.Count(apply.Failed); failed > 0 {
		summary += fmt.Sprintf(", %d would fail", failed)
	}
	if shown {
		line(ansiBold, summary)
	} else {
		a.notef("%s", summary)
	}
	return out.Flush()
}
