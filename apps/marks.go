package apps

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// takenOver begins the note on an object whose fields another manager has.
const takenOver = "taken over from "

// marks are the labels and annotations that Flux, Helm and Argo CD add to what they deploy.
var marks = map[string][]string{
	"labels": {"kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace",
		"argocd.argoproj.io/instance"},
	"annotations": {"meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/installation-id"},
}

// withoutMarks takes the marks of the application's tool out of a change. One that consisted of nothing else is then none.
func withoutMarks(c apply.Change, app *Application) apply.Change {
	if c.Before == nil || c.After == nil {
		return c
	}
	drop := func(section, key string) {
		for _, state := range []*unstructured.Unstructured{c.Before, c.After} {
			pairs := nested.Map(state.Object, "metadata", section)
			if delete(pairs, key); len(pairs) == 0 {
				delete(nested.Map(state.Object, "metadata"), section)
			}
		}
	}
	for section, keys := range marks {
		for _, key := range keys {
			drop(section, key)
		}
	}
	// The tools set these two whatever the manifest says.
	const instance, managedBy = "app.kubernetes.io/instance", "app.kubernetes.io/managed-by"
	live := c.Before.GetLabels()
	if app.Kind == KindApplication && (live[instance] == app.Name || live[instance] == app.Namespace+"_"+app.Name) {
		drop("labels", instance)
	}
	if app.Kind == KindHelmRelease && live[managedBy] == "Helm" {
		drop("labels", managedBy)
	}
	notes := slices.DeleteFunc(strings.Split(c.Note, "; "), func(note string) bool { return strings.HasPrefix(note, takenOver) })
	if c.Note = strings.Join(notes, "; "); c.Action == apply.Updated && reflect.DeepEqual(c.Before, c.After) {
		c.Action, c.Before, c.After = apply.Unchanged, nil, nil
	}
	return c
}

// withoutHooks takes the changes of an application that its own tool has deployed. Its set would be new, and so would run every hook.
// An unchanged Helm release runs none once it is imported. The hooks of other applications stay listed, and are a difference only beside another.
func withoutHooks(e *Expansion, changes []apply.Change) []apply.Change {
	isHook := func(c apply.Change) bool { return c.Hook != "" }
	switch {
	case e.InHelm && e.reused:
		return slices.DeleteFunc(changes, isHook)
	case e.InHelm, slices.ContainsFunc(changes, func(c apply.Change) bool { return !isHook(c) && c.Action.Modifies() }):
		return changes
	}
	for i := range changes {
		if isHook(changes[i]) {
			changes[i].Before, changes[i].After = nil, nil
		}
	}
	return changes
}
