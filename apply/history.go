package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"
)

// Outcome is how the last run of a revision ended. A run of the same input goes on with a revision that was not deployed.
type Outcome string

// The outcomes.
const (
	Running     = Outcome(set.Running)
	Deployed    = Outcome(set.Deployed)
	RunFailed   = Outcome(set.Failed)
	Interrupted = Outcome(set.Interrupted) // the run was cancelled or killed, or another began while it waited
)

// Source says where an input has come from. Every field is optional.
type Source struct {
	// These are stored in the set's record, and must hold no credentials.
	Path, Commit, Chart, Version string
	// Release is the "NAMESPACE/NAME" that a chart was rendered for, and is stored there too.
	// A run for another one than the set has last deployed is an install.
	Release string
	// Values, such as a chart's, and Detail, which is the caller's own, are stored only in a Secret.
	// A plan is saved only with a passphrase if Detail is JSON that lists secret values under "decrypted".
	// Other Values or another Version make a new revision, even of the same objects.
	Values map[string]any
	Detail []byte
	// Outdates is the number of a revision whose Detail this one replaces. While that is the newest,
	// the same objects make a new revision too, for which no hook runs. It is not stored.
	Outdates int
}

// String returns the form "web 1.2.0", or "deploy/shop at 4f1c2d9".
func (s Source) String() string {
	text := strings.TrimSpace(s.Chart + " " + s.Version)
	if text != "" && s.Path != "" {
		text += " from "
	}
	if text += s.Path; s.Commit != "" {
		text += " at " + s.Commit
	}
	return strings.TrimPrefix(text, " at ")
}

// Revision is one input that a set has had.
type Revision struct {
	// Number counts from 1.
	Number  int
	Outcome Outcome
	// Error is the start of what made it fail.
	Error string
	// Time is when it began, and User whom the server took the client for.
	Time time.Time
	User string
	// Source has its Values and Detail only from [ReadRevision].
	Source Source
	// RollbackTo is set for a rollback, to the revision whose objects it has.
	RollbackTo int
	// Objects counts those of the input, without its hooks.
	Objects int
	// Stored reports that its objects are known to have been stored.
	Stored bool
	// Unseen is set for a deployment by the first release, which stores none. Its Time is when a later run found it.
	Unseen bool
}

// Hold says that a set has been rolled back, and that a run with [Options.KeepHold] leaves it so.
type Hold struct {
	// From is the revision that was rolled back from, and At the one that the set is held at.
	From int `json:"from"`
	At   int `json:"at"`
	// Commit is that of the held revision's source, and Error what made the other fail, if it did.
	Commit string `json:"commit,omitempty"`
	Error  string `json:"error,omitempty"`
}

func (h Hold) String() string {
	return fmt.Sprintf("held at revision %d, after a rollback from revision %d", h.At, h.From)
}

func holdOf(h set.History) *Hold {
	from := h.Find(h.Hold)
	if from == nil {
		return nil
	}
	return &Hold{From: h.Hold, At: h.Newest().Number, Commit: h.Newest().Origin.Commit, Error: from.Error}
}

func revisionOf(record *set.Record, r set.Revision) Revision {
	return Revision{
		Number: r.Number, Outcome: Outcome(record.OutcomeOf(r, time.Now())), Error: r.Error, Time: r.Time, User: r.User,
		Source:     Source{Path: r.Origin.Path, Commit: r.Origin.Commit, Chart: r.Origin.Chart, Version: r.Origin.Version, Release: r.Origin.Release},
		RollbackTo: r.RollbackTo, Objects: r.Objects, Stored: r.Stored, Unseen: r.Unseen,
	}
}

// History returns the revisions that a set keeps, oldest first. It reads no Secret.
func History(ctx context.Context, c *thole.Client, namespace, name string) ([]Revision, error) {
	s, err := ReadSet(ctx, c, namespace, name)
	if err != nil {
		return nil, err
	}
	return s.Revisions, nil
}

// ReadRevision returns a revision, or for 0 the newest, with the objects and hooks of its input. Secrets
// have their values. The error is [ErrNoSet], [ErrNoRevision] or [ErrNotStored] if they cannot be had.
func ReadRevision(ctx context.Context, c *thole.Client, namespace, name string, number int) (Revision, []manifest.Object, error) {
	store, record, err := readExisting(ctx, c, namespace, name)
	if err != nil {
		return Revision{}, nil, err
	}
	found, err := findRevision(record, number)
	if err != nil {
		return Revision{}, nil, err
	}
	revision := revisionOf(record, *found)
	content, err := history.Store{API: api.New(store.Conn, DefaultConcurrency), Ref: store.Ref}.Read(ctx, *found)
	if err != nil {
		return revision, nil, err
	}
	revision.Source.Values, revision.Source.Detail = content.Values, content.Detail
	content.Objects = slices.DeleteFunc(content.Objects, func(o history.Object) bool { return o.Carried })
	return revision, content.Manifests(), nil
}

// findRevision returns the newest revision for 0.
func findRevision(record *set.Record, number int) (*set.Revision, error) {
	found := record.History.Find(number)
	if number == 0 {
		found = record.History.Newest()
	}
	switch {
	case !record.Exists():
		return nil, noSet(record.Ref)
	case record.History.Newest() == nil:
		return nil, fmt.Errorf("%w: set %s has none yet", ErrNoRevision, record.Ref)
	case found == nil:
		var kept []string
		for _, r := range record.History.Revisions {
			kept = append(kept, fmt.Sprint(r.Number))
		}
		return nil, fmt.Errorf("%w: set %s has %s, and not %d", ErrNoRevision, record.Ref, strings.Join(kept, ", "), number)
	}
	return found, nil
}
