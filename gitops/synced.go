package gitops

import (
	"cmp"
	"context"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/gitops/internal/inventory"
)

// SyncedApplications returns the applications that the sync of an entry's set remembers, for [apps.PlanOptions].
func SyncedApplications(ctx context.Context, c *thole.Client, namespace, set string) ([]apps.Synced, error) {
	known, err := inventory.Read(ctx, c, namespace, set)
	if err != nil {
		return nil, err
	}
	var all []apps.Synced
	for _, entry := range known.All() {
		last := len(entry.Path) - 1
		synced := apps.Synced{ID: entry.ID(), Set: entry.Set, DeleteOnRemoval: entry.Path[last].Delete}
		if last > 0 {
			synced.Parent = entry.Path[last-1].ID
		}
		all = append(all, synced)
	}
	slices.SortFunc(all, func(a, b apps.Synced) int { return cmp.Compare(a.String(), b.String()) })
	return all, nil
}
