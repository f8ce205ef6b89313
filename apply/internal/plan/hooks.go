package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/status"
)

// HookRun is a hook in one phase. A hook for several phases has a step for each.
type HookRun struct {
	*input.Hook
	// Phase is empty for a hook that does not run this time. Word is how its annotation names the phase.
	Phase input.Phase
	Word  string
	// Mark is the value of [object.HookRunAnnotation] on the object that the step creates. Without a phase, it is how those to delete begin.
	Mark string
	// Done is set if an earlier try has seen it succeed.
	Done bool
	// TTL is a Job's ttlSecondsAfterFinished. It is written only once the Job's end is noted, lest it vanish unseen.
	TTL any
}

// Name is how the record notes that it has succeeded.
func (h *HookRun) Name() string { return string(h.Phase) + " " + h.Key }

// hookSteps returns the steps of a phase, in order.
func (p *Plan) hookSteps(phase input.Phase) (steps []*Step) {
	for _, o := range p.Input.Hooks {
		word := o.Hook.At(p.Event, phase)
		if word == "" {
			continue
		}
		run := &HookRun{Hook: o.Hook, Phase: phase, Word: word, Mark: p.Progress.ID + "/" + string(phase)}
		if phase == input.OnFailure { // These run after each try that fails.
			run.Mark = p.Input.TryID + "/" + string(phase)
		}
		run.Done = slices.Contains(p.Progress.Done, run.Name())
		marked := *o
		marked.Manifest = fields.At("metadata", "annotations", object.HookRunAnnotation).With(o.Manifest, run.Mark)
		if marked.RecreateOnChange, marked.RecreateAlways = false, false; o.Is(builtin.Job) {
			run.TTL = nested.At[any](o.Manifest, "spec", "ttlSecondsAfterFinished")
			marked.Manifest = fields.At("spec", "ttlSecondsAfterFinished").Delete(marked.Manifest)
		}
		s := &Step{Do: DoHook, Address: o.Address, Source: o.Source, Object: &marked, Hook: run, Seen: p.Cluster.Objects[o.ID], Stage: int(o.Stage), Needs: o.Needs}
		s.Outcome = Outcome{Action: Ran, Note: word + " hook"}
		switch why, left := handsOff(p.Input, o, s.Seen); {
		case left:
			s.Settle(Outcome{Action: Ignored, Note: why})
		case o.Hook.Unknown != nil && p.Event == input.Delete: // Its CRD is gone, and that must not keep the set for ever.
			s.Settle(Outcome{Action: Ignored, Note: o.Hook.Unknown.Error()})
		case o.Hook.Unknown != nil:
			s.Settle(Failure(o.Hook.Unknown))
		case phase == input.OnFailure:
			s.Settle(Skip("it is a hook for " + word + ", and the run has not failed"))
		}
		steps = append(steps, s)
	}
	slices.SortStableFunc(steps, compareHooks)
	return steps
}

// helmKinds is the order in which Helm runs hooks of one weight and name. Other kinds follow, by their names.
var helmKinds = strings.Fields(`PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount Secret ConfigMap
	StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod
	ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService
	MutatingWebhookConfiguration ValidatingWebhookConfiguration`)

func compareHooks(a, b *Step) int {
	helmA, helmB := a.Hook.Tool == input.Helm, b.Hook.Tool == input.Helm
	switch {
	case a.Object.Wave != b.Object.Wave:
		return cmp.Compare(a.Object.Wave, b.Object.Wave)
	case helmA && helmB:
		rank := func(s *Step) uint { return uint(slices.Index(helmKinds, s.ID.Kind)) } //nolint:gosec // What is not found comes last.
		return cmp.Or(cmp.Compare(a.ID.Name, b.ID.Name), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.ID.Kind, b.ID.Kind))
	case helmA:
		return -1
	case helmB:
		return 1
	}
	return cmp.Compare(a.Stage, b.Stage)
}

// skipDone settles the hooks that an earlier try has finished. What a later
// hook may need, such as its account, is made sure of again, since a failure may have deleted it.
func skipDone(hooks []*Step) {
	open := map[input.Phase]bool{}
	for _, s := range hooks {
		if s.Do == DoHook && !s.Hook.Done {
			open[s.Hook.Phase] = true
		}
	}
	for _, s := range hooks {
		needed := open[s.Hook.Phase] || s.Hook.Tool == input.Argo && len(open) > 0
		if s.Do == DoHook && s.Hook.Done && (s.Hook.RunsOnce || !needed) {
			s.Settle(Skip("this " + s.Hook.Word + " hook has run already"))
		}
	}
}

// idleHooks returns a step for each hook that has none among those given.
func (p *Plan) idleHooks(steps []*Step) (idle []*Step) {
	for _, o := range p.Input.Hooks {
		if slices.ContainsFunc(steps, func(s *Step) bool { return s.Hook.Hook == o.Hook }) {
			continue
		}
		why := "it is a hook for " + o.Hook.Events + ", which is not happening"
		if p.Input.SkipHooks {
			why = "it is a hook, and hooks are left out"
		} else if p.Event == "" {
			why = "it is a hook, and the input has not changed"
		}
		idle = append(idle, &Step{
			Do: DoNothing, Address: o.Address, Source: o.Source, Object: o, Hook: &HookRun{Hook: o.Hook, Word: o.Hook.Events}, Seen: p.Cluster.Objects[o.ID], Outcome: Skip(why),
		})
	}
	return idle
}

