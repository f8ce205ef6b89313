package apply

import (
	"context"
	"maps"
	"slices"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// effective returns the revision whose hooks test and delete the set: the newest, unless that stopped before
// it changed an object, as at a pre-hook. Then what runs is still an earlier one. The set must have a revision.
func (r *run) effective(ctx context.Context, record *set.Record) (*set.Revision, error) {
	known := slices.DeleteFunc(slices.Clone(record.History.Revisions), func(revision set.Revision) bool { return revision.Unseen })
	if len(known) == 0 {
		return record.History.Newest(), nil
	}
	newest := &known[len(known)-1]
	deployed := set.History{Revisions: known}.DeployedBefore(newest.Number + 1)
	if deployed == nil || deployed.Number == newest.Number {
		return newest, nil
	}
	content, err := r.history().ReadRest(ctx, *deployed)
	if isUnreadable(err) {
		return newest, nil
	} else if err != nil {
		return nil, err
	}
	before := content.Digests()
	members, _, err := observe.Members(ctx, r.env.API, record, content.Manager)
	if err != nil {
		return nil, err
	}
	for i := len(known) - 1; known[i].Number > deployed.Number; i-- {
		content, err := r.history().ReadRest(ctx, known[i])
		if isUnreadable(err) && len(known[i].Parts) > 0 && known[i].Outcome != set.Failed { // Its run was stopped while it stored them.
			continue
		} else if isUnreadable(err) || err == nil && arrived(content.Digests(), before, members) {
			return &known[i], nil
		} else if err != nil {
			return nil, err
		}
	}
	return deployed, nil
}

// arrived reports whether a member has one of the changes from one revision's digests to another's, or there are none.
// Namespaces and CRDs tell nothing, since they go before the hooks.
func arrived(after, before map[object.ID]string, members map[object.ID]observe.Member) bool {
	maps.DeleteFunc(after, func(id object.ID, digest string) bool {
		return digest == before[id] || builtin.StageOf(id.GroupKind()) == builtin.StageContainers
	})
	for id, digest := range after {
		if members[id].Digest == digest {
			return true
		}
	}
	return len(after) == 0
}
