package cli

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/apply"
)

// hooksValue is --hooks.
type hooksValue struct {
	choice
	hooks *apply.Hooks
}

var hookModes = map[string]apply.Hooks{"on-change": apply.HooksOnChange, "always": apply.HooksAlways, "skip": apply.HooksSkip, "plain": apply.HooksPlain}

func (v hooksValue) Set(text string) error {
	*v.hooks = hookModes[text]
	return v.choice.Set(text)
}

func addHooksFlag(cmd *cobra.Command, hooks *apply.Hooks, usage string, modes ...string) {
	cmd.Flags().Var(hooksValue{choice{new(modes[0]), modes}, hooks}, "hooks", usage)
	_ = cmd.RegisterFlagCompletionFunc("hooks", cobra.FixedCompletions(modes, cobra.ShellCompDirectiveNoFileComp))
}

const hooksUsage = "When hooks run: on-change of the set's input, always, skip, or plain to apply them as ordinary objects"

// historyValue is --history, whose 0 the library spells as a negative number.
type historyValue struct{ history *int }

func (v historyValue) Type() string { return "int" }

func (v historyValue) String() string {
	return strconv.Itoa(max(cmp.Or(*v.history, apply.DefaultHistory), 0))
}

func (v historyValue) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > apply.MostHistory {
		return errors.New("must be a number from 0 to " + strconv.Itoa(apply.MostHistory))
	}
	*v.history = cmp.Or(n, -1)
	return nil
}

func addHistoryFlag(cmd *cobra.Command, history *int) {
	cmd.Flags().Var(historyValue{history}, "history", "How many of the set's revisions to keep, in Secrets; 0 keeps none")
}

func addRollbackFlag(cmd *cobra.Command, rollback *bool) {
	cmd.Flags().BoolVar(rollback, "rollback-on-failure", false, "Wait, and go back to the last deployed revision if the run fails or times out")
}
