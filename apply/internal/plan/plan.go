package plan

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// Make plans a run.
func Make(in *input.Input, c *observe.Cluster) *Plan {
	grantsRights := slices.ContainsFunc(in.Objects, func(o *input.Object) bool {
		return o.ID.Group == builtin.RBACGroup && c.Objects[o.ID].Err == nil
	})
	p := &Plan{Input: in, Cluster: c, Steps: parallel.Map(runtime.GOMAXPROCS(0), in.Objects, func(o *input.Object) *Step {
		s := &Step{Do: DoWrite, Address: o.Address, Source: o.Source, Object: o, Seen: c.Objects[o.ID], Stage: int(o.Stage), Needs: o.Needs}
		// The input's own roles and bindings may grant what is missing.
		if s.decide(in); apierrors.IsForbidden(s.Seen.Err) && s.Do == DoWrite && !grantsRights {
			s.Settle(Failure(s.Seen.Err))
		}
		return s
	})}
	p.Steps = slices.DeleteFunc(p.Steps, func(s *Step) bool { return s.Object.Implied && (s.Seen.Live != nil || s.Seen.Err != nil) })
	p.skipHooks()
	p.awaitQuotas()
	deletions := p.deletions()
	p.findDisplaced(deletions)
	p.Steps = slices.Concat(p.Steps, []*Step{{Do: DoBarrier, AwaitReady: in.Wait}}, deletions)
	return p
}

// decide finds what to do about an object of the input.
func (s *Step) decide(in *input.Input) {
	o, seen := s.Object, s.Seen
	if outcome, left := leftAlone(in, o, seen); left {
		s.Settle(outcome)
		return
	}
	// A Job of unknown end may well have done its work, so it runs again only for a caller who needs to see it complete.
	ran := seen.JobEnd == observe.JobCompleted || seen.JobEnd == observe.JobVanished && (!in.RerunFailed || !in.Wait)
	switch {
	case ran && seen.Err == nil && !o.RecreateAlways:
		s.Settle(Outcome{Action: Unchanged, Note: "it has run, and deleted itself"})
	case seen.Err != nil || seen.Live == nil:
		s.Action = Created
	default:
		s.decideExisting(in)
	}
}

func (s *Step) decideExisting(in *input.Input) {
	w, err := NewWrite(in, s.Object, s.Seen)
	switch _, foreign := errors.AsType[*OwnerError](err); {
	case foreign:
		s.Settle(Failure(err))
	case err != nil:
		s.Action = Updated // The write reports the error, with the object as it is by then.
	case w.Method == Recreate:
		s.Action = Recreated
	default:
		if s.Do, s.Outcome = w.compare(); s.Do == DoNothing && in.Verify != nil && in.Verify(s.ID, s.Seen.Live.Meta) {
			s.Do = DoVerify
		}
	}
}

// leftAlone returns the outcome of an object that the caller or a mark tells us not to write.
func leftAlone(in *input.Input, o *input.Object, seen *observe.Object) (_ Outcome, left bool) {
	given := o.Metadata()
	if in.Ignore != nil && (in.Ignore(o.ID, given) || seen.Live != nil && in.Ignore(o.ID, seen.Live.Meta)) {
		return Outcome{Action: Ignored}, true
	}
	why := object.Marked(given, object.HandsOff)
	if seen.Live != nil {
		why = cmp.Or(why, object.Marked(seen.Live.Meta, object.HandsOff), object.Marked(given, object.CreateOnly))
		if why == "" && seen.Live.Meta.Annotations[in.DigestKey] == o.Digest && !seen.Verified {
			why = object.Marked(seen.Live.Meta, object.AllowDrift)
		}
	}
	return Outcome{Action: Ignored, Note: why}, why != ""
}

// skipHooks leaves out the hooks for events that are not happening. A run is an install if
// nothing of the input or the set exists yet, and an upgrade if it changes what does.
func (p *Plan) skipHooks() {
	exists, changes := len(p.Cluster.Leaving) > 0, len(p.Cluster.Leaving) > 0
	for _, s := range p.Steps {
		if s.Object.Hook.Events == "" {
			exists = exists || s.Seen.Live != nil && !s.Is(builtin.Namespace, builtin.CRD)
			changes = changes || s.Do == DoWrite
		}
	}
	for _, s := range p.Steps {
		hook := s.Object.Hook
		happens := hook.Install && (hook.Upgrade || !exists) || hook.Upgrade && exists && (changes || s.Seen.Live != nil)
		if hook.Events != "" && !happens && (s.Action != Unchanged || hook.Never()) {
			s.Settle(Skip("it is a hook for " + hook.Events + ", which is not happening"))
		}
	}
}

// awaitQuotas makes what a quota counts wait for it, since admission ignores a quota until its controller has seen it.
func (p *Plan) awaitQuotas() {
	quotas := map[string][]input.Need{}
	for _, s := range p.Steps {
		if s.Is(builtin.ResourceQuota) && s.Do == DoWrite {
			quotas[s.ID.Namespace] = append(quotas[s.ID.Namespace], input.Need{Address: s.Address, Ready: true})
		} else if builtin.StageOf(s.ID.GroupKind()) == builtin.StageRest || s.Is(builtin.PersistentVolumeClaim) {
			s.Needs = slices.Concat(s.Needs, quotas[s.ID.Namespace])
		}
	}
}

// findDisplaced finds the leaving Services whose cluster IP or node port a Service of the input asks for.
func (p *Plan) findDisplaced(deletions []*Step) {
	holders := map[string]object.ID{}
	for _, d := range deletions {
		if d.Do == DoDelete && d.Is(builtin.Service) {
			for address := range Addresses(d.Seen.Live.Fields()) {
				holders[address] = d.ID
			}
		}
	}
	for _, s := range p.Steps {
		if s.Do != DoWrite || !s.Is(builtin.Service) {
			continue
		}
		for address := range Addresses(s.Object.Manifest) {
			if old, held := holders[address]; held && !slices.Contains(s.Displaces, old) {
				s.Displaces = append(s.Displaces, old)
			}
		}
		slices.SortFunc(s.Displaces, object.Compare)
	}
}

// Addresses returns a Service's node ports and cluster IPs as text, each with the places that name it.
func Addresses(service map[string]any) map[string][]fields.Location {
	found := map[string][]fields.Location{}
	for _, path := range []string{"spec.ports[*].nodePort", "spec.healthCheckNodePort", "spec.clusterIP", "spec.clusterIPs[*]"} {
		for _, l := range fields.MustPath(path).Find(service) {
			value, _ := l.Get(service)
			if text := fmt.Sprint(value); !slices.Contains([]string{"", "0", "<nil>", corev1.ClusterIPNone}, text) {
				found[text] = append(found[text], l)
			}
		}
	}
	return found
}
