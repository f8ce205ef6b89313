package kustomize

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// mountPoint is where an fs.FS appears to kustomize. At "/", a path that
// climbs out would be cleaned into one that does not, and read another file.
const mountPoint = string(filepath.Separator) + "<files>"

var errOutside = errors.New("the path leads outside the files given")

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
		return nil, errOutside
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
	if dir, err = m.resolve(dir); err != nil {
		return "", "", err
	}
	return filesys.ConfirmedDir(filepath.Join(mountPoint, dir)), base, nil
}

func (m mounted) resolve(dir string) (string, error) {
	const maxLinks = 40
	resolved, rest := ".", strings.Split(dir, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		if !fs.ValidPath(next) {
			return "", errOutside
		}
		target, err := fs.ReadLink(m.fs, next)
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks || path.IsAbs(target) {
			return "", errOutside
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved, nil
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
