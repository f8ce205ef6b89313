package kustomize

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/thole-dev/thole/internal/wire/fslink"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// mountPoint is where an fs.FS appears to kustomize. At "/", a path that
// climbs out would be cleaned into one that does not, and read another file.
const mountPoint = string(filepath.Separator) + "<files>"

func mount(name string) string { return filepath.Join(mountPoint, name) }

// unmount returns a path that is not valid for an fs.FS if name is outside the mount.
func unmount(name string) string {
	relative, err := filepath.Rel(mountPoint, name)
	if err != nil {
		return ".."
	}
	return filepath.ToSlash(relative)
}

// fileServer gives a build the files of fs, or of the disk if that is nil. It runs in the caller's process.
type fileServer struct {
	fs     fs.FS
	budget document.Budget
}

func (s *fileServer) answer(m message) reply {
	var r reply
	var err error
	if m.Read == "" {
		r.Dir, r.Base, err = s.resolve(m.Resolve)
	} else {
		r.Data, err = s.read(m.Read)
	}
	if err != nil {
		return reply{Fault: newFault(withoutPath(err))}
	}
	return r
}

func (s *fileServer) stat(name string) (fs.FileInfo, error) {
	switch {
	case s.fs == nil:
		return os.Stat(name)
	case !fs.ValidPath(unmount(name)):
		return nil, fslink.ErrOutside
	}
	return fs.Stat(s.fs, unmount(name))
}

// resolve returns the absolute folder of name, without links, and the name within it if it is a file.
// In an fs.FS, a file that is a link keeps its own place, as the files of a ConfigMap's volume must.
func (s *fileServer) resolve(name string) (dir, base string, err error) {
	info, err := s.stat(name)
	if err != nil {
		return "", "", err
	}
	if s.fs != nil {
		if dir = unmount(name); !info.IsDir() {
			dir, base = path.Dir(dir), path.Base(dir)
		}
		dir, err = fslink.Resolve(s.fs, dir)
		return mount(dir), base, err
	}
	if dir, err = filepath.Abs(name); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if !info.IsDir() {
		dir, base = filepath.Dir(dir), filepath.Base(dir)
	}
	return dir, base, err
}

func (s *fileServer) read(name string) ([]byte, error) {
	// Even to open a pipe can block for ever.
	info, err := s.stat(name)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	var file fs.File
	if s.fs == nil {
		file, err = os.Open(name)
	} else {
		file, err = s.fs.Open(unmount(name))
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return s.budget.Read(file)
}

func withoutPath(err error) error {
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		return onPath.Err
	}
	return err
}
