package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/status"
)

// chooseRevision decides whether the run begins a revision, goes on with one or only repairs,
// and for which event it runs hooks. The plan has the steps of the input's objects so far.
func (p *Plan) chooseRevision(deletions []*Step) {
	in, record := p.Input, p.Cluster.Record
	p.Progress = set.Progress{ID: in.RunID}
	switch {
	case in.Test:
		p.Event = input.Test
	case in.Dissolve:
		if p.Event = input.Delete; record.History.Deleting.ID != "" {
			p.Progress = record.History.Deleting
		}
		p.Progress.Revision = cmp.Or(in.HooksOf, p.Progress.Revision)
	case record == nil:
		p.Event, p.Progress.Done = cmp.Or(in.SavedEvent, p.firstEvent(deletions)), p.doneByReceipt()
	case len(in.Objects)+len(in.Hooks) == 0 && !in.Prune && in.Source.Chart == "": // The run only deletes what it names.
	default:
		p.chooseInSet(deletions)
	}
	if in.SkipHooks {
		p.Event = ""
	}
}

func (p *Plan) chooseInSet(deletions []*Step) {
	in, history := p.Input, p.Cluster.Record.History
	newest := history.Newest()
	goesOn := newest != nil && newest.Outcome != set.Deployed && (in.RollbackTo == 0 || in.RollbackTo == newest.RollbackTo)
	// A saved plan that is run again finds the revision that it has made.
	known := p.Cluster.Newest.Same && (goesOn || in.RollbackTo == 0 || newest.ID == in.RunID)
	known = known && !p.reinstalls(deletions)
	switch {
	case !known:
		p.beginRevision(newest, deletions)
	case goesOn:
		if p.Event = input.Event(newest.Event); !in.Repair {
			p.Revision = new(*newest)
		}
		if history.Applying.ID != "" {
			p.Progress = history.Applying
		}
	case in.AlwaysHooks:
		if p.Event = input.Upgrade; history.Applying.ID == in.RunID || history.Applying.ID != "" && !history.Applying.Finished {
			p.Progress = history.Applying
		}
	case in.Source.Outdates == newest.Number && in.HistoryLimit > 0:
		p.beginRevision(newest, deletions)
		known, p.Event, p.Revision.Event = false, "", ""
	}
	p.GoesBack = in.RollbackTo != 0 || known && newest.RollbackTo != 0
	p.newLimit = known && in.LimitGiven && in.HistoryLimit != newest.Limit && !p.GoesBack
	// History that is missing is made good if an earlier try has stopped short of it, if it was turned off, or if it is now depended on.
	missing := known && !newest.Stored && (goesOn && !in.Repair || newest.Limit == 0 || in.NeedsHistory)
	lost := known && (p.Cluster.Newest.Lost || slices.ContainsFunc(p.Steps, func(s *Step) bool {
		return s.Is(builtin.Namespace) && s.Seen.Live != nil && s.Seen.Live.Meta.DeletionTimestamp != nil && s.Do == DoWrite && newest.Parts[s.ID.Name] > 0
	}))
	if in.HistoryLimit > 0 && (missing || lost) {
		p.Unstored = new(*newest)
	}
}

func (p *Plan) beginRevision(newest *set.Revision, deletions []*Step) {
	in := p.Input
	next := &set.Revision{Number: 1, ID: in.RunID, Origin: in.Source.Origin, RollbackTo: in.RollbackTo, Input: in.Digest, Limit: in.HistoryLimit, Partial: in.Partial}
	switch {
	case newest == nil:
		p.Event = p.firstEvent(deletions)
	case in.RollbackTo != 0:
		p.Event = input.Rollback
	case p.installsRelease(newest), p.reinstalls(deletions):
		p.Event = input.Install
	default:
		p.Event = input.Upgrade
	}
	if next.Event = string(p.Event); newest != nil {
		next.Number = newest.Number + 1
		p.noteAdopted(next, newest)
		completes := newest.Partial && newest.Outcome != set.Deployed && newest.Origin == next.Origin && newest.Event == next.Event
		if applying := p.Cluster.Record.History.Applying; completes && applying.ID != "" {
			p.Progress = applying
		}
	} else if p.Event == input.Upgrade && len(p.Cluster.Record.Scope.Kinds) > 0 && !in.AlwaysHooks && !p.changesInput(deletions) {
		p.Progress.Done = p.appliedAsMembers()
	}
	next.Objects = len(slices.DeleteFunc(slices.Clone(in.Objects), func(o *input.Object) bool { return o.Implied || in.Carries(o) }))
	next.DeleteHooks = slices.ContainsFunc(in.Hooks, func(o *input.Object) bool { return o.Hook.For(input.Delete) })
	if p.Revision = next; in.HistoryLimit > 0 {
		p.Unstored = next
	}
}

// installsRelease reports whether the set runs another release than the input's, or has not finished installing it.
func (p *Plan) installsRelease(newest *set.Revision) bool {
	next, unfinished := p.Input.Source.Origin, newest.Outcome != set.Deployed && newest.Event == string(input.Install)
	deployed := p.Cluster.Record.History.DeployedBefore(newest.Number + 1)
	if deployed == nil {
		return unfinished
	}
	return next.IsOtherRelease(deployed.Origin) || unfinished && !next.IsOtherRelease(newest.Origin)
}

