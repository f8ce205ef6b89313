package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/execute"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/planfile"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/decrypted"
)

// Save writes the plan with its objects and options, for [ReadPlan]. With a passphrase, all but what the diff shows is
// encrypted. An input with Secrets, decrypted values or [Source.Values] that look secret needs one, and the error is
// [ErrPassphrase] without it. A plan cannot be saved if an object would fail, or if its options have an Owner or a function that decides what the run does.
func (p *Plan) Save(ctx context.Context, w io.Writer, passphrase string) error {
	r, o := p.dryRun(), p.opts
	in := r.plan.Input
	switch {
	case slices.ContainsFunc(r.steps, (*plan.Step).WentWrong):
		return errors.New("a plan in which an object fails cannot be saved")
	case o.Owner != nil || o.Yield != nil || o.YieldTo != nil || o.RecreateIf != nil || o.Ignore != nil || o.KeepHold || o.Repair:
		return errors.New("a plan cannot be saved with the options Owner, Yield, YieldTo, RecreateIf, Ignore, KeepHold or Repair")
	case o.DryRun == DryRunClient:
		return errors.New("a plan that the server has not checked cannot be saved")
	// The plan has a digest of each value that it replaces, which would confirm a guess.
	case passphrase == "" && slices.ContainsFunc(r.steps, func(s *plan.Step) bool { return s.IsObject() && decrypted.Fields(s.Before) != nil }):
		return ErrPassphrase
	case passphrase == "":
		if err := checkPublic(in); err != nil {
			return err
		}
	}
	cluster, err := clusterOf(ctx, r.env.API)
	if err != nil {
		return err
	}
	saved := &planfile.Run{ID: in.RunID, Cluster: cluster, Input: *history.ContentOf(in), Reviewed: plan.Review(r.steps), Options: planfile.Options{
		Namespace: in.Namespace, CreateNamespace: o.CreateNamespace, Set: r.opts.Set, Prune: in.Prune, AllowDataLoss: o.AllowDataLoss,
		Force: int(o.Force), TakeOver: o.TakeOver, Recreate: int(o.Recreate), Verify: o.Verify, Wait: in.Wait || in.WaitIfNew, Hooks: int(o.Hooks),
		History: in.HistoryLimit, RollbackOnFailure: r.opts.RollbackOnFailure, RollbackTo: in.RollbackTo, Source: in.Source.Origin,
	}}
	for _, id := range r.opts.Delete {
		saved.Options.Delete = append(saved.Options.Delete, object.ID(id))
	}
	if record := r.plan.Cluster.Record; record == nil {
		saved.Event = r.plan.Event
	} else if record.History.Newest() != nil {
		saved.Follows = record.History.Newest().ID
	}
	changes := make([]planfile.Change, len(p.Changes))
	for i := range p.Changes {
		c := &p.Changes[i]
		changes[i] = planfile.Change{
			ID: object.ID(c.ID), APIVersion: c.APIVersion, UID: c.UID, Source: c.Source, Action: plan.Action(c.Action), Hook: c.Hook, Note: c.Note,
			OnFailure: c.OnFailure, HoldsData: c.HoldsData, Local: c.Local, Before: fieldsOf(c.Before), After: fieldsOf(c.After),
		}
	}
	return planfile.Write(w, changes, saved, passphrase)
}

// checkPublic returns [ErrPassphrase] if the input has anything that must not be stored in clear.
// A chart's values and notes are stored even if no object has them.
func checkPublic(in *input.Input) error {
	var manifests []map[string]any
	for _, o := range slices.Concat(in.Objects, in.Hooks) {
		if manifests = append(manifests, o.Manifest); o.Is(builtin.Secret) || decrypted.Fields(o.Manifest) != nil {
			return ErrPassphrase
		}
	}
	type lookup struct{ Kind string }
	var chart struct {
		Decrypted       []string
		Defaults, Notes string
		Seen            struct{ Lookups []lookup }
	}
	var defaults map[string]any
	_ = json.Unmarshal(in.Source.Detail, &chart)          // Another caller's may be anything.
	_ = yaml.Unmarshal([]byte(chart.Defaults), &defaults) // Without them, more values count.
	switch path := secret.AmongValues(in.Source.Values, defaults, manifests); {
	case len(chart.Decrypted) > 0:
		return ErrPassphrase
	case path != "":
		return fmt.Errorf("the value %s looks like a secret: %w", path, ErrPassphrase)
	case chart.Notes != "" && slices.Contains(chart.Seen.Lookups, lookup{builtin.Secret.Kind}):
		return fmt.Errorf("the chart's notes may quote a Secret that it has looked up: %w", ErrPassphrase)
	}
	return nil
}

func fieldsOf(u *unstructured.Unstructured) map[string]any {
	if u == nil {
		return nil
	}
	return u.Object
}

func clusterOf(ctx context.Context, c *api.Client) (planfile.Cluster, error) {
	system, err := c.GetMetadata(ctx, object.Address{ID: object.Namespace("kube-system"), Kind: builtin.V1(builtin.Namespace)})
	if conn.Denied(err) {
		err = nil
	}
	return planfile.Cluster{Server: c.Conn.Server(), UID: system.UID()}, err
}

// SavedPlan is a plan that has been read from a file. Its result is what was reviewed.
type SavedPlan struct {
	Result
	// Time is when it was saved.
	Time time.Time

	file *planfile.File
}