// HookMove is how a hook's step begins.
type HookMove int

// The moves.
const (
	// WriteHook creates the object, or updates the one that is there.
	WriteHook HookMove = iota
	// ReplaceHook deletes the one that is there first.
	ReplaceHook
	// AwaitHook waits for the one that is there.
	AwaitHook
	// KeepHook leaves the one that is there, which does not run again.
	KeepHook
)

// KeptHook is the outcome of a [KeepHook].
func KeptHook() Outcome {
	return Outcome{Action: Unchanged, Note: "this hook has run before, and its delete policy leaves it as it is"}
}

// Begin decides by what has the hook's name now, which may be nil.
func (p *Plan) Begin(s *Step, live *object.Stored) HookMove {
	if live == nil {
		return WriteHook
	}
	h, mark, state := s.Hook, live.Meta.Annotations[object.HookRunAnnotation], HookStatus(&unstructured.Unstructured{Object: live.Fields()}).State
	same := live.Meta.Annotations[p.Input.DigestKey] == s.Object.Digest && live.Meta.DeletionTimestamp == nil
	switch {
	case same && mark == h.Mark && (state != status.Failed || !h.RunsOnce):
		return AwaitHook
	// Nothing but the hook itself tells of a run outside a set that was killed, nor of a hook that was applied as a member.
	case same && h.RunsOnce && state == status.Updating && (p.Input.Set == nil || mark == ""):
		return AwaitHook
	// Without a policy that deletes it, Helm and Argo CD apply it again, which does not run it.
	case same && h.RunsOnce && state == status.Ready && !h.DeleteBefore && !h.DeleteSucceeded:
		return KeepHook
	case h.DeleteBefore || h.RunsOnce || live.Meta.DeletionTimestamp != nil:
		return ReplaceHook
	}
	return WriteHook
}

// HookStatus is [status.Of], but that a Job or Pod is ready only when it has completed.
func HookStatus(u *unstructured.Unstructured) status.Status {
	own, kind := status.Of(u), u.GroupVersionKind().GroupKind()
	switch {
	case own.State != status.Ready:
	case kind == builtin.Pod && nested.Text(u.Object, "status", "phase") != "Succeeded":
		return status.Status{State: status.Updating, Reason: "running"}
	case kind == builtin.Job && nested.Text(u.Object, "status", "completionTime") == "":
		return status.Status{State: status.Updating, Reason: cmp.Or(own.Reason, "not complete")}
	}
	return own
}

// Awaited reports whether the step waits until the hook is ready. Helm waits only for Jobs and Pods.
func (s *Step) Awaited() bool { return s.Hook.Tool != input.Helm || s.Is(builtin.Job, builtin.Pod) }

// stopsHook reports whether the step prunes a hook that is known to be running.
func (s *Step) stopsHook() bool {
	return s.Do == DoDelete && s.Seen.IsHook() && s.Is(builtin.Job, builtin.Pod) && s.Seen.Live.JSON != nil &&
		HookStatus(&unstructured.Unstructured{Object: s.Seen.Live.Fields()}).State == status.Updating
}

// MayDeleteHook reports whether a delete policy holds for the object. As in Helm, none does for a CRD.
// Nor does it for what is also an ordinary object of the input.
func (p *Plan) MayDeleteHook(s *Step) bool { return !s.Is(builtin.CRD) && p.Input.ByID[s.ID] == nil }

// FailedHooks returns, in order, the hooks among the steps that their policies delete after a run has failed.
// Nothing goes while a hook may still be running, since it may need the others.
func FailedHooks(steps []*Step) (doomed []*Step) {
	hooks := slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return s.Hook == nil || s.Hook.Phase == "" })
	if slices.ContainsFunc(hooks, func(s *Step) bool { return s.Unfinished }) {
		return nil
	}
	failedIn := map[input.Phase]bool{}
	for _, s := range hooks {
		if s.Action == Failed && s.Stored != nil && s.Hook.Tool != input.Argo {
			if failedIn[s.Hook.Phase] = true; s.Hook.DeleteFailed {
				doomed = append(doomed, s)
			}
		}
	}
	for _, s := range hooks {
		succeeded := s.Action == Ran || s.Hook.Done
		if s.Hook.Tool == input.Argo && s.Hook.DeleteFailed && (succeeded || s.Stored != nil) ||
			s.Hook.Tool != input.Argo && s.Hook.DeleteSucceeded && succeeded && failedIn[s.Hook.Phase] {
			doomed = append(doomed, s)
		}
	}
	return doomed
}

// NoteHook enters into the record that the hook of the step has succeeded.
func (p *Plan) NoteHook(r *set.Record, s *Step) {
	progress := &r.History.Applying
	if p.Event == input.Delete {
		progress = &r.History.Deleting
	}
	if progress.ID == p.Progress.ID && s.Hook.Phase != input.OnFailure && !slices.Contains(progress.Done, s.Hook.Name()) {
		progress.Done = append(progress.Done, s.Hook.Name())
	}
}
