package live

import (
	"errors"
	"fmt"

	"github.com/thole-dev/thole"
)

// State says whether a query can be read, and how far it can be trusted.
type State string

// Only a Current or Stale query can be read.
const (
	// Loading is a query whose first list is not complete.
	Loading State = "loading"
	// Current is a query that is being watched and holds the client's writes.
	Current State = "current"
	// Stale is a query that may be missing changes: its connection is lost, the
	// outcome of a write could not be learnt, or the view has stopped.
	Stale State = "stale"
	// Forbidden is a query that the server or the allow-list refuses. It heals when the right arrives.
	Forbidden State = "forbidden"
	// NotInstalled is a query for a kind that is not served. It heals when the kind arrives.
	NotInstalled State = "not installed"
	// Failed is a query that cannot work as it is written, such as one with a bad selector.
	Failed State = "failed"
	// Untracked is a query that was not in the view when the snapshot was taken.
	Untracked State = "untracked"
)

// Status is the condition of one query in one snapshot.
type Status struct {
	State State
	// Err is the reason for any state but Current; for Loading, the last fault if there was one.
	Err error
	// Kind is zero until it has been resolved.
	Kind thole.Kind
	// Skipped names the allowed namespaces that are forbidden while others are not.
	Skipped []string
}

var (
	// ErrLoading is returned for reading a query whose first list is not complete.
	ErrLoading = errors.New("the query has not loaded yet")
	// ErrUntracked is returned for reading a query from a snapshot taken before it was tracked or after it was dropped.
	ErrUntracked = errors.New("the query is not in this snapshot")
	// ErrOutOfScope is returned for reading a namespace that the query does not cover, where it cannot tell what is absent.
	ErrOutOfScope = errors.New("outside the query")
	// ErrStopped is the reason why queries are stale after [View.Run] has returned.
	ErrStopped = errors.New("the view has stopped")
)

// unreadable returns why nothing can be read, or nil.
func (s Status) unreadable() error {
	switch {
	case s.State == Current || s.State == Stale:
		return nil
	case s.State == Loading && s.Err != nil:
		return fmt.Errorf("%w: %w", ErrLoading, s.Err)
	case s.State == Loading:
		return ErrLoading
	}
	return s.Err
}

// notInstalled leaves the server's 404 out of the chain, where it would pass for an absent object.
func notInstalled(kind thole.Kind, cause error) error {
	return fmt.Errorf("%w: %s is no longer served as %s (%s)", thole.ErrUnknownKind, kind.Plural, kind.APIVersion(), cause.Error())
}
