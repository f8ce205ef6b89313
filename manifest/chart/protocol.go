package chart

import (
	"errors"

	"github.com/thole-dev/thole/manifest"
)

// The caller's process sends the child a job. The child then sends messages, each of
// which gets a reply, until one holds the outcome. It reaches nothing outside in any other way.

const workName = "chart"

type job struct {
	Top *node
	// Values are from [EncodeValues].
	Values             []byte
	Release, Namespace string
	Revision           int
	Upgrade            bool

	KubeVersion string
	APIVersions []string
	Live        bool

	SkipCRDs, SkipSchema, FetchSchemas, WithoutChance bool
}

// message asks for a lookup or for the schema at a URL, or ends the job.
type message struct {
	Lookup  *Lookup
	Schema  string
	Outcome *outcome
}

type reply struct {
	JSON    []byte
	Failure string
	// Unserved says that the failure is that of a lookup of an unknown kind.
	Unserved bool
}

type outcome struct {
	Objects  []rendered
	Notes    string
	Warnings []Warning
	Seen     Seen
	Faults   []fault

	empty []string // added in the caller's process
}

// rendered is one object.
type rendered struct {
	manifest.Rendered
	// InCRDs is set if a crds folder has the object.
	InCRDs bool
}

// fault is an error on its way between the processes.
type fault struct {
	Source  manifest.Source
	Message string
	Limit   bool
}

func faultsOf(err error, otherwise manifest.Source) []fault {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var faults []fault
		for _, part := range joined.Unwrap() {
			faults = append(faults, faultsOf(part, otherwise)...)
		}
		return faults
	}
	if placed, ok := errors.AsType[*manifest.Error](err); ok {
		otherwise, err = placed.Source, placed.Err
	}
	return []fault{{Source: otherwise, Message: err.Error(), Limit: errors.Is(err, manifest.ErrLimit)}}
}

// remoteError has the message of a fault, and answers [errors.Is] for its cause where that is known.
type remoteError struct {
	message string
	cause   error
}

func (e *remoteError) Error() string { return e.message }
func (e *remoteError) Unwrap() error { return e.cause }
