package plan

import (
	"slices"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// skipHooks leaves out the hooks for events that are not happening. A run is an install if nothing of
// the input or the set exists yet, or the last install has not succeeded. It is an upgrade if it changes what exists.
func (p *Plan) skipHooks(deletions []*Step) {
	changes := slices.ContainsFunc(deletions, (*Step).Writes)
	exists := changes
	for _, s := range p.Steps {
		if s.Object.Hook.Events == "" {
			exists, changes = exists || s.showsInstall(), changes || s.Do == DoWrite
		}
	}
	install := !exists || p.Cluster.Record != nil && p.Cluster.Record.Installing
	for _, s := range p.Steps {
		hook := s.Object.Hook
		p.installing = p.installing || install && hook.Install && !hook.Upgrade
		happens := hook.Install && (hook.Upgrade || install || s.unfinished()) || hook.Upgrade && !install && (changes || s.Seen.Live != nil)
		if hook.Events != "" && !happens && (s.Action != Unchanged || hook.Never()) {
			s.Settle(Skip("it is a hook for " + hook.Events + ", which is not happening"))
			s.Unawaited = true
		}
	}
}

// showsInstall reports whether the object exists, and is not of those that come before an install or outlive a deletion.
func (s *Step) showsInstall() bool {
	live := s.Seen.Live
	return live != nil && !s.Is(builtin.Namespace, builtin.CRD) && !builtin.Is(s.ID.GroupKind(), builtin.HoldsData) &&
		object.Marked(live.Meta, object.NeverPrune) == "" && object.Marked(live.Meta, object.OutliveSet) == ""
}

// unfinished reports whether the object is a Job or Pod that was started and has not completed.
func (s *Step) unfinished() bool {
	live := s.Seen.Live.Fields()
	return s.Seen.JobEnd == observe.JobFailed || live != nil &&
		(s.Is(builtin.Job) && nested.Text(live, "status", "completionTime") == "" || s.Is(builtin.Pod) && nested.Text(live, "status", "phase") != "Succeeded")
}
