package gitops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
)

// Status is what came of the last round. It is stored as JSON with the set, whenever it changes.
type Status struct {
	Source string `json:"source"`
	// Revision is the last one that was applied without a failure.
	Revision string `json:"revision,omitempty"`
	// Attempted is the newest revision, if that is another.
	Attempted string `json:"attempted,omitempty"`
	// Error says why the set does not match the source, and is empty if it does.
	Error string `json:"error,omitempty"`
	// Objects lists the first hundred objects that failed or are being fought over.
	Objects []ObjectStatus `json:"objects,omitempty"`
	// Hold is set while the set is kept at a revision of its history that it was rolled back to.
	Hold *apply.Hold `json:"hold,omitempty"`
	// Paused says why an application is left as it is, whatever the source has.
	Paused string `json:"paused,omitempty"`
	// Since is when any of this last changed.
	Since time.Time `json:"since"`
}

// ObjectStatus says why one object is not as the source has it.
type ObjectStatus struct {
	apply.ID
	// Source is a file and line, where known.
	Source string `json:"source,omitempty"`
	Error  string `json:"error"`
}

// ReadStatus returns the status of a set's sync: the zero Status if it was never
// synced, and [apply.ErrNoSet] if there is no such set. The namespace defaults to the client's.
func ReadStatus(ctx context.Context, c *thole.Client, namespace, set string) (Status, error) {
	record, err := apply.ReadSet(ctx, c, cmp.Or(namespace, c.Namespace()), set)
	if err != nil || record.Status == "" {
		return Status{}, err
	}
	var status Status
	if err := json.Unmarshal([]byte(record.Status), &status); err != nil {
		return Status{}, fmt.Errorf("the status of set %s is damaged: %w", set, err)
	}
	return status, nil
}

// StatusOf returns the status in a set's record. It is zero if that is missing or damaged, or if the set is nil.
func StatusOf(set *apply.Set) Status {
	var status Status
	if set == nil || json.Unmarshal([]byte(set.Status), &status) != nil {
		return Status{}
	}
	return status
}

// encode returns the text to store for a status that is new.
func (s Status) encode() string {
	s.Since = time.Now().UTC().Truncate(time.Second)
	data, _ := json.Marshal(s) // It holds only texts, numbers and a time.
	return string(data)
}

func (s Status) sameAs(other Status) bool {
	return s.Source == other.Source && s.Revision == other.Revision && s.Attempted == other.Attempted &&
		s.Error == other.Error && s.Paused == other.Paused && (s.Hold == other.Hold || s.Hold != nil && other.Hold != nil && *s.Hold == *other.Hold) &&
		slices.Equal(s.Objects, other.Objects)
}

// status describes the set after a round. A source that is failing stays in it through repairs.
func (t *term) status(round Round, fights map[apply.ID]string) Status {
	status := Status{Source: t.source.String(), Revision: t.complete, Attempted: round.Revision, Hold: t.hold, Paused: t.paused}
	if round.Result != nil {
		for _, change := range round.Result.Changes {
			if change.Err != nil {
				status.Objects = append(status.Objects, ObjectStatus{change.ID, change.Source.String(), clip(cause(change.Err)) + t.opts.Advise(change.Err)})
			}
		}
	}
	switch failed := len(status.Objects); {
	case t.refused != nil:
		status.Attempted, status.Error = t.refused.ID, clip(t.refused.err.Error())+t.opts.Advise(t.refused.err)
	case t.hold != nil && (round.Err == nil || errors.Is(round.Err, apply.ErrRolledBack)):
		status.Error = holdMessage(*t.hold)
	case failed == 1:
		status.Error = clip(status.Objects[0].String() + ": " + status.Objects[0].Error)
	case failed > 1:
		status.Error = fmt.Sprintf("%d objects failed", failed)
	case round.Err != nil:
		status.Error = clip(round.Err.Error())
	case len(fights) > 0:
		status.Error = "another writer keeps changing some objects"
	}
	for id, rival := range fights {
		status.Objects = append(status.Objects, ObjectStatus{ID: id, Error: fightMessage(rival)})
	}
	slices.SortStableFunc(status.Objects, func(a, b ObjectStatus) int { return cmp.Compare(a.String(), b.String()) })
	status.Objects = status.Objects[:min(len(status.Objects), 100)]
	if status.Attempted == status.Revision {
		status.Attempted = ""
	}
	return status
}

func holdMessage(hold apply.Hold) string {
	message := "the set is " + hold.String()
	if hold.Error != "" {
		message += ", which failed: " + hold.Error
	}
	return message
}

func fightMessage(rival string) string {
	who := "another writer"
	if rival != "" {
		who = fmt.Sprintf("the field manager %q", rival)
	}
	return who + " keeps undoing the repairs, so they are paused; stop it, or leave it the fields with the annotation thole.dev/yield"
}

func cause(err error) string {
	if ofObject, ok := errors.AsType[*apply.ObjectError](err); ok {
		return ofObject.Err.Error()
	}
	return err.Error()
}

// clip keeps a hundred messages well within the size of a ConfigMap.
func clip(message string) string {
	const longest = 2000
	if len(message) > longest {
		message = message[:longest] + "…"
	}
	return strings.ToValidUTF8(message, "")
}
