package input

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// Tool is whose annotation makes an object a hook. Each tool has its own events and rules.
type Tool string

// The tools, as their annotations' prefixes.
const (
	Thole Tool = "thole.dev/"
	Helm  Tool = "helm.sh/"
	Argo  Tool = "argocd.argoproj.io/"
)

// Event is what a run is to a set.
type Event string

// The events.
const (
	Install  Event = "install"
	Upgrade  Event = "upgrade"
	Rollback Event = "rollback"
	Delete   Event = "delete"
	Test     Event = "test"
)

// Phase is the part of a run that a hook belongs to.
type Phase string

// The phases.
const (
	Pre       Phase = "pre"
	Sync      Phase = "sync"
	Post      Phase = "post"
	OnFailure Phase = "failure"
)

// moment is what one word of a hook's annotation means.
type moment struct {
	word   string
	phase  Phase
	events []Event
}

var deploying = []Event{Install, Upgrade, Rollback}

var moments = map[Tool][]moment{
	Thole: {
		{"pre-apply", Pre, deploying},
		{"post-apply", Post, deploying},
		{"on-failure", OnFailure, deploying},
		{"pre-delete", Pre, []Event{Delete}},
		{"post-delete", Post, []Event{Delete}},
		{"test", Pre, []Event{Test}},
	},
	Helm: {
		{"pre-install", Pre, []Event{Install}},
		{"post-install", Post, []Event{Install}},
		{"pre-upgrade", Pre, []Event{Upgrade}},
		{"post-upgrade", Post, []Event{Upgrade}},
		{"pre-rollback", Pre, []Event{Rollback}},
		{"post-rollback", Post, []Event{Rollback}},
		{"pre-delete", Pre, []Event{Delete}},
		{"post-delete", Post, []Event{Delete}},
		{"test", Pre, []Event{Test}},
		{"test-success", Pre, []Event{Test}},
	},
	Argo: {
		{"PreSync", Pre, deploying},
		{"Sync", Sync, deploying},
		{"PostSync", Post, deploying},
		{"SyncFail", OnFailure, deploying},
		{"PreDelete", Pre, []Event{Delete}},
		{"PostDelete", Post, []Event{Delete}},
	},
}

// Hook says when an object is created, and when it is deleted.
type Hook struct {
	Tool Tool
	// Events is the annotation's value.
	Events string
	// Key tells the hook from all others of the input, of which some may have its name.
	Key string
	// RunsOnce is set for what does its work when it is created, such as a Job.
	RunsOnce                                    bool
	DeleteBefore, DeleteSucceeded, DeleteFailed bool
	// Unknown is set if the server lacks the hook's kind, which matters only when the hook is to run.
	Unknown error

	moments []moment
}

// At returns the word of the annotation that makes the hook run in this phase of the event, or "".
func (h *Hook) At(event Event, phase Phase) string {
	for _, m := range h.moments {
		if m.phase == phase && slices.Contains(m.events, event) {
			return m.word
		}
	}
	return ""
}

// For reports whether the hook runs in any phase of the event.
func (h *Hook) For(event Event) bool {
	return slices.ContainsFunc(h.moments, func(m moment) bool { return slices.Contains(m.events, event) })
}

func words(annotation string) []string {
	return strings.FieldsFunc(annotation, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
}

// HookOf returns nil for an ordinary object.
func (s *Settings) HookOf(fields map[string]any) (*Hook, error) {
	annotations := nested.Map(fields, "metadata", "annotations")
	if s.PlainHooks || len(annotations) == 0 {
		return nil, nil //nolint:nilnil // It is no hook.
	}
	// A chart may have annotations for both Helm and Argo CD, and each of those reads its own.
	tools := []Tool{Thole, Argo, Helm}
	if s.Source.Chart != "" && !s.WaitForWaves {
		tools = []Tool{Thole, Helm}
	}
	for _, tool := range tools {
		if events := strings.TrimSpace(nested.Text(annotations, string(tool)+"hook")); events != "" {
			h := &Hook{Tool: tool, Events: events}
			return h, cmp.Or(h.readEvents(), h.readPolicies(annotations))
		}
	}
	return nil, nil //nolint:nilnil // As above.
}

// HooksFor returns those of the objects that are hooks for the event.
func (s *Settings) HooksFor(event Event, objects []manifest.Object) []manifest.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o manifest.Object) bool {
		h, _ := s.HookOf(o.Object) // The objects have been read before.
		return h == nil || !h.For(event)
	})
}

