package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
)

type revisionDocument struct {
	Number     int           `json:"number"`
	Outcome    apply.Outcome `json:"outcome"`
	Time       time.Time     `json:"time"`
	User       string        `json:"user"`
	Source     string        `json:"source"`
	Objects    int           `json:"objects"`
	RollbackTo int           `json:"rollbackTo,omitempty"`
	Stored     bool          `json:"stored"`
	Error      string        `json:"error,omitempty"`
}

func revisionDocumentOf(r apply.Revision) revisionDocument {
	return revisionDocument{
		Number: r.Number, Outcome: r.Outcome, Time: r.Time, User: r.User, Source: r.Source.String(),
		Objects: r.Objects, RollbackTo: r.RollbackTo, Stored: r.Stored, Error: r.Error,
	}
}

func historyCommand(a *app) *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "history --applyset NAME",
		Short: "List the revisions of a set",
		Long: `List the revisions of a set, oldest first.

A run that changes the set's input makes a revision. 'thole diff --revision N'
shows what going back to one would change, and 'thole rollback' goes back.`,
		Example: `  thole history --applyset shop
  thole history --applyset shop -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if name == "" {
				return usagef("name the set with --applyset NAME")
			}
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			set, err := apply.ReadSet(cmd.Context(), c, "", name)
			if err != nil {
				return err
			}
			document := struct {
				Revisions []revisionDocument `json:"revisions"`
				Hold      *apply.Hold        `json:"hold,omitempty"`
			}{[]revisionDocument{}, set.Hold}
			rows := [][]string{{"REVISION", "OUTCOME", "TIME", "USER", "SOURCE", "NOTE"}}
			for _, r := range set.Revisions {
				document.Revisions = append(document.Revisions, revisionDocumentOf(r))
				rows = append(rows, []string{fmt.Sprint(r.Number), string(r.Outcome), r.Time.Format(time.RFC3339), r.User, r.Source.String(), noteOnRevision(r)})
			}
			return a.show(document, rows)
		},
	}
	cmd.Flags().StringVar(&name, "applyset", "", "Name of the set")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func noteOnRevision(r apply.Revision) string {
	var notes []string
	if r.RollbackTo != 0 {
		notes = append(notes, fmt.Sprint("rollback to ", r.RollbackTo))
	}
	if r.Unseen {
		notes = append(notes, "by the first release of thole")
	}
	if !r.Stored && r.Outcome != apply.Running && r.Outcome != apply.Interrupted {
		notes = append(notes, "its objects are not stored")
	}
	if r.Error != "" {
		notes = append(notes, firstLine(r.Error))
	}
	return strings.Join(notes, "; ")
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

type setDocument struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Revision  int           `json:"revision"`
	Source    string        `json:"source"`
	Outcome   apply.Outcome `json:"outcome"`
	Objects   int           `json:"objects"`
	// Time is that of the revision, or without one of the record.
	Time  time.Time   `json:"time"`
	Hold  *apply.Hold `json:"hold,omitempty"`
	Error string      `json:"error,omitempty"`
}

func setDocumentOf(s *apply.Set) setDocument {
	newest, synced := cmp.Or(s.Newest, &apply.Revision{Time: s.Created}), gitops.StatusOf(s)
	trouble := cmp.Or(newest.Error, synced.Error)
	if s.Deleting {
		trouble = "its deletion has not finished"
	}
	return setDocument{
		Namespace: s.Namespace, Name: s.Name, Revision: newest.Number, Source: cmp.Or(newest.Source.String(), synced.Source), Outcome: newest.Outcome,
		Objects: newest.Objects, Time: newest.Time, Hold: s.Hold, Error: trouble,
	}
}

func setsCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "sets",
		Short: "List sets, each with its newest revision",
		Long:  "List sets, each with its newest revision, and with the error of that or of the set's sync.",
		Example: `  thole sets
  thole sets -A -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			var sets []*apply.Set
			if all {
				sets, err = apply.ListAllSets(cmd.Context(), c)
			} else {
				sets, err = apply.ListSets(cmd.Context(), c, "")
			}
			if err != nil && len(sets) == 0 {
				return err
			}
			documents, rows := []setDocument{}, [][]string{{"NAMESPACE", "NAME", "REVISION", "SOURCE", "OUTCOME", "OBJECTS", "AGE", "ERROR"}}
			for _, set := range sets {
				d := setDocumentOf(set)
				row := []string{d.Namespace, d.Name, fmt.Sprint(d.Revision), d.Source, string(d.Outcome), fmt.Sprint(d.Objects), duration.HumanDuration(max(time.Since(d.Time), 0)), firstLine(d.Error)}
				if set.Newest == nil {
					row[2], row[4], row[5] = "-", "-", "-"
				}
				documents, rows = append(documents, d), append(rows, row)
			}
			for i := 0; i < len(rows) && !all; i++ {
				rows[i] = rows[i][1:]
			}
			if len(sets) == 0 && a.output == "" {
				a.notef("no sets")
				return nil
			}
			return errors.Join(err, a.show(map[string][]setDocument{"sets": documents}, rows))
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Look in all namespaces")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}
