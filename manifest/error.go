package manifest

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/thole-dev/thole/internal/wire/fslink"
	"github.com/thole-dev/thole/manifest/internal/document"
)

var (
	// ErrKustomization marks a kustomization given as plain manifests. Package kustomize builds it.
	ErrKustomization = errors.New("this is a kustomization, which must be built")
	// ErrChart marks a Helm chart given as plain manifests. Package chart renders it.
	ErrChart = errors.New("this is a Helm chart, which must be rendered")
	// ErrSubfolders marks a folder refused under [RefuseSubfolders].
	ErrSubfolders = errors.New("the folder has manifests in subfolders")
	// ErrLimit marks input that is too large or too deeply nested, whose aliases expand too far, or whose build costs too much.
	ErrLimit = document.ErrLimit
	// ErrOutside marks a path that leads out of the file system that was given.
	ErrOutside = fslink.ErrOutside
)

// Error is a fault in an input. Its message never holds a Secret's value.
type Error struct {
	Source Source
	Err    error
}

// Error returns the place and the cause.
func (e *Error) Error() string {
	if e.Source.File == "" {
		return e.Err.Error()
	}
	return e.Source.String() + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func errorAt(source Source, format string, args ...any) error {
	return &Error{Source: source, Err: fmt.Errorf(format, args...)}
}

// fileError places err in a file, without repeating the file's name.
func fileError(file string, err error) *Error {
	if inText, ok := errors.AsType[*document.Error](err); ok {
		return &Error{Source: Source{File: file, Line: inText.Line}, Err: inText.Err}
	}
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	return &Error{Source: Source{File: file}, Err: err}
}

// joinErrors keeps a long list of faults, most likely with one cause, to a screenful.
func joinErrors(errs []error) error {
	const shown = 10
	if len(errs) == 1 {
		return errs[0]
	}
	if len(errs) > shown {
		errs = append(errs[:shown:shown], fmt.Errorf("and %d more", len(errs)-shown))
	}
	return errors.Join(errs...)
}
