package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
)

// makeRoom deletes the Secrets of one revision that has some in the namespace, whose quota has refused a Secret of
// the input. It takes the oldest that the run can do without, and the last deployed one last. It reports false if there is none.
func (r *run) makeRoom(ctx context.Context, p *plan.Plan, namespace string) bool {
	if r.env.Lease == nil {
		return false
	}
	r.room.Lock()
	defer r.room.Unlock()
	h := r.env.Lease.Record().History
	newest := h.Newest()
	if newest == nil {
		return false
	}
	fallback := h.DeployedBefore(newest.Number)
	needed := func(revision set.Revision) bool {
		return revision.Number == newest.Number || fallback != nil && revision.Number == fallback.Number
	}
	candidates := slices.DeleteFunc(slices.Clone(h.Revisions), func(revision set.Revision) bool {
		return revision.Parts[namespace] == 0 || needed(revision) && (p.Input.NeedsHistory || h.Hold != 0)
	})
	if len(candidates) == 0 {
		return false
	}
	doomed := candidates[max(slices.IndexFunc(candidates, func(revision set.Revision) bool { return !needed(revision) }), 0)]
	if r.history().Delete(ctx, doomed) != nil || r.env.Lease.Update(ctx, func(record *set.Record) { record.History.Unstore(doomed.Number) }) != nil {
		return false
	}
	if p.Unstored != nil && p.Unstored.Number == doomed.Number {
		p.Unstored.Stored, r.unwritten = false, nil
	}
	r.env.API.Conn.Warn(fmt.Sprintf("revision %d of set %s is no longer stored: the quota of the namespace %s has no room for it beside the set's own Secrets",
		doomed.Number, r.settings.Set, namespace))
	return true
}
