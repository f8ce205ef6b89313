package cli

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var recordSurface = flag.Bool("record", false, "add new commands and flags to testdata/surface.list")

func walkCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walkCommands(sub, visit)
	}
}

// surface lists what scripts can rely on: each command, alias and flag, with its short form, type and default.
func surface() []string {
	root := rootCommand(&app{})
	root.InitDefaultCompletionCmd()
	var lines []string
	walkCommands(root, func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		lines = append(lines, path)
		for _, alias := range cmd.Aliases {
			lines = append(lines, path+" alias "+alias)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s default=%s", path, f.Name, f.Value.Type(), f.DefValue))
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s --%s -%s", path, f.Name, f.Shorthand))
			}
			if c, ok := f.Value.(choice); ok {
				for _, value := range c.allowed {
					lines = append(lines, fmt.Sprintf("%s --%s=%s", path, f.Name, value))
				}
			}
		})
	})
	return slices.Sorted(slices.Values(lines))
}

func TestRecordedCommandsAndFlagsStay(t *testing.T) {
	const file = "testdata/surface.list"
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	now, recorded := surface(), strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("scripts rely on this, and it is gone or changed: %s", line)
		}
	}
	if *recordSurface && !t.Failed() {
		if err := os.WriteFile(file, []byte(strings.Join(now, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range now {
		if !slices.Contains(recorded, line) {
			t.Errorf("not recorded yet; run this test with -record: %s", line)
		}
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	walkCommands(rootCommand(&app{}), func(cmd *cobra.Command) {
		if cmd.Runnable() && !cmd.HasSubCommands() && cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			_, rest, ok := strings.Cut(line, "thole ")
			if !ok || strings.HasPrefix(strings.TrimSpace(line), "#") {
				continue
			}
			args := strings.Fields(strings.TrimRight(rest, ")\"\n"))
			if end := slices.IndexFunc(args, func(arg string) bool { return strings.ContainsAny(arg[:1], "|<>#&") }); end >= 0 {
				args = args[:end]
			}
			found, args, err := rootCommand(&app{}).Find(args)
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
		}
	})
}