// ReadPlan reads what [Plan.Save] has written. It needs neither a cluster nor the passphrase.
func ReadPlan(r io.Reader) (*SavedPlan, error) {
	file, err := planfile.Read(r)
	if err != nil {
		return nil, err
	}
	p := &SavedPlan{Time: file.Time, file: file}
	for _, c := range file.Changes {
		p.Changes = append(p.Changes, Change{
			ID: ID(c.ID), APIVersion: c.APIVersion, UID: c.UID, Source: c.Source, Action: Action(c.Action), Hook: c.Hook, Note: c.Note,
			OnFailure: c.OnFailure, HoldsData: c.HoldsData, Local: c.Local, Before: detached(c.Before), After: detached(c.After),
		})
	}
	return p, nil
}

// Run plans again from the stored objects, and writes only if that would do no more than was reviewed, on the same cluster,
// to a set that has had no other revision since. Otherwise the error is [ErrStalePlan]. So a run that was killed can be
// finished, and a second one does nothing.
//
// The options that decide what a run does come from the plan. Of those given, only Wait, Timeout, Concurrency,
// Limiter, LeaseDuration, DryRun, Status, Progress and HookLog count, and a Namespace or Set must be the plan's. Result and error are as for [Run].
func (p *SavedPlan) Run(ctx context.Context, c *thole.Client, passphrase string, how Options) (*Result, error) {
	saved, err := p.file.Open(passphrase)
	if err != nil {
		return nil, err
	}
	o := saved.Options
	if how.Namespace != "" && how.Namespace != o.Namespace || how.Set != "" && how.Set != o.Set {
		return nil, fmt.Errorf("the plan was made for the namespace %q and the set %q", o.Namespace, o.Set)
	}
	opts := Options{
		Namespace: o.Namespace, CreateNamespace: o.CreateNamespace, Set: o.Set, Prune: o.Prune, AllowEmpty: true, AllowDataLoss: o.AllowDataLoss,
		FieldManager: saved.Input.Manager, Force: Force(o.Force), TakeOver: o.TakeOver, Recreate: Recreate(o.Recreate), Verify: o.Verify,
		Hooks: Hooks(o.Hooks), History: cmp.Or(o.History, -1), RollbackOnFailure: o.RollbackOnFailure,
		Wait: o.Wait || how.Wait, Timeout: how.Timeout, Concurrency: how.Concurrency, Limiter: how.Limiter, LeaseDuration: how.LeaseDuration,
		DryRun: how.DryRun, Status: how.Status, Progress: how.Progress, HookLog: how.HookLog,
	}
	for _, id := range o.Delete {
		opts.Delete = append(opts.Delete, ID(id))
	}
	r, err := newRun(c, opts)
	if err != nil {
		return nil, err
	}
	s := &r.settings
	saved.Input.Restore(s)
	s.OnlyNamespace, s.Saved, s.RunID, s.RollbackTo, s.Source.Origin = false, true, saved.ID, o.RollbackTo, o.Source
	s.SavedEvent, s.LimitGiven, s.Approved = saved.Event, false, map[types.UID]bool{}
	for _, reviewed := range saved.Reviewed {
		s.Approved[reviewed.UID] = reviewed.Action != plan.Updated && reviewed.Action != plan.Ran
	}
	r.env.Reviewed = saved.Reviewed
	r.check = func(ctx context.Context, p *plan.Plan) error { return r.checkReviewed(ctx, p, saved) }
	return r.apply(ctx, saved.Input.Manifests())
}

// checkReviewed holds a new plan against the saved one. It comes before the lease, which the run
// then gets only if no other has written the set since the new plan's first look at it.
func (r *run) checkReviewed(ctx context.Context, p *plan.Plan, saved *planfile.Run) error {
	here, err := clusterOf(ctx, r.env.API)
	if err != nil {
		return err
	}
	if !here.Same(saved.Cluster) {
		return fmt.Errorf("%w: it was made for another cluster, which was at %s", ErrStalePlan, saved.Cluster.Server)
	}
	if record := p.Cluster.Record; record != nil {
		switch newest := record.History.Newest(); {
		case newest == nil && saved.Follows != "":
			return fmt.Errorf("%w: set %s has been deleted since", ErrStalePlan, record.Ref)
		case newest != nil && newest.ID != saved.Follows && newest.ID != saved.ID:
			return fmt.Errorf("%w: set %s has had revision %d since", ErrStalePlan, record.Ref, newest.Number)
		}
	}
	return execute.CheckReviewed(ctx, r.env, p)
}

// leaveReceipt keeps the next run of a saved plan outside a set from running the hooks again that this one has finished.
func (r *run) leaveReceipt(ctx context.Context, p *plan.Plan, steps []*plan.Step) {
	s, receipt := p.Receipt(steps)
	if s == nil || r.env.Mode != execute.Real {
		return
	}
	ctx, cancel := execute.WithGrace(ctx)
	defer cancel()
	// Under a manager of its own, no apply removes it or takes it for a change.
	if err := (api.Writer{Client: r.env.API, Manager: "thole-plan"}).Annotate(ctx, s.Address, s.Live().UID(), plan.ReceiptAnnotation, receipt); err != nil {
		r.env.API.Conn.Warn(fmt.Sprintf("another run of the plan would run its hooks again, since they cannot be noted on %s: %v", s.ID, err))
	}
}
