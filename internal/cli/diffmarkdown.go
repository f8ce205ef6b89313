package cli

import (
	"io"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/cli/internal/markdown"
)

// markdownEntries returns the changes that differ or have a note, under the heading group if that is not empty.
func markdownEntries(group string, changes []apply.Change, stat bool) (entries []markdown.Entry) {
	for i := range changes {
		c := &changes[i]
		if c.Before == nil && c.After == nil && (c.Note == "" && c.Err == nil || c.Hook != "" && c.Action == apply.Skipped && !c.OnFailure) {
			continue
		}
		entry := markdown.Entry{
			Group: group, Action: verbOf(c), Object: c.String(),
			Remark: strings.TrimLeft(remarkOn(c), ": "), Hunks: c.Diff(), CountsOnly: stat,
			Urgent: slices.Contains([]apply.Action{apply.Pruned, apply.Deleted, apply.Recreated, apply.Failed}, c.Action),
		}
		if c.Action == apply.Failed && c.Before == nil {
			entry.Action = "cannot apply"
		} else if awaitsFailure(c) {
			entry.Action, entry.Remark = "run if the run fails", c.Hook+" hook"
		}
		entries = append(entries, entry)
	}
	return entries
}

// printMarkdown prints a.document, a [markdown.Diff], with the messages of a failure.
// A diff that failed still makes a comment, so that reviewers do not take it for an empty one.
func (a *app) printMarkdown(failure []string) error {
	comment, _ := a.document.(markdown.Diff) // There is none if the command failed early.
	comment.Errors = failure
	_, err := io.WriteString(a.out, comment.Format(markdown.Limit))
	return err
}
