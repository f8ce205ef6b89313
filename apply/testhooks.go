package apply

import (
	"context"
	"errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/set"
)

// Test runs the test hooks of a set's newest revision in order, until one fails. The result has a change
// for each, and none if there are none. Options that are about the input, pruning or history do not count.
func Test(ctx context.Context, c *thole.Client, name string, opts Options) (*Result, error) {
	if name == "" {
		return nil, errors.New("no set is named")
	}
	opts.Set, opts.Prune, opts.Delete, opts.Hooks = name, false, nil, HooksOnChange
	opts.Wait, opts.RollbackOnFailure, opts.KeepHold, opts.Repair, opts.CreateNamespace = false, false, false, false, false
	r, err := newRun(c, opts)
	if err != nil {
		return nil, err
	}
	r.settings.Test = true
	r.choose = func(ctx context.Context, record *set.Record, _ *input.Input) (*input.Input, error) {
		newest, err := findRevision(record, 0)
		if err != nil {
			return nil, err
		}
		return r.inputOf(ctx, *newest, r.settings, input.Test)
	}
	return r.bounded(ctx, "apply.Test", nil)
}
