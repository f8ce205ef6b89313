package apply

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/conn"
)

func (s Source) internal() input.Source {
	origin := set.Origin{Path: s.Path, Commit: s.Commit, Chart: s.Chart, Version: s.Version, Release: s.Release}
	return input.Source{Origin: origin, Values: s.Values, Detail: s.Detail, Outdates: s.Outdates}
}

// newRun checks the options, and turns them into what the steps work with.
func newRun(c *thole.Client, opts Options) (*run, error) {
	switch {
	case opts.Prune && opts.Set == "":
		return nil, errors.New("pruning needs a set, which says what may be deleted")
	case opts.Concurrency < 0 || opts.LeaseDuration < 0:
		return nil, errors.New("neither the concurrency nor the lease's duration can be negative")
	case slices.Contains(opts.TakeOver, ""):
		return nil, errors.New("a manager to take over has no name")
	case opts.DryRun < DryRunNone || opts.DryRun > DryRunClient:
		return nil, errors.New("there is no such dry run")
	case opts.Hooks < HooksOnChange || opts.Hooks > HooksPlain:
		return nil, errors.New("there is no such way to run hooks")
	case opts.History > MostHistory:
		return nil, fmt.Errorf("a set keeps at most %d revisions", MostHistory)
	case opts.RollbackOnFailure && (opts.Set == "" || opts.History < 0):
		return nil, errors.New("rolling back needs a set that keeps history")
	}
	opts.Wait = opts.Wait || opts.RollbackOnFailure && !opts.WaitIfNew
	link := (*conn.Conn)(c)
	opts.Concurrency = cmp.Or(opts.Concurrency, DefaultConcurrency)
	opts.LeaseDuration = cmp.Or(opts.LeaseDuration, DefaultLeaseDuration)
	opts.Timeout = cmp.Or(opts.Timeout, DefaultTimeout)
	r := &run{opts: opts, settings: input.Settings{
		Namespace: cmp.Or(opts.Namespace, c.Namespace()), Manager: cmp.Or(opts.FieldManager, link.FieldManager()),
		OnlyNamespace: opts.Namespace != "" && opts.Set == "", CreateNamespace: opts.CreateNamespace,
		Prune: opts.Prune, AllowDataLoss: opts.AllowDataLoss, Wait: opts.Wait, Owner: opts.Owner,
		ForceMembers: opts.Force == ForceMembers, ForceAll: opts.Force == ForceAlways, TakeOver: opts.TakeOver,
		RerunFailed: opts.Recreate == RecreateOnChange, Yield: opts.Yield, YieldTo: opts.YieldTo,
		Recreate: func(u *unstructured.Unstructured) (onChange, always bool) {
			when := opts.Recreate
			if opts.RecreateIf != nil {
				when = max(when, opts.RecreateIf(u))
			}
			return when == RecreateOnChange, when == RecreateAlways
		},
		Ignore: func(id object.ID, o metav1.Object) bool { return opts.Ignore != nil && opts.Ignore(ID(id), o) },
		Verify: func(id object.ID, live metav1.Object) bool {
			return opts.Verify || opts.VerifyIf != nil && opts.VerifyIf(ID(id), live)
		},
		MoveFrom: func(id object.ID, set string) bool { return opts.MoveFrom != nil && opts.MoveFrom(ID(id), set) },
		Keep:     func(id object.ID) bool { return opts.Keep != nil && opts.Keep(ID(id)) },
		RunID:    strings.ToLower(rand.Text()[:12]), TryID: strings.ToLower(rand.Text()[:12]), LimitGiven: opts.History != 0,
		Source:    opts.Source.internal(),
		SkipHooks: opts.Hooks == HooksSkip, AlwaysHooks: opts.Hooks == HooksAlways, PlainHooks: opts.Hooks == HooksPlain, WaitForWaves: opts.WaitForWaves,
		HistoryLimit: max(cmp.Or(opts.History, DefaultHistory), 0), NeedsHistory: opts.RollbackOnFailure, Repair: opts.Repair, WaitIfNew: opts.WaitIfNew,
	}}
	r.env = execute.Env{Client: c, API: api.New(link, opts.Concurrency), Mode: execute.Mode(opts.DryRun), Status: opts.Status}
	r.env.Progress, r.env.HookLog = r.reporters()
	if opts.Limiter != nil {
		r.env.API.Shared, r.env.API.Names, r.due = opts.Limiter.shared, opts.Limiter.names, opts.Limiter.due.Swap(nil)
	}
	for _, id := range opts.Delete {
		r.settings.Delete = append(r.settings.Delete, input.Deletion{Address: object.Address{ID: object.ID(id)}})
	}
	for _, id := range opts.Joining {
		if opts.Prune && opts.DryRun != DryRunNone {
			r.settings.Delete = append(r.settings.Delete, input.Deletion{Address: object.Address{ID: object.ID(id)}, Member: true})
		}
	}
	if opts.Set == "" {
		return r, nil
	}
	if opts.KeepHold {
		r.choose = r.keepHold
	}
	ref, err := set.Parse(r.settings.Namespace, opts.Set)
	if r.settings.Set = &ref; err != nil {
		return nil, err
	}
	return r, r.store().Permit()
}