func (h *Hook) readEvents() error {
	known := moments[h.Tool]
	for _, word := range words(h.Events) {
		i := slices.IndexFunc(known, func(m moment) bool { return strings.EqualFold(m.word, word) })
		switch {
		case i >= 0:
			h.moments = append(h.moments, known[i])
		case h.Tool == Thole:
			return fmt.Errorf("annotation %shook: %q is none of pre-apply, post-apply, on-failure, pre-delete, post-delete and test", Thole, word)
		case h.Tool == Helm: // Helm leaves out a hook if it does not know one of its events.
			h.moments = nil
			return nil
		}
	}
	return nil
}

func (h *Hook) readPolicies(annotations map[string]any) error {
	policies := words(nested.Text(annotations, string(h.Tool)+"hook-delete-policy"))
	if h.Tool == Argo {
		policies = append(policies, words(nested.Text(annotations, string(Helm)+"hook-delete-policy"))...)
	}
	for _, policy := range policies {
		switch strings.ToLower(strings.ReplaceAll(policy, "-", "")) {
		case "beforehookcreation":
			h.DeleteBefore = true
		case "hooksucceeded":
			h.DeleteSucceeded = true
		case "hookfailed":
			h.DeleteFailed = true
		default:
			if h.Tool == Thole {
				return fmt.Errorf("annotation %shook-delete-policy: %q is none of before-hook-creation, hook-succeeded and hook-failed", Thole, policy)
			}
		}
	}
	h.DeleteBefore = h.DeleteBefore || h.Tool == Thole || len(policies) == 0
	return nil
}

// addHook enters a hook whose kind and namespace are known.
func (r *reader) addHook(o *Object, given *unstructured.Unstructured) {
	generated := given.GetGenerateName() != ""
	// Workflows and pipeline runs are the Jobs of other projects.
	o.Hook.RunsOnce = generated || o.Is(builtin.Job, builtin.Pod) || o.ID.Kind == "Workflow" || strings.HasSuffix(o.ID.Kind, "Run")
	o.Hook.DeleteBefore = o.Hook.DeleteBefore || generated
	if o.ID.Name == "" {
		o.ID.Name = r.generateName(o, given)
	}
	o.Hook.Key = o.ID.String()
	for r.hookKeys[o.Hook.Key] {
		o.Hook.Key += "+"
	}
	r.hookKeys[o.Hook.Key], r.Hooks = true, append(r.Hooks, o)
}

// generateName gives a hook the same name in each run, so that a run finds what the last one left.
func (r *reader) generateName(o *Object, given *unstructured.Unstructured) string {
	prefix, seed := given.GetGenerateName(), r.SetID
	if r.Set == nil {
		seed, _ = object.Digest(o.ID, given.Object) // Normalizing reports the error.
	}
	for id := o.ID; ; seed += "+" {
		// The name of a Job is also the value of a label.
		id.Name = fmt.Sprintf("%.55s%.4x", prefix, sha256.Sum256([]byte(seed+prefix)))
		if !r.hookKeys[id.String()] {
			return id.Name
		}
	}
}

// WaveAnnotation holds an object back until the waves before its own are ready.
const WaveAnnotation = string(Thole) + "wave"

// readWave reads an object's wave, or a hook's weight.
func readWave(o *Object) (err error) {
	annotations := nested.Map(o.Manifest, "metadata", "annotations")
	if o.Hook != nil && o.Hook.Tool == Helm {
		o.Wave, _ = strconv.Atoi(nested.Text(annotations, string(Helm)+"hook-weight")) // Helm takes what is no number for 0.
		return nil
	}
	o.Wave, o.AwaitsWave, err = WaveOf(func(key string) string { return nested.Text(annotations, key) }, o.Hook != nil)
	return err
}

// WaveOf returns the wave that the annotations give an object, and whether it is thole's own annotation that does.
func WaveOf(annotation func(key string) string, hook bool) (wave int, own bool, err error) {
	if text := annotation(WaveAnnotation); text != "" {
		if wave, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32); err == nil {
			return int(wave), true, nil
		}
		return 0, false, fmt.Errorf("annotation %s is %q, and must be a whole number", WaveAnnotation, text)
	}
	// Argo CD takes what is no number for 0, and reads Helm's weight too.
	number, notNumber := strconv.ParseInt(annotation(string(Argo)+"sync-wave"), 10, 32)
	if notNumber != nil && hook {
		number, _ = strconv.ParseInt(annotation(string(Helm)+"hook-weight"), 10, 32)
	}
	return int(number), false, nil
}
