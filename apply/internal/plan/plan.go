package plan

import (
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
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/marked"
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
	deletions := p.deletions()
	p.chooseRevision(deletions)
	p.awaitQuotas()
	p.findDisplaced(deletions)
	p.arrange(p.Steps, deletions)
	return p
}

// Redecide plans for an object again if it has changed since it was seen, and reports whether it has.
func (s *Step) Redecide(in *input.Input, seen *observe.Object) (changed bool) {
	before, now := s.Seen.Live, seen.Live
	if seen.Err != nil || before == nil && now == nil || before != nil && now != nil && set.Version(before.Meta, in.Manager) == set.Version(now.Meta, in.Manager) {
		return false
	}
	s.Do, s.Seen, s.Outcome, s.Unawaited = DoWrite, seen, Outcome{}, false
	s.decide(in)
	return true
}

// decide finds what to do about an object of the input.
func (s *Step) decide(in *input.Input) {
	o, seen := s.Object, s.Seen
	if why, left := handsOff(in, o, seen); left {
		s.Settle(Outcome{Action: Ignored, Note: why})
		s.Unawaited = true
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
	meta := s.Seen.Live.Meta
	if why := marked.Why(s.Object.Metadata(), marked.CreateOnly); why != "" && len(missingMarks(in, s.Object, meta)) == 0 {
		s.Settle(Outcome{Action: Ignored, Note: why})
		return
	}
	w, err := begin(in, s.Object, s.Seen)
	if err == nil && !w.vouchedFor() {
		err = w.compose()
	}
	switch _, foreign := errors.AsType[*OwnerError](err); {
	case foreign:
		s.Settle(Failure(err))
	case err != nil || w.NoApply:
		s.Action = Updated // The write reports the error, with the object as it is by then.
	case w.Method == Recreate:
		s.Action = Recreated
	default:
		if s.Do, s.Outcome = w.compare(); s.Do == DoNothing && in.Verify != nil && in.Verify(s.ID, meta) {
			s.Do = DoVerify
		}
		if s.Do == DoVerify && marked.As(meta, marked.AllowDrift) {
			s.Settle(Outcome{Action: Ignored, Note: marked.Why(meta, marked.AllowDrift)})
		}
	}
}

// handsOff reports whether the caller or a mark tells us to leave the object alone, and why in the latter case.
func handsOff(in *input.Input, o *input.Object, seen *observe.Object) (why string, left bool) {
	given := o.Metadata()
	if in.Ignore != nil && (in.Ignore(o.ID, given) || seen.Live != nil && in.Ignore(o.ID, seen.Live.Meta)) {
		return "", true
	}
	if why = marked.Why(given, marked.HandsOff); why == "" && seen.Live != nil {
		why = marked.Why(seen.Live.Meta, marked.HandsOff)
	}
	return why, why != ""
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