// reinstalls reports whether a deletion of the set has removed its members, and has stopped short of its history.
func (p *Plan) reinstalls(deletions []*Step) bool {
	h := p.Cluster.Record.History
	return h.Deleting.ID != "" && h.Hold == 0 && !p.Input.Repair && p.firstEvent(deletions) == input.Install
}

// firstEvent is for a run without a revision to go by. It is an install if nothing of the input or the set exists yet.
func (p *Plan) firstEvent(deletions []*Step) input.Event {
	if slices.ContainsFunc(p.Steps, (*Step).showsInstall) || slices.ContainsFunc(deletions, (*Step).Writes) {
		return input.Upgrade
	}
	return input.Install
}

// showsInstall reports whether the object exists, and is not of those that come before an install or outlive a deletion.
func (s *Step) showsInstall() bool {
	live := s.Seen.Live
	return live != nil && !s.Object.Kept && !s.Is(builtin.Namespace, builtin.CRD) && !builtin.Is(s.ID.GroupKind(), builtin.HoldsData) &&
		!marked.As(live.Meta, marked.NeverPrune, marked.OutliveSet)
}

// changesInput reports whether the set has had other manifests than the input's, going by the digests on its objects. One that is missing may be drift.
func (p *Plan) changesInput(deletions []*Step) bool {
	return slices.ContainsFunc(deletions, (*Step).Writes) || slices.ContainsFunc(p.Steps, func(s *Step) bool {
		return s.Do == DoWrite && s.Seen.Live != nil && s.Seen.Live.Meta.Annotations[p.Input.DigestKey] != s.Object.Digest
	})
}

// appliedAsMembers gives the [HookRun.Name] of the hooks that have done their work as members, in a set from before there were revisions.
func (p *Plan) appliedAsMembers() (done []string) {
	for _, o := range p.Input.Hooks {
		live, job := p.Cluster.Objects[o.ID].Live, p.Cluster.Record.Jobs[o.ID.Namespace+"/"+o.ID.Name]
		applied := live != nil && live.Meta.Annotations[p.Input.DigestKey] == o.Digest &&
			(!o.Hook.RunsOnce || HookStatus(&unstructured.Unstructured{Object: live.Fields()}).State == status.Ready)
		if applied || live == nil && job.Digest == o.Digest && !job.Failed {
			for _, phase := range []input.Phase{input.Pre, input.Sync, input.Post} {
				done = append(done, (&HookRun{Hook: o.Hook, Phase: phase}).Name())
			}
		}
	}
	return done
}

// noteAdopted lists what was there before the revision, and was no member. It takes over the list of a revision that was not deployed, which may not be kept.
func (p *Plan) noteAdopted(next, newest *set.Revision) {
	if newest.Outcome != set.Deployed {
		next.Adopted, next.AdoptedMore = slices.Clone(newest.Adopted), newest.AdoptedMore
	}
	for _, s := range p.Steps {
		if live := s.Seen.Live; s.Do == DoWrite && live != nil && p.Input.SetOf(s.Object) != nil && live.Meta.Labels[marked.MemberLabel] != p.Input.SetID {
			next.Adopted = append(next.Adopted, s.ID)
		}
	}
	if len(next.Adopted) > set.MostAdopted {
		next.Adopted, next.AdoptedMore = nil, true
	}
}

// Begins reports whether the run makes a new revision.
func (p *Plan) Begins() bool {
	return p.Revision != nil && p.Cluster.Record.History.Find(p.Revision.Number) == nil
}

// enterRevision makes the history say that the run is under way.
func (p *Plan) enterRevision(h *set.History) {
	in := p.Input
	switch {
	case in.Test:
		return
	case in.Dissolve:
		h.Deleting = p.Progress
		return
	}
	h.Hold, h.Deleting = p.hold(), set.Progress{}
	if p.Begins() {
		if last := h.Newest(); last != nil && last.Outcome == set.Running {
			last.Outcome = set.Interrupted
		}
		h.Revisions, h.Applying = append(h.Revisions, *p.Revision), set.Progress{}
	}
	if p.Revision != nil {
		h.Newest().Outcome, h.Newest().Error = set.Running, ""
	}
	if p.Unstored != nil {
		h.Newest().Parts, h.Newest().Stored = p.Unstored.Parts, false
	}
	if p.newLimit || p.Unstored != nil && h.Newest().Limit == 0 {
		h.Newest().Limit = in.HistoryLimit
	}
	if len(in.Hooks) > 0 && p.Event != "" && (!in.Repair || p.Revision != nil) {
		h.Applying = p.Progress
	}
}

// hold returns the revision from which the set has been rolled back, once the run has begun.
func (p *Plan) hold() int {
	in, h := p.Input, p.Cluster.Record.History
	switch {
	case in.RollbackTo != 0 && p.Begins() && h.Hold == 0 && h.Newest().Number != in.RollbackTo:
		return h.Newest().Number
	case in.RollbackTo != 0 && in.RollbackTo == h.Hold, in.RollbackTo == 0 && p.Begins(), in.EndsHold:
		return 0
	}
	return h.Hold
}

// leavesHistory reports that the run has nothing to note in the set's history.
func (p *Plan) leavesHistory() bool {
	h := p.Cluster.Record.History
	return p.Revision == nil && p.Unstored == nil && !p.newLimit && (p.Input.Test || h.Hold == p.hold() && h.Deleting.ID == "")
}
