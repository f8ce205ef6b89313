package cli

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
)

// addOutputFlag adds -o, which takes only the formats named.
func addOutputFlag(cmd *cobra.Command, target *string, formats ...string) {
	cmd.Flags().VarP(choice{target, formats}, "output", "o", "Output format: "+strings.Join(formats, ", "))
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
		data, err := yaml.Marshal(value)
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

// printTable writes rows in columns spaced as kubectl's, each cell on one safe line.
func printTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 6, 4, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if end := strings.IndexAny(cell, "\n\r\f"); end >= 0 {
				cell = cell[:end] + "..."
			}
			cells[i] = strings.ReplaceAll(screen.Safe(cell), "\t", " ")
		}
		if _, err := io.WriteString(table, strings.Join(cells, "\t")+"\n"); err != nil {
			return err
		}
	}
	return table.Flush()
}
