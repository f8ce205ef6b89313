package apply

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/record"
)

// applier returns the manager that made the object a member, or "" if it merely
// bears the label: controllers copy labels, and people copy whole objects.
func (r *run) applier(id ID, live *metav1.ObjectMeta) string {
	if live.Labels[record.MemberLabel] != r.setID {
		return ""
	}
	other := ""
	for _, e := range live.ManagedFields {
		if e.Operation != metav1.ManagedFieldsOperationApply || fields.TreeOf(e).Field("metadata", "labels", record.MemberLabel) == nil {
			continue
		}
		digest, marked := live.Annotations[digestKey(e.Manager)]
		genuine := strings.HasPrefix(digest, digestPrefix(id))
		if e.Manager == r.api.manager && (genuine || !marked) {
			return e.Manager
		}
		if genuine {
			other = e.Manager
		}
	}
	return other
}

// leavers returns the members that are neither in the input nor to be deleted anyway.
func (r *run) leavers() []*target {
	explicit := map[ID]bool{}
	for _, t := range r.deletions {
		explicit[t.id] = true
	}
	var leaving []*target
	for _, id := range slices.SortedFunc(maps.Keys(r.roster.labelled), compareIDs) {
		if f := r.roster.labelled[id]; r.byID[id] == nil && !explicit[id] && r.applier(id, f.live) != "" {
			leaving = append(leaving, &target{found: f, member: true, pruning: true})
		}
	}
	return leaving
}

// prune deletes what the caller named and what has left the set, if all went well.
func (r *run) prune(ctx context.Context) error {
	targets := slices.Clone(r.deletions)
	for _, t := range targets {
		t.member = t.live != nil && r.set != nil && r.applier(t.id, t.live) != ""
	}
	if r.opts.Prune {
		targets = append(targets, r.leavers()...)
	}
	var err error
	why := ""
	switch {
	case len(targets) == 0:
	case ctx.Err() != nil:
		why = "the run ended first"
	case r.troubled.Load():
		why = "nothing is deleted in a run with failures"
	case r.hold != nil:
		if err = r.hold.Confirm(ctx); err != nil {
			why = "the lease on the set could not be confirmed"
		}
	}
	if why != "" {
		for _, t := range targets {
			r.removed = append(r.removed, t)
			r.conclude(t, t.change(Skipped, why))
		}
		return err
	}
	r.pruned = ctx.Err() == nil && !r.troubled.Load()
	r.remove(ctx, targets)
	if r.opts.Prune {
		return r.roster.unseen()
	}
	return nil
}

// keepMark returns the mark, ours or another tool's, that forbids pruning the object.
func keepMark(live *metav1.ObjectMeta) string {
	for _, mark := range [][2]string{
		{pruneAnnotation, "disabled"},
		{"helm.sh/resource-policy", "keep"},
		{"kustomize.toolkit.fluxcd.io/prune", "disabled"},
		{"argocd.argoproj.io/sync-options", "Prune=false"},
		{"cli-utils.sigs.k8s.io/on-remove", "keep"},
		{"client.lifecycle.config.k8s.io/deletion", "detach"},
		{"kapp.k14s.io/delete-strategy", "orphan"},
	} {
		for value := range strings.SplitSeq(live.Annotations[mark[0]]+","+live.Labels[mark[0]], ",") {
			if strings.EqualFold(strings.TrimSpace(value), mark[1]) {
				return mark[0] + ": " + mark[1]
			}
		}
	}
	return ""
}

// spare returns the outcome of a member that its own metadata protects, or nil.
func (r *run) spare(t *target) *Change {
	switch manager, mark := r.applier(t.id, t.live), keepMark(t.live); {
	case r.opts.Ignore != nil && r.opts.Ignore(t.id, t.live):
		return t.change(Ignored, "")
	case mark != "":
		return t.change(Kept, "it is marked "+mark)
	case manager != r.api.manager:
		return t.change(Kept, "it was applied by the field manager "+manager+", and only that one prunes it")
	}
	return nil
}
