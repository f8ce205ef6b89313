package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/podio"
)

func podsCommands(a *app) []*cobra.Command {
	return []*cobra.Command{logsCommand(a), execCommand(a), forwardCommand(a), urlCommand(a)}
}

// podTarget reads POD or KIND/NAME from the first argument, unless there is a
// selector, and returns the other arguments.
func podTarget(args []string, selector string) (podio.Target, []string, error) {
	if selector != "" {
		return podio.Selector(selector), args, nil
	}
	if len(args) == 0 {
		return podio.Target{}, nil, usagef("name a POD or KIND/NAME, or give a selector with -l")
	}
	target, err := podio.ParseTarget(args[0])
	if err != nil {
		return target, nil, usagef("%w", err)
	}
	return target, args[1:], nil
}

// untilInterrupted is the outcome of a command whose usual end is Ctrl-C.
func untilInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled)) {
		return nil
	}
	return err
}
