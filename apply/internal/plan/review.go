package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// Reviewed is what a dry run has shown that one step would do.
type Reviewed struct {
	object.ID
	Action Action    `json:"action"`
	UID    types.UID `json:"uid,omitempty"`
	// Hook is the phase, for a hook.
	Hook string `json:"hook,omitempty"`
	// Fields has each field that would change, with a digest of the value that would be lost, or "" if there is none.
	Fields map[string]string `json:"fields,omitempty"`
}

// Review returns what the steps of a dry run would change.
func Review(steps []*Step) (reviewed []Reviewed) {
	for _, s := range steps {
		if s.Action.Modifies() {
			reviewed = append(reviewed, s.review())
		}
	}
	return reviewed
}

func (s *Step) review() Reviewed {
	r := Reviewed{ID: s.ID, Action: s.Action}
	switch {
	case s.Hook != nil:
		r.Hook, r.UID = string(s.Hook.Phase), s.Replaces
	case s.Action == Updated || s.Action == Recreated:
		r.UID, r.Fields = s.Seen.Live.UID(), map[string]string{}
		before, after := leaves(object.Content(s.Kind, s.Before)), leaves(object.Content(s.Kind, s.After))
		for _, fields := range []map[string]string{before, after} {
			for path := range fields {
				if before[path] != after[path] {
					r.Fields[path] = before[path]
				}
			}
		}
	case s.Action != Created:
		r.UID = s.Seen.Live.UID()
	}
	return r
}

// leaves returns a digest of each value in the object, by its path. Where the items of a list have
// names, the path goes by those, so that it stays the same when someone else adds an item.
func leaves(content map[string]any) map[string]string {
	found := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		children, _ := value.(map[string]any)
		if list, isList := value.([]any); isList {
			children = byName(path, list)
		}
		for key, child := range children {
			walk(path+"."+key, child)
		}
		if len(children) == 0 && path != "" {
			text, _ := json.Marshal(value) // It has been JSON before.
			found[path[1:]] = fmt.Sprintf("%.8x", sha256.Sum256(text))
		}
	}
	walk("", content)
	return found
}

// byName returns nil for a list whose items have no key of the usual kinds.
func byName(path string, list []any) map[string]any {
	for _, key := range []string{"name", "mountPath", "containerPort", "port", "uid", "ip", "type"} {
		items := map[string]any{}
		for _, item := range list {
			if fields, _ := item.(map[string]any); fields[key] != nil {
				items[fmt.Sprintf("[%s=%v]", key, fields[key])] = item
			} else if path == ".metadata.finalizers" {
				items[fmt.Sprintf("[%v]", item)] = item
			}
		}
		if len(items) == len(list) {
			return items
		}
	}
	return nil
}

// Unreviewed returns an error for each step of a new dry run that would do what was not reviewed. Less is fine.
func (p *Plan) Unreviewed(steps []*Step, reviewed []Reviewed) (faults []error) {
	type key struct {
		object.ID
		hook string
	}
	known := map[key]Reviewed{}
	for _, r := range reviewed {
		known[key{r.ID, r.Hook}] = r
	}
	for _, s := range steps {
		if s.Action.Modifies() && !p.broughtAbout(s, known[key{ID: s.ID}]) {
			now := s.review()
			faults = append(faults, object.Fail(s.ID, s.Source, s.beyond(now, known[key{s.ID, now.Hook}])))
		}
	}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// broughtAbout reports whether an object differs from what was reviewed because an earlier try at the plan
// has put it there: as a hook of the same name, or with the namespace in which the cluster makes it.
func (p *Plan) broughtAbout(s *Step, then Reviewed) bool {
	return s.IsObject() && s.Action == Updated && s.Seen.Live != nil && (strings.HasPrefix(s.Seen.Live.Meta.Annotations[object.HookRunAnnotation], p.Progress.ID+"/") ||
		then.Action == Created && builtin.InEveryNamespace(s.ID.GroupKind(), s.ID.Name))
}

func (s *Step) beyond(now, then Reviewed) error {
	switch {
	case now.Action == Created && then.Action == Recreated: // A run has died between the deletion and the creation.
		return nil
	case now.Action == Ran && then.Action != Ran:
		return fmt.Errorf("%w: this %s hook would run, which was not reviewed", ErrStalePlan, s.Hook.Word)
	case now.Action == Ran && now.UID == "":
		return nil
	case now.Action == Ran && now.UID != then.UID:
		return fmt.Errorf("%w: this %s hook would replace an object of its name, which was not reviewed", ErrStalePlan, s.Hook.Word)
	case now.Action != then.Action && (now.Action != Updated || then.Action != Recreated):
		return fmt.Errorf("%w: it would be %s, which was not reviewed", ErrStalePlan, now.Action)
	case now.UID != then.UID:
		return fmt.Errorf("%w: it would be %s, and is another object than the one of its name that was reviewed", ErrStalePlan, now.Action)
	case len(now.Fields) == 0:
		return nil
	}
	ours := leaves(s.Object.Manifest)
	for _, path := range slices.Sorted(maps.Keys(now.Fields)) {
		lost, reviewed := then.Fields[path]
		switch _, inManifest := ours[path]; {
		case reviewed && lost != now.Fields[path]:
			return fmt.Errorf("%w: %s has another value than the one that was reviewed", ErrStalePlan, path)
		case !reviewed && (now.Fields[path] != "" || inManifest): // What the server adds is not ours.
			return fmt.Errorf("%w: %s would change, which was not reviewed", ErrStalePlan, path)
		}
	}
	return nil
}
