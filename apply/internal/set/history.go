package set

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/thole-dev/thole/apply/internal/object"
)

const (
	historyKey     = "history"
	historyVersion = 1
)

// Outcome is how a revision's last run ended.
type Outcome string

// The outcomes, which package apply documents.
const (
	Running     Outcome = "running"
	Deployed    Outcome = "deployed"
	Failed      Outcome = "failed"
	Interrupted Outcome = "interrupted"
)

// History is what a record knows of the set's revisions. Their objects are stored apart.
type History struct {
	Version int `json:"version"`
	// Revisions has the oldest first. The newest is there even if no history is kept.
	Revisions []Revision `json:"revisions,omitempty"`
	// Hold is the number of the revision that was rolled back from, until the set gets another input.
	Hold int `json:"hold,omitempty"`
	// Applying is about the last run of hooks for a revision, and Deleting about an unfinished deletion of the set.
	Applying Progress `json:"applying,omitzero"`
	Deleting Progress `json:"deleting,omitzero"`
}

// Progress says how far a run has come with its hooks.
type Progress struct {
	// ID is on the hooks that the run has created. A run that goes on from here takes it over.
	ID string `json:"id"`
	// Done has "PHASE KEY" for each hook that has succeeded.
	Done     []string `json:"done,omitempty"`
	Finished bool     `json:"finished,omitempty"`
	// Revision is the one whose hooks a deletion runs.
	Revision int `json:"revision,omitempty"`
}

// Origin is the part of a revision's source that is no secret.
type Origin struct {
	Path    string `json:"path,omitempty"`
	Commit  string `json:"commit,omitempty"`
	Chart   string `json:"chart,omitempty"`
	Version string `json:"version,omitempty"`
	Release string `json:"release,omitempty"`
}

// IsOtherRelease reports whether both name a release, and not the same one.
func (o Origin) IsOtherRelease(than Origin) bool {
	return o.Release != "" && than.Release != "" && o.Release != than.Release
}

// MostAdopted bounds the objects that a revision lists as adopted.
const MostAdopted = 25

// Revision is one input that the set has had.
type Revision struct {
	Number int `json:"number"`
	// ID tells the revision from one of the same number in a set that was deleted.
	ID      string    `json:"id"`
	Outcome Outcome   `json:"outcome"`
	Error   string    `json:"error,omitempty"`
	Time    time.Time `json:"time"`
	User    string    `json:"user,omitempty"`
	Origin  Origin    `json:"source,omitzero"`
	// Event is install, upgrade or rollback, and RollbackTo the revision whose objects a rollback has.
	Event      string `json:"event"`
	RollbackTo int    `json:"rollbackTo,omitempty"`
	// Input is a digest of the objects, without the values of Secrets.
	Input       string `json:"input"`
	Objects     int    `json:"objects"`
	DeleteHooks bool   `json:"deleteHooks,omitempty"`
	// Unseen is set for a deployment by the first release, which a later run has found. Its input is not known.
	Unseen bool `json:"unseen,omitempty"`
	// Partial is set if the input was only the first waves of the source.
	Partial bool `json:"partial,omitempty"`
	// Limit is how many revisions the run was to keep.
	Limit int `json:"limit"`
	// Parts counts, by namespace, the Secrets that may hold the objects. Stored is set once all do.
	Parts  map[string]int `json:"parts,omitempty"`
	Stored bool           `json:"stored,omitempty"`
	// Adopted lists the objects that were there before the revision made them members. A rollback does not delete those.
	// AdoptedMore stands for more than the record has room for.
	Adopted     []object.ID `json:"adopted,omitempty"`
	AdoptedMore bool        `json:"adoptedMore,omitempty"`
	// WaitsUntil is renewed by a run that has given up the lease, and waits for readiness.
	WaitsUntil time.Time `json:"waitsUntil,omitzero"`
}

func decodeHistory(text string) (h History, err error) {
	if text == "" {
		return h, nil
	}
	if err = json.Unmarshal([]byte(text), &h); h.Version > historyVersion {
		return h, fmt.Errorf("the key %s is in version %d of its format, and this version reads %d: upgrade thole", historyKey, h.Version, historyVersion)
	} else if err != nil {
		return h, fmt.Errorf("the key %s cannot be read; removing it forgets the set's revisions: %w", historyKey, err)
	}
	return h, nil
}

func (h History) encode() string {
	h.Version = historyVersion
	return jsonIf(len(h.Revisions) > 0, h)
}

func (h History) clone() History {
	h.Revisions, h.Applying.Done, h.Deleting.Done = slices.Clone(h.Revisions), slices.Clone(h.Applying.Done), slices.Clone(h.Deleting.Done)
	for i := range h.Revisions {
		h.Revisions[i].Parts = maps.Clone(h.Revisions[i].Parts)
	}
	return h
}

// Newest returns nil for a set without revisions.
func (h History) Newest() *Revision {
	if len(h.Revisions) == 0 {
		return nil
	}
	return &h.Revisions[len(h.Revisions)-1]
}

// Find returns nil if the set has no revision of this number.
func (h History) Find(number int) *Revision {
	if i := slices.IndexFunc(h.Revisions, func(r Revision) bool { return r.Number == number }); i >= 0 {
		return &h.Revisions[i]
	}
	return nil
}

// DeployedBefore returns the last revision below the number that was deployed, or nil.
func (h History) DeployedBefore(number int) *Revision {
	for i, r := range slices.Backward(h.Revisions) {
		if r.Number < number && r.Outcome == Deployed {
			return &h.Revisions[i]
		}
	}
	return nil
}

// HasDeleteHooks reports whether any revision has.
func (h History) HasDeleteHooks() bool {
	return slices.ContainsFunc(h.Revisions, func(r Revision) bool { return r.DeleteHooks })
}

// Unstore notes that a revision's Secrets are gone.
func (h History) Unstore(number int) {
	if r := h.Find(number); r != nil {
		r.Parts, r.Stored = nil, false
	}
}

// Surplus returns the revisions beyond the newest one's limit, but for the last that was deployed and those that a hold or an unfinished rollback needs.
func (h History) Surplus() (surplus []Revision) {
	newest := h.Newest()
	if newest == nil {
		return nil
	}
	deployed := h.DeployedBefore(newest.Number + 1)
	for _, r := range h.Revisions[:max(len(h.Revisions)-max(newest.Limit, 1), 0)] {
		held := r.Number == h.Hold || r.Number == newest.RollbackTo && (newest.Outcome != Deployed || h.Hold != 0 && !newest.Stored)
		if !held && (newest.Limit == 0 || deployed == nil || r.Number != deployed.Number) {
			surplus = append(surplus, r)
		}
	}
	return surplus
}

// OutcomeOf tells a revision whose run is under way from one whose run has died.
func (r *Record) OutcomeOf(revision Revision, now time.Time) Outcome {
	leased := r.Holder != nil && now.Sub(r.Holder.Renewed).Seconds() <= r.Holder.Seconds
	if revision.Outcome == Running && !leased && now.After(revision.WaitsUntil) {
		return Interrupted
	}
	return revision.Outcome
}
