package apply

import (
	"context"
	"errors"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/set"
)

// Test runs a set's test hooks in order, until one fails. They are those of the newest revision that has reached the
// set's objects. The result has a change for each, and none if there are none. Options that are about the input, pruning or history do not count.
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
		if _, err := findRevision(record, 0); err != nil {
			return nil, err
		}
		revision, err := r.effective(ctx, record)
		if err != nil {
			return nil, err
		}
		return r.inputOf(ctx, *revision, r.settings, input.Test)
	}
	return r.bounded(ctx, "apply.Test", nil)
}
