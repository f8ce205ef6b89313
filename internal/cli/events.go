package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/thole-dev/thole/cluster"
)

func eventsCommand(a *app) *cobra.Command {
	var (
		opts   cluster.EventOptions
		object string
		types  []string
	)
	cmd := &cobra.Command{
		Use:   "events [KIND/NAME]",
		Short: "Print the events of a namespace, or of an object and all that it owns",
		Example: `  thole events
  thole events deploy/web -f
  thole events -A --types Warning -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeKindArgs(a),
		RunE: func(cmd *cobra.Command, args []string) error {
			if object != "" {
				args = append(args, object)
			}
			if len(args) > 1 {
				return usagef("give either %s or --for, not both", args[0])
			}
			if len(args) == 1 {
				if opts.Kind, opts.Name, _ = strings.Cut(args[0], "/"); opts.Kind == "" || opts.Name == "" || strings.Contains(opts.Name, "/") {
					return usagef("%q is not KIND/NAME", args[0])
				}
			}
			for i, name := range types {
				if types[i] = strings.ToLower(name); types[i] != "normal" && types[i] != "warning" {
					return usagef("--types has %q; it takes Normal and Warning", name)
				}
			}
			return a.printEvents(cmd, opts, types)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&opts.Follow, "follow", "f", false, "Go on with new events")
	flags.BoolVarP(&opts.Follow, "watch", "w", false, "The same as --follow")
	flags.BoolVarP(&opts.AllNamespaces, "all-namespaces", "A", false, "Print the events of all namespaces")
	flags.StringVar(&object, "for", "", "The same as the argument KIND/NAME")
	flags.StringSliceVar(&types, "types", nil, "Keep only these types: Normal, Warning")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func (a *app) printEvents(cmd *cobra.Command, opts cluster.EventOptions, types []string) error {
	ctx := cmd.Context()
	c, err := a.client(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{eventColumns(opts, "NAMESPACE", "LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE")}
	out := newTable(a.out)
	for event, err := range cluster.Events(ctx, c, opts) {
		switch {
		case err != nil && opts.Follow:
			return untilInterrupted(ctx, err)
		case err != nil:
		case len(types) > 0 && !slices.Contains(types, strings.ToLower(event.Type)):
		case a.output != "":
			err = printRecord(a.out, a.output, event)
		case opts.Follow:
			err = out.print(eventRow(opts, event))
		default:
			rows = append(rows, eventRow(opts, event))
		}
		if err != nil {
			return err
		}
	}
	if a.output != "" {
		return nil
	}
	if len(rows) == 1 {
		a.notef("No events.")
		return nil
	}
	return out.print(rows...)
}

func eventColumns(opts cluster.EventOptions, namespace string, others ...string) []string {
	if opts.AllNamespaces {
		return append([]string{namespace}, others...)
	}
	return others
}

func eventRow(opts cluster.EventOptions, e cluster.Event) []string {
	when := duration.HumanDuration(max(0, time.Since(e.Time)))
	if opts.Follow { // an age would be wrong a moment later
		when = e.Time.Local().Format(time.TimeOnly)
	}
	if e.Count > 1 {
		when += fmt.Sprintf(" (x%d)", e.Count)
	}
	message := strings.Join(strings.Fields(e.Message), " ")
	return eventColumns(opts, e.Object.Namespace, when, e.Type, e.Reason, strings.ToLower(e.Object.Kind)+"/"+e.Object.Name, message)
}
