package plan

import (
	"slices"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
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
	case record == nil:
		p.Event = p.firstEvent(deletions)
	case len(in.Objects)+len(in.Hooks) == 0 && !in.Prune: // The run only deletes what it names.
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
	known := p.Cluster.KnownInput && (goesOn || in.RollbackTo == 0 || newest.ID == in.RunID)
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
		if p.Progress.Finished {
			p.Event = ""
		}
	case in.AlwaysHooks:
		if p.Event = input.Upgrade; history.Applying.ID == in.RunID || history.Applying.ID != "" && !history.Applying.Finished {
			p.Progress = history.Applying
		}
	}
	// History that was turned off is turned on, or is now depended on.
	if known && !newest.Stored && in.HistoryLimit > 0 && (goesOn && !in.Repair || newest.Limit == 0 || in.NeedsHistory) {
		p.Unstored = new(*newest)
	}
	p.GoesBack = in.RollbackTo != 0 || known && newest.RollbackTo != 0
}

func (p *Plan) beginRevision(newest *set.Revision, deletions []*Step) {
	in := p.Input
	next := &set.Revision{Number: 1, ID: in.RunID, Origin: in.Source.Origin, RollbackTo: in.RollbackTo, Input: in.Digest, Limit: in.HistoryLimit}
	switch {
	case newest == nil:
		p.Event = p.firstEvent(deletions)
	case in.RollbackTo != 0:
		p.Event = input.Rollback
	case newest.Outcome != set.Deployed && newest.Event == string(input.Install):
		p.Event = input.Install
	default:
		p.Event = input.Upgrade
	}
	if next.Event = string(p.Event); newest != nil {
		next.Number = newest.Number + 1
	} else if p.Event == input.Upgrade && len(p.Cluster.Record.Scope.Kinds) > 0 && !in.AlwaysHooks && !p.changesInput(deletions) {
		// The set is from before there were revisions, and the hooks of this input have been applied as members.
		p.Event, p.Progress.Finished = "", true
	}
	next.Objects = len(slices.DeleteFunc(slices.Clone(in.Objects), func(o *input.Object) bool { return o.Implied }))
	next.DeleteHooks = slices.ContainsFunc(in.Hooks, func(o *input.Object) bool { return o.Hook.For(input.Delete) })
	if p.Revision = next; in.HistoryLimit > 0 {
		p.Unstored = next
	}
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
		object.Marked(live.Meta, object.NeverPrune) == "" && object.Marked(live.Meta, object.OutliveSet) == ""
}

// changesInput reports whether the cluster has had other manifests than the input's, going by the digests on its objects.
func (p *Plan) changesInput(deletions []*Step) bool {
	differs := func(o *input.Object, live *object.Stored) bool {
		return live.Meta.Annotations[p.Input.DigestKey] != o.Digest
	}
	return slices.ContainsFunc(deletions, (*Step).Writes) ||
		slices.ContainsFunc(p.Steps, func(s *Step) bool { return s.Do == DoWrite && (s.Seen.Live == nil || differs(s.Object, s.Seen.Live)) }) ||
		slices.ContainsFunc(p.Input.Hooks, func(o *input.Object) bool {
			live := p.Cluster.Objects[o.ID].Live
			return o.Hook.For(input.Upgrade) && live != nil && differs(o, live)
		})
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
		h.Newest().Limit, h.Newest().Parts = in.HistoryLimit, p.Unstored.Parts
	}
	if len(in.Hooks) > 0 && (p.Event != "" || p.Progress.Finished) && (!in.Repair || p.Revision != nil) {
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
	return p.Revision == nil && p.Unstored == nil && (p.Input.Test || h.Hold == p.hold() && h.Deleting.ID == "")
}
