package kustomize

import (
	"errors"
	"io/fs"

	"github.com/thole-dev/thole/manifest"
)

// The caller's process sends the child a job. The child then sends messages, each of which
// gets a reply, until one holds the result. It reads every file in this way.

const workName = "kustomize"

type job struct {
	// Dir is an absolute path without links, or a git URL. Shown is what the user calls it.
	Dir, Shown string
	Confined   bool
	AnyFile    bool
	TempDir    string
	// Files and Bases are what has been fetched for a confined build, by address: a file's content, and a base's folder.
	Files map[string][]byte
	Bases map[string]string
}

// message asks to resolve a path, to read or decrypt a file or to render a chart, or ends the build.
type message struct {
	Resolve, Read string
	// Decrypt is the name of an encrypted file, and Data its content.
	Decrypt string
	Data    []byte
	Chart   *chartRequest
	Result  *result
}

type reply struct {
	// Base is empty if the path is a folder.
	Dir, Base string
	Data      []byte
	Documents []manifest.Rendered
	Fault     *fault
}

type result struct {
	Rendering manifest.Rendering
	Fault     *fault
	Source    manifest.Source
	// Needs is set if the fault is only that these have not been fetched.
	Needs []need
}

// fault is an error on its way between the processes. It still answers [errors.Is] for the sentinels.
type fault struct {
	Message  string
	Sentinel string
}

var sentinels = []error{ErrRemote, manifest.ErrLimit, manifest.ErrOutside, fs.ErrNotExist, fs.ErrPermission}

func newFault(err error) *fault {
	if err == nil {
		return nil
	}
	f := &fault{Message: err.Error()}
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Sentinel = sentinel.Error()
		}
	}
	return f
}

func (f *fault) Error() string { return f.Message }

func (f *fault) Unwrap() error {
	for _, sentinel := range sentinels {
		if sentinel.Error() == f.Sentinel {
			return sentinel
		}
	}
	return nil
}
