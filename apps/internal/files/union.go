package files

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// Mount shows the file or folder From of a file system under the path At.
type Mount struct {
	FS       fs.FS
	From, At string
	// Merge, if set, combines a file with the one that an earlier mount has in its place.
	Merge func(earlier, later []byte) ([]byte, error)
}

// Union is a file system made of mounts. A later one's files replace an earlier one's.
type Union []Mount

func (m Mount) stat(name string) (fs.FileInfo, error) {
	if rest, ok := Within(m.At, name); ok {
		return fs.Stat(m.FS, path.Join(m.From, rest))
	}
	if _, above := Within(name, m.At); above {
		return folderInfo(name), nil
	}
	return nil, notExist(name)
}

// find returns the last mount that has the path.
func (u Union) find(name string) (int, fs.FileInfo, error) {
	for i, m := range slices.Backward(u) {
		if about, err := m.stat(name); !errors.Is(err, fs.ErrNotExist) {
			return i, about, err
		}
	}
	if name == "." {
		return 0, folderInfo(name), nil
	}
	return 0, nil, notExist(name)
}

// Stat implements [fs.StatFS].
func (u Union) Stat(name string) (fs.FileInfo, error) {
	_, about, err := u.find(name)
	if err != nil {
		return nil, err
	}
	return info{name: name, size: int(about.Size()), mode: about.Mode().Type()}, nil
}

// Open implements [fs.FS].
func (u Union) Open(name string) (fs.File, error) {
	i, about, err := u.find(name)
	if err != nil {
		return nil, err
	}
	if about.IsDir() {
		return file{bytes.NewReader(nil), folderInfo(name)}, nil
	}
	rest, _ := Within(u[i].At, name)
	data, err := Read(u[i].FS, path.Join(u[i].From, rest))
	if err == nil && u[i].Merge != nil {
		if earlier, failed := Read(u[:i], name); failed == nil {
			data, err = u[i].Merge(earlier, data)
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = failed
		}
	}
	if err != nil {
		return nil, err
	}
	return newFile(name, data), nil
}

// ReadDir implements [fs.ReadDirFS].
func (u Union) ReadDir(name string) ([]fs.DirEntry, error) {
	if _, _, err := u.find(name); err != nil {
		return nil, err
	}
	byName := map[string]fs.DirEntry{}
	for _, m := range u {
		if rest, ok := Within(m.At, name); ok {
			entries, err := fs.ReadDir(m.FS, path.Join(m.From, rest))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			for _, entry := range entries {
				byName[entry.Name()] = entry
			}
		} else if rest, ok := Within(name, m.At); ok {
			first, _, _ := strings.Cut(rest, "/")
			if about, err := u.Stat(path.Join(name, first)); err == nil {
				byName[first] = fs.FileInfoToDirEntry(about)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) }), nil
}
