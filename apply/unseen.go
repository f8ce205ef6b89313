package apply

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/observe"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// noteUnseen gives the record a revision for what the first release has deployed since the newest one. That release
// also writes the record to repair drift or to store a status, so the members decide. The run stores the revision with its lease.
func (r *run) noteUnseen(ctx context.Context, record *set.Record) error {
	if record == nil || !record.Bypassed || r.settings.Test || r.settings.Dissolve {
		return nil
	}
	members, _, err := observe.Members(ctx, r.env.API, record, r.settings.Manager)
	if err != nil {
		return err
	}
	h := &record.History
	newest := h.Newest()
	content, err := r.history().Read(ctx, *newest)
	if isUnreadable(err) {
		content = &history.Content{}
	} else if err != nil {
		return err
	}
	record.Bypassed = false
	next := set.Revision{Number: newest.Number + 1, Outcome: set.Deployed, Time: time.Now().UTC().Truncate(time.Second), Limit: newest.Limit, Unseen: true}
	// A saved plan follows a revision by its ID, which must be the same for each run that finds these members.
	stored, live, hash := content.Digests(), map[object.ID]string{}, sha256.New()
	for _, id := range slices.SortedFunc(maps.Keys(members), object.Compare) {
		hash.Write([]byte(members[id].Digest))
		// That release applies hooks as members.
		if stored[id] == "" && (slices.Contains(content.Others, id) || content.Has(id)) {
			continue
		}
		if live[id] = members[id].Digest; stored[id] == "" && members[id].Created.Before(newest.Time) {
			next.Adopted = append(next.Adopted, id)
		}
	}
	next.ID, next.Objects = fmt.Sprintf("%.6x", hash.Sum(nil)), len(live)
	if maps.Equal(live, stored) || next.ID == newest.ID {
		return nil
	}
	if len(next.Adopted) > set.MostAdopted {
		next.Adopted, next.AdoptedMore = nil, true
	}
	if newest.Outcome == set.Running {
		newest.Outcome = set.Interrupted
	}
	h.Revisions, h.Hold = append(h.Revisions, next), 0
	return nil
}

// isUnreadable reports that a revision's objects cannot be had, and that trying again would not help.
func isUnreadable(err error) bool { return errors.Is(err, ErrNotStored) || conn.Denied(err) }
