package cli

import (
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/thole-dev/thole/apply"
)

// isData reports whether a value of -o is one that programs read.
func isData(format string) bool { return format == "json" || format == "yaml" }

// show prints rows as a table. With -o json or yaml, document is the result instead.
func (a *app) show(document any, rows [][]string) error {
	if a.document = document; isData(a.output) {
		return nil
	}
	return printTable(a.out, rows)
}

// printDocument ends the output of -o json or yaml. It prints the command's
// document, and adds the messages of a failure to it, so that a pipeline gets
// exactly one document wherever the command failed. A stream gets them as its last record.
func (a *app) printDocument(cmd *cobra.Command, args, failure []string) error {
	format := flagValue(cmd, args, "output")
	switch {
	case format == "markdown":
		return a.printMarkdown(failure)
	case !isData(format) || len(failure) == 0 && a.document == nil:
		return nil
	case len(failure) == 0:
		return printData(a.out, format, a.document)
	}
	document := a.document
	if document == nil {
		document = emptyDocument(cmd, args)
	}
	fields := map[string]json.RawMessage{}
	for _, part := range []any{document, map[string]any{"ready": false, "errors": failure}} {
		data, err := jsonLine(part)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, &fields); err != nil {
			return err
		}
	}
	if cmd.Name() == "logs" || cmd.Name() == "events" || flagValue(cmd, args, "watch") == "true" {
		return printRecord(a.out, format, fields)
	}
	return printData(a.out, format, fields)
}

// emptyDocument keeps the fields that scripts loop over, for a command that failed before it had a result.
func emptyDocument(cmd *cobra.Command, args []string) any {
	switch cmd.Name() {
	case "apply", "delete", "diff", "sync", "rollback", "test":
		dry := cmd.Name() == "diff" || dryRunOf(flagValue(cmd, args, "dry-run")) != apply.DryRunNone
		return runDocumentOf(&apply.Result{}, dry)
	case "history":
		return map[string][]revisionDocument{"revisions": {}}
	case "sets":
		return map[string][]setDocument{"sets": {}}
	case "wait", "tree":
		return map[string][]any{"objects": {}}
	case "validate":
		return map[string]any{"objects": 0, "faults": []any{}}
	}
	return struct{}{}
}

// flagValue reads a flag from the command line itself, since cobra stops at the first flag that is wrong.
func flagValue(cmd *cobra.Command, args []string, name string) (value string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	_ = flags.ParseAll(args, func(flag *pflag.Flag, given string) error {
		if c, limited := flag.Value.(choice); flag.Name == name && (!limited || slices.Contains(c.allowed, given)) {
			value = given
		}
		return nil
	})
	return value
}

// printRecord writes one of a stream of values: a line of JSON, or a document of YAML.
func printRecord(w io.Writer, format string, value any) error {
	if format == "yaml" {
		_, err := io.WriteString(w, "---\n")
		return errors.Join(err, printData(w, format, value))
	}
	line, err := jsonLine(value)
	if err == nil {
		_, err = w.Write(line)
	}
	return err
}
