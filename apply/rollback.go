package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
)

// Rollback applies the objects of an earlier revision as a new one. For 0 that is the last one before
// the newest that was deployed, or that of a rollback which has not finished. Result and error are as for [Run].
//
// It is an ordinary run that prunes, but not what was there before a later revision adopted it. A CRD that
// the server does not let go back is [Kept]. The field manager and the length of the history default to those of the revisions.
func Rollback(ctx context.Context, c *thole.Client, set string, to int, opts Options) (*Result, error) {
	r, err := newRollback(c, set, to, opts)
	if err != nil {
		return nil, err
	}
	return r.bounded(ctx, "apply.Rollback", nil)
}

// NewRollbackPlan is [NewPlan] for [Rollback].
func NewRollbackPlan(ctx context.Context, c *thole.Client, set string, to int, opts Options) (*Plan, error) {
	p, err := newPlan(ctx, opts, func(ctx context.Context, opts Options, approved map[types.UID]bool) (*run, *Result, error) {
		r, err := newRollback(c, set, to, opts)
		if err != nil {
			return nil, nil, err
		}
		r.settings.Approved = approved
		result, err := r.bounded(ctx, "apply.Rollback", nil)
		return r, result, err
	})
	if p != nil {
		to = p.dryRun().plan.Input.RollbackTo
	}
	return p, err
}

func newRollback(c *thole.Client, name string, to int, opts Options) (*run, error) {
	if name == "" || to < 0 {
		return nil, errors.New("a rollback needs a set, and a revision that is not negative")
	}
	opts.Set, opts.Prune, opts.AllowEmpty, opts.Delete = name, true, true, nil
	opts.Wait, opts.RollbackOnFailure, opts.KeepHold, opts.Repair = opts.Wait || opts.RollbackOnFailure, false, false, false
	r, err := newRun(c, opts)
	if err != nil {
		return nil, err
	}
	r.choose = func(ctx context.Context, record *set.Record, _ *input.Input) (*input.Input, error) {
		target, err := rollbackTarget(record, to)
		if err != nil {
			return nil, err
		}
		settings, newest := r.settings, record.History.Newest()
		if r.undoes != "" && newest.ID != r.undoes && newest.RollbackTo != target.Number {
			return nil, fmt.Errorf("the set has had revision %d since", newest.Number)
		}
		// A run that has to plan anew still goes to the revision that it first chose.
		if to, settings.RollbackTo = target.Number, target.Number; opts.History == 0 {
			settings.HistoryLimit = max(newest.Limit, 1)
		}
		in, err := r.inputOf(ctx, *target, settings, "")
		if err != nil {
			return nil, err
		}
		for _, later := range record.History.Revisions {
			if later.Number > target.Number {
				in.Spared, in.SpareAll = append(in.Spared, later.Adopted...), in.SpareAll || later.AdoptedMore
			}
		}
		in.SpareAll = in.SpareAll || r.onlyUndoes
		return in, nil
	}
	return r, nil
}

func rollbackTarget(record *set.Record, to int) (*set.Revision, error) {
	found, err := findRevision(record, to)
	switch {
	case err != nil || to != 0:
		return found, err
	case found.RollbackTo != 0 && found.Outcome != set.Deployed && record.History.Find(found.RollbackTo) != nil:
		return record.History.Find(found.RollbackTo), nil
	case record.History.DeployedBefore(found.Number) == nil:
		return nil, fmt.Errorf("%w: set %s keeps none that was deployed before revision %d", ErrNoRevision, record.Ref, found.Number)
	}
	return record.History.DeployedBefore(found.Number), nil
}

// inputOf reads a stored revision as an input: all of it, or only its hooks for an event.
func (r *run) inputOf(ctx context.Context, revision set.Revision, settings input.Settings, only input.Event) (*input.Input, error) {
	read := r.history().Read
	if only != "" { // A deletion that was cut short may have deleted the parts in other namespaces.
		read = r.history().ReadRest
	}
	content, err := read(ctx, revision)
	if err != nil {
		return nil, err
	}
	// A deletion leaves the members of another field manager alone, so it must not run their hooks either.
	if only == input.Delete && cmp.Or(content.Manager, settings.Manager) != settings.Manager {
		content = &history.Content{}
	}
	content.Restore(&settings)
	settings.Source.Origin, settings.Manager = revision.Origin, cmp.Or(r.opts.FieldManager, content.Manager, settings.Manager)
	objects := content.Manifests()
	if only != "" {
		objects, settings.Spared, settings.SpareAll = settings.HooksFor(only, objects), nil, false
	}
	return input.Read(ctx, r.env.API.Conn, objects, settings)
}

