package plan

import (
	"cmp"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/marked"
)

// Split returns the steps for the input's ordinary objects, and the deletions.
func Split(steps []*Step) (objects, deletions []*Step) {
	for _, s := range steps {
		if s.IsObject() {
			objects = append(objects, s)
		} else if s.IsDeletion() {
			deletions = append(deletions, s)
		}
	}
	return objects, deletions
}

// Doomed reports that no step is to be taken: a hook is known to fail, or hooks would run for objects of which one is.
func (p *Plan) Doomed() bool {
	runsHooks := slices.ContainsFunc(p.Steps, func(s *Step) bool { return s.Do == DoHook })
	return slices.ContainsFunc(p.Steps, func(s *Step) bool { return s.Action == Failed && (s.Hook != nil || s.Object != nil && runsHooks) })
}

// Idle reports that the run would change neither an object nor the set's record, and so needs no lease.
func (p *Plan) Idle() bool {
	objects, _ := Split(p.Steps)
	switch stored := p.Cluster.Record; {
	case p.Doomed():
		return true
	case slices.ContainsFunc(objects, (*Step).Writes):
		return false
	case slices.ContainsFunc(objects, (*Step).WentWrong):
		return true
	case slices.ContainsFunc(p.Steps, (*Step).Writes):
		return false
	case p.Input.Dissolve:
		return !stored.Exists()
	case !p.leavesHistory():
		return false
	default:
		next := stored.Clone()
		p.UpdateRecord(next, p.Steps)
		return stored.Holder == nil && !p.Cluster.Adopting && next.Scope.Equal(stored.Scope) && next.Adopted == stored.Adopted &&
			maps.EqualFunc(next.Jobs, stored.Jobs, func(a, b set.Job) bool { return a.UID == b.UID && a.Digest == b.Digest })
	}
}

// WidenedRecord is the record to store before the first write, so that a run that is killed leaves no orphan.
func (p *Plan) WidenedRecord() *set.Record {
	r := p.Cluster.Record.Clone()
	p.enterRevision(&r.History)
	for _, s := range p.Steps {
		if s.tracked() || s.Hook != nil && s.Hook.Phase == input.OnFailure {
			r.Scope.Add(s.ID.GroupKind(), s.ID.Namespace)
		}
	}
	if p.Input.MayOwn(r.Ref.Namespace) {
		r.Owner = p.Input.OwnerReference
	}
	return r
}

// tracked reports whether the object of the step is or may become a member.
func (s *Step) tracked() bool {
	if s.Object == nil {
		return s.Seen != nil && s.Seen.Applier != "" && !s.Gone
	}
	if s.Hook != nil {
		return !s.Gone && (s.Do == DoHook || s.Live() != nil)
	}
	// A kind that we may not even read would make every later run fail to prune it.
	forbidden := apierrors.IsForbidden(s.Seen.Err) && apierrors.IsForbidden(s.Err)
	return !forbidden && !s.Object.Implied && (!s.Object.Kept || s.Seen.Live != nil && s.Seen.Live.Meta.Labels[marked.MemberLabel] != "") && (s.Action != Skipped || s.Do != DoNothing || s.Seen.Live != nil)
}

// UpdateRecord makes the record say what the steps have brought about. If the run prunes, it has
// seen every member, and so the record is narrowed to the least that leaves none untracked.
func (p *Plan) UpdateRecord(r *set.Record, steps []*Step) {
	in, stored := p.Input, p.Cluster.Record
	r.Scope, r.Verified = stored.Scope.Union(set.Scope{}), sets.New[uint64]()
	if in.Test {
		r.Verified = stored.Verified
	}
	if in.Prune {
		r.Scope.Kinds = sets.KeySet(p.Cluster.Unlisted)
		if len(p.Cluster.Unlisted) == 0 {
			r.Scope, r.Adopted = set.NewScope(r.Ref), ""
		}
	}
	jobs, failed := map[string]set.Job{}, slices.ContainsFunc(steps, (*Step).WentWrong)
	if !in.Prune || failed {
		maps.Copy(jobs, r.Jobs)
	}
	for _, s := range steps {
		if !s.tracked() {
			continue
		}
		r.Scope.Add(s.ID.GroupKind(), s.ID.Namespace)
		live := s.Live()
		if live != nil && live.Meta.Labels[marked.MemberLabel] == stored.Adopted {
			r.Adopted = stored.Adopted
		}
		if s.Verified && s.Hook == nil {
			r.Verified.Insert(set.Version(live.Meta, in.Manager))
		}
		if job := s.job(r); job.UID != "" {
			jobs[s.Object.JobKey()] = job
		}
	}
	r.Jobs = jobs
}

// job returns what the record is to remember of a Job that deletes itself, and otherwise the zero value.
func (s *Step) job(r *set.Record) set.Job {
	if !s.IsObject() {
		return set.Job{}
	}
	job, end := r.Jobs[s.Object.JobKey()], cmp.Or(s.JobEnd, s.Seen.JobEnd)
	if uid := s.Live().UID(); uid != "" && s.Object.JobKey() != "" && (s.Action.Modifies() || s.Action == Unchanged) {
		if job.Digest = s.Object.Digest; job.UID != uid {
			job, end = set.Job{Digest: job.Digest, UID: uid}, s.JobEnd
		}
	}
	job.Completed, job.Failed = job.Completed || end == observe.JobCompleted, job.Failed || end == observe.JobFailed
	return job
}

// NoteJobEnds enters the ends of Jobs that the run has waited for, and reports whether that changes the record.
func NoteJobEnds(r *set.Record, steps []*Step) (changed bool) {
	for _, s := range steps {
		if s.JobEnd == 0 {
			continue
		}
		key := s.Object.JobKey()
		if job := s.job(r); job.UID == r.Jobs[key].UID && job != r.Jobs[key] {
			r.Jobs[key], changed = job, true
		}
	}
	return changed
}

// EndsHistory reports whether the steps have deleted the set as far as it can be. What another field manager has applied still lives on.
func (p *Plan) EndsHistory(steps []*Step) bool {
	return p.Input.Dissolve && !slices.ContainsFunc(steps, func(s *Step) bool {
		return s.WentWrong() || s.IsDeletion() && s.tracked() && s.Seen.Applier != p.Input.Manager
	})
}

// Dissolved reports whether the steps have deleted the last member of a set that is to be deleted.
func (p *Plan) Dissolved(steps []*Step) bool {
	return p.Input.Dissolve && len(p.Cluster.Unlisted) == 0 && !slices.ContainsFunc(steps, (*Step).tracked)
}
