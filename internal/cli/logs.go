package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/podio"
)

type logsFlags struct {
	opts                         podio.LogOptions
	selector, sinceTime          string
	tail                         int
	allNamespaces, allContainers bool
	prefix, timestamps           bool
}

func logsCommand(a *app) *cobra.Command {
	var f logsFlags
	cmd := &cobra.Command{
		Use:   "logs (POD | KIND/NAME | -l SELECTOR)",
		Short: "Print the logs of a pod, or of all pods of a workload or Service",
		Long: `Print the logs of a pod, or of all pods of a workload or Service.

Of a pod it prints the default container, and of anything else every container.
-f goes on through broken connections, restarts and rollouts.

On a terminal, control characters other than colours are spelt out. A pipe or a
file gets the bytes as they were written.`,
		Example: `  thole logs web-0 --tail 20
  thole logs -f deploy/web
  thole logs -A -l app=web --since 10m -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeNamesOf(a, "pods"),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := f.parse(cmd, args)
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			c, err := a.client(ctx)
			if err != nil {
				return err
			}
			f.opts.DefaultContainer = len(args) == 1 && namesPod(ctx, c, args[0])
			if cmd.Flags().Changed("all-containers") {
				f.opts.DefaultContainer = !f.allContainers
			}
			printer := newLogPrinter(a, f, cmd.Flags().Changed("prefix"))
			for event, eventErr := range podio.Logs(ctx, c, target, f.opts) {
				if err = eventErr; err == nil {
					err = printer.print(event)
				}
				if err != nil {
					break
				}
			}
			if flushErr := printer.flush(); flushErr != nil {
				return flushErr
			}
			if f.opts.Follow {
				return untilInterrupted(ctx, err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.opts.Follow, "follow", "f", false, "Go on with new lines, restarted containers and new pods")
	flags.BoolVarP(&f.opts.Previous, "previous", "p", false, "Print the run before the last restart")
	flags.StringVarP(&f.opts.Container, "container", "c", "", "Print only containers of this name")
	flags.BoolVar(&f.allContainers, "all-containers", false, "Print every container of a pod; =false prints only the default one of each pod")
	flags.StringVarP(&f.selector, "selector", "l", "", "Print the pods that match this label selector")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "Look for -l in all namespaces")
	flags.DurationVar(&f.opts.Since, "since", 0, "Leave out lines older than this, such as 10m")
	flags.StringVar(&f.sinceTime, "since-time", "", "Leave out lines before this RFC 3339 time")
	flags.IntVar(&f.tail, "tail", -1, "Start so many lines before the end of each container; -1 prints all")
	flags.BoolVar(&f.timestamps, "timestamps", false, "Start each line with its time")
	flags.BoolVar(&f.prefix, "prefix", false, "Start each line with its pod and container (the default where there can be several)")
	a.addOutputFlag(cmd, "json")
	cmd.MarkFlagsMutuallyExclusive("follow", "previous")
	cmd.MarkFlagsMutuallyExclusive("since", "since-time")
	cmd.MarkFlagsMutuallyExclusive("container", "all-containers")
	return cmd
}

func (f *logsFlags) parse(cmd *cobra.Command, args []string) (podio.Target, error) {
	target, rest, err := podTarget(args, f.selector)
	switch {
	case err != nil:
		return target, err
	case len(rest) > 0:
		return target, usagef("give either %s or -l, not both", rest[0])
	case f.allNamespaces && f.selector == "":
		return target, usagef("-A needs -l: %s is in one namespace", target)
	case f.tail < -1:
		return target, usagef("--tail is %d; it takes a number of lines, or -1 for all", f.tail)
	case cmd.Flags().Changed("since") && f.opts.Since <= 0:
		return target, usagef("--since is %s; it takes a positive duration", f.opts.Since)
	}
	if f.sinceTime != "" {
		if f.opts.SinceTime, err = time.Parse(time.RFC3339, f.sinceTime); err != nil {
			return target, usagef("--since-time is %q; it takes a time such as 2026-01-02T15:04:05Z", f.sinceTime)
		}
	}
	if f.tail >= 0 {
		f.opts.Tail = &f.tail
	}
	if f.allNamespaces {
		target = target.AllNamespaces()
	}
	return target, nil
}

func namesPod(ctx context.Context, c *thole.Client, arg string) bool {
	text, _, found := strings.Cut(arg, "/")
	if !found || slices.Contains([]string{"po", "pod", "pods"}, text) {
		return true
	}
	kind, err := c.Resolve(ctx, text) // reading the logs reports the error
	return err == nil && kind.GroupKind() == builtin.Pod
}
