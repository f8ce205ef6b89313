package apply

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/manifest"
)

// showLaterHooks adds to a plan's result how the run would change the hooks that are run from the history:
// those for tests, rollbacks and deletion. They are not in the cluster, so the newest revision is what to compare with.
func (r *run) showLaterHooks(ctx context.Context, result *Result) error {
	if !r.plan.Begins() {
		return nil
	}
	in, newest := r.plan.Input, r.plan.Cluster.Record.History.Newest()
	after := laterHooks(history.ContentOf(in))
	var before []laterHook
	switch {
	case newest == nil && r.plan.Event == input.Install && in.HistoryLimit > 0:
	case newest == nil, len(after) == 0 && !newest.DeleteHooks:
		return nil
	default:
		stored, err := r.history().ReadRest(ctx, *newest)
		if isUnreadable(err) {
			return nil
		} else if err != nil {
			return err
		}
		before = laterHooks(stored)
	}
	for i := range result.Changes {
		c := &result.Changes[i]
		old := slices.IndexFunc(before, func(h laterHook) bool { return h.id == c.ID })
		next := slices.IndexFunc(after, func(h laterHook) bool { return h.id == c.ID })
		var was manifest.Object
		if old >= 0 {
			was = before[old].Object
			before = slices.Delete(before, old, old+1)
		}
		if next < 0 || c.Action != Skipped || c.Hook == "" {
			continue
		}
		if change := Compare(was, after[next].Object); change.Diff() != "" {
			c.Before, c.After, c.Note = change.Before, change.After, "it is stored, to run for "+c.Hook
		}
		after = slices.Delete(after, next, next+1)
	}
	for _, h := range before {
		if h.hook.For(input.Delete) && (in.Prune || in.Source.Chart != "") { // Other runs may keep the hooks that their input lacks.
			c := Compare(h.Object, manifest.Object{})
			c.Action, c.Hook, c.Note = Skipped, h.hook.Events, "it has left the input, and no longer runs for "+h.hook.Events
			result.Changes = append(result.Changes, c)
		}
	}
	return nil
}

type laterHook struct {
	manifest.Object
	id   ID
	hook *input.Hook
}

func laterHooks(content *history.Content) (hooks []laterHook) {
	for _, o := range content.Objects {
		hook := content.HookOf(o)
		if hook != nil && (hook.For(input.Test) || hook.For(input.Delete) || hook.For(input.Rollback) && !hook.For(input.Upgrade)) {
			hooks = append(hooks, laterHook{manifest.Object{Unstructured: &unstructured.Unstructured{Object: o.Manifest}}, ID(o.ID()), hook})
		}
	}
	return hooks
}
