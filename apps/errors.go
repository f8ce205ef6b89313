package apps

import (
	"errors"
	"fmt"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/manifest"
)

// ErrNotExpanded marks an application that needs what is not at hand: a source that may not be fetched, or an object of a cluster when there is none.
var ErrNotExpanded = errors.New("not expanded")

// UnsupportedError names a field that would change the outcome, and that is not implemented. Field is its path, and Value is
// set if other values of the field are supported. It is an [errors.ErrUnsupported].
type UnsupportedError = spec.UnsupportedError

// MissingError says that a source, an AppProject, a ConfigMap or a Secret is not there. Another application may yet declare it.
type MissingError struct {
	ID
	noCluster bool
}

func (e *MissingError) Error() string {
	if e.noCluster {
		return e.String() + " is not in the repository, and there is no cluster to ask"
	}
	return e.String() + " is neither in the repository nor in the cluster"
}

// Is reports an object that only a cluster could have given as [ErrNotExpanded].
func (e *MissingError) Is(target error) bool { return e.noCluster && target == ErrNotExpanded }

// notExpanded is an [ErrNotExpanded] that reads as its cause alone.
type notExpanded struct{ error }

func (e notExpanded) Unwrap() []error { return []error{e.error, ErrNotExpanded} }

func notExpandedf(format string, args ...any) error { return notExpanded{fmt.Errorf(format, args...)} }

// placed gives an error a place, unless it has one.
func placed(source manifest.Source, err error) error {
	if _, has := errors.AsType[*manifest.Error](err); has || err == nil {
		return err
	}
	return &manifest.Error{Source: source, Err: err}
}
