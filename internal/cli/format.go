package cli

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/liggitt/tabwriter"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/internal/wire/yamltext"
)

// addOutputFlag adds -o, which takes only the formats named.
func (a *app) addOutputFlag(cmd *cobra.Command, formats ...string) {
	cmd.Flags().VarP(choice{&a.output, formats}, "output", "o", "Output format: "+strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

type choice struct {
	target  *string
	allowed []string
}

func (c choice) Type() string   { return "string" }
func (c choice) String() string { return *c.target }

func (c choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return errors.New("expected one of " + strings.Join(c.allowed, ", "))
	}
	*c.target = value
	return nil
}

// printData writes a value as "yaml", or else as indented JSON.
func printData(w io.Writer, format string, value any) error {
	if format == "yaml" {
		data, err := yamltext.Marshal(value)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	return encoder.Encode(value)
}

// A table writes rows in columns, as kubectl does. Its columns never get narrower, so rows can come a few at a time.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{printers.GetNewTabWriter(w)} }

// print puts each cell on one line that is safe for a terminal.
func (t table) print(rows ...[]string) error {
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if end := strings.IndexAny(cell, "\n\r\f"); end >= 0 {
				cell = cell[:end] + "..."
			}
			cells[i] = strings.ReplaceAll(screen.Safe(cell), "\t", " ")
		}
		if _, err := io.WriteString(t, strings.Join(cells, "\t")+"\n"); err != nil {
			return err
		}
	}
	return t.Flush()
}

func printTable(w io.Writer, rows [][]string) error { return newTable(w).print(rows...) }