// keepHold returns the input of the revision that the set is held at, as long as the given one is what it was rolled back from.
func (r *run) keepHold(ctx context.Context, record *set.Record, given *input.Input) (*input.Input, error) {
	h := record.History
	if r.hold = nil; h.Hold == 0 {
		return given, nil
	}
	match, err := (&observe.Observer{API: r.env.API, Input: given}).Compare(ctx, h.Find(h.Hold), nil)
	if err != nil || !match.Same {
		movedOn := *given
		movedOn.EndsHold = true
		return &movedOn, err
	}
	held := *h.Newest()
	if original := h.Find(held.RollbackTo); !held.Stored && original != nil {
		held = *original
	}
	r.hold = holdOf(h)
	return r.inputOf(ctx, held, r.settings, "")
}

// goBack rolls back the revision that the run has failed to deploy, if there is one before it.
func (r *run) goBack(ctx context.Context, result *Result, failure error) error {
	failed := r.plan.Revision
	if failed == nil || r.env.Lease == nil || r.plan.GoesBack || r.plan.Cluster.Record.History.DeployedBefore(failed.Number) == nil {
		return errors.Join(failure, r.whyNotBack())
	}
	previous := r.plan.Cluster.Record.History.DeployedBefore(failed.Number)
	if previous.Unseen {
		return errors.Join(failure, fmt.Errorf("not rolled back: the first release of thole has deployed revision %d, and stored nothing of it", previous.Number))
	}
	to := previous.Number
	back, err := newRollback(r.env.Client, r.opts.Set, to, r.opts)
	if err == nil {
		// A run that was not to prune loses nothing but what it has created itself.
		back.undoes, back.onlyUndoes, back.settings.AlwaysHooks, back.settings.Undone = failed.ID, !r.opts.Prune, false, map[object.ID]bool{}
		for _, s := range r.steps {
			if back.settings.Undone[s.ID] = s.Action == plan.Created; s.Hook != nil && s.Action == plan.Failed && !s.Unfinished {
				back.settings.FailedHooks = append(back.settings.FailedHooks, s.ID)
			}
		}
		result.RolledBack, err = back.bounded(ctx, "apply.Rollback", nil)
	}
	if err != nil {
		return errors.Join(failure, fmt.Errorf("rolling back to revision %d failed too: %w", to, err))
	}
	return errors.Join(failure, fmt.Errorf("%w to revision %d%s", ErrRolledBack, to, notUndone(result)))
}

// whyNotBack returns nil where no rollback is to be expected: for an install, a revision that has not begun, and the rounds of a sync.
func (r *run) whyNotBack() error {
	p := r.plan
	switch newest := p.Cluster.Record.History.Newest(); {
	case r.opts.KeepHold || p.Revision != nil && (r.env.Lease == nil || p.Revision.Event == string(input.Install)):
	case p.GoesBack:
		return errors.New("not rolled back: the revision is itself a rollback")
	case p.Revision != nil:
		return errors.New("not rolled back: the set has no earlier revision that was deployed")
	case newest != nil:
		return fmt.Errorf("not rolled back: the input is that of revision %d, which an earlier run has deployed", newest.Number)
	}
	return nil
}

// notUndone names the objects that the run has changed and its rollback has kept as they are, as the end of a sentence.
func notUndone(result *Result) string {
	kept, names := map[ID]bool{}, []string{}
	for _, c := range result.RolledBack.Changes {
		kept[c.ID] = c.Action == Kept
	}
	for _, c := range result.Changes {
		if kept[c.ID] && (c.Action == Updated || c.Action == Recreated) {
			names = append(names, c.String())
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ", but for " + strings.Join(names, ", ")
}

// Resume ends the hold that a rollback has put on a set, and reports whether there was one. It changes no member.
func Resume(ctx context.Context, c *thole.Client, namespace, name string) (held bool, err error) {
	store, _, err := readExisting(ctx, c, namespace, name)
	if err != nil {
		return false, err
	}
	err = store.Modify(ctx, func(record *set.Record) bool {
		held, record.History.Hold = held || record.History.Hold != 0, 0
		return held && record.Exists()
	})
	return held, err
}
