package kustomize

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"

	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/manifest/internal/fslink"
)

// mountPoint is where an fs.FS appears to kustomize. At "/", a path that
// climbs out would be cleaned into one that does not, and read another file.
const mountPoint = string(filepath.Separator) + "<files>"

// mounted is an fs.FS as a read-only file system of kustomize's.
type mounted struct{ fs fs.FS }

// unmount returns a path that is not valid for an fs.FS if name is outside the mount.
func unmount(name string) string {
	relative, err := filepath.Rel(mountPoint, name)
	if err != nil {
		return ".."
	}
	return filepath.ToSlash(relative)
}

func (m mounted) stat(name string) (fs.FileInfo, error) {
	if !fs.ValidPath(unmount(name)) {
		return nil, fslink.ErrOutside
	}
	return fs.Stat(m.fs, unmount(name))
}

// CleanedAbs resolves links to folders, as on disk, but leaves a file its name: a kustomization is known by it.
func (m mounted) CleanedAbs(name string) (filesys.ConfirmedDir, string, error) {
	info, err := m.stat(name)
	if err != nil {
		return "", "", err
	}
	dir, base := unmount(name), ""
	if !info.IsDir() {
		dir, base = path.Dir(dir), path.Base(dir)
	}
	if dir, err = fslink.Resolve(m.fs, dir); err != nil {
		return "", "", err
	}
	return filesys.ConfirmedDir(filepath.Join(mountPoint, dir)), base, nil
}

func (m mounted) Open(name string) (filesys.File, error) {
	if _, err := m.stat(name); err != nil {
		return nil, err
	}
	file, err := m.fs.Open(unmount(name))
	if err != nil {
		return nil, err
	}
	return readOnlyFile{file}, nil
}

func (m mounted) IsDir(name string) bool {
	info, err := m.stat(name)
	return err == nil && info.IsDir()
}

func (m mounted) Exists(name string) bool {
	_, err := m.stat(name)
	return err == nil
}

func (m mounted) ReadFile(name string) ([]byte, error) { return fs.ReadFile(m.fs, unmount(name)) }

// A build neither lists folders nor writes.

func (mounted) ReadDir(string) ([]string, error)     { return nil, errors.ErrUnsupported }
func (mounted) Glob(string) ([]string, error)        { return nil, errors.ErrUnsupported }
func (mounted) Walk(string, filepath.WalkFunc) error { return errors.ErrUnsupported }
func (mounted) Create(string) (filesys.File, error)  { return nil, errors.ErrUnsupported }
func (mounted) Mkdir(string) error                   { return errors.ErrUnsupported }
func (mounted) MkdirAll(string) error                { return errors.ErrUnsupported }
func (mounted) RemoveAll(string) error               { return errors.ErrUnsupported }
func (mounted) WriteFile(string, []byte) error       { return errors.ErrUnsupported }

type readOnlyFile struct{ fs.File }

func (readOnlyFile) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }
