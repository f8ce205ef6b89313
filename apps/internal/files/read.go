// Package files makes views of a source's files. None reads ahead, so an application costs only what it reads itself.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/thole-dev/thole/manifest"
)

// maxFile bounds a file that is read whole.
const maxFile = 64 << 20

// Read returns a regular file of at most 64 MiB.
func Read(fsys fs.FS, name string) ([]byte, error) {
	// Even to open a pipe can block for ever.
	if info, err := fs.Stat(fsys, name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: name, Err: errors.New("not a regular file")}
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s: %w: the file is larger than %d MiB", name, manifest.ErrLimit, maxFile>>20)
	}
	return data, err
}

// Join returns the path that name has from the folder dir, or from the root if it begins with a slash.
func Join(dir, name string) (string, error) {
	if strings.HasPrefix(name, "/") {
		dir = "."
	}
	joined := path.Join(dir, strings.TrimLeft(name, "/"))
	if !fs.ValidPath(joined) {
		return "", fmt.Errorf("%s: %w", name, manifest.ErrOutside)
	}
	return joined, nil
}

// Within returns the path of name from dir, if it is dir or lies beneath it.
func Within(dir, name string) (string, bool) {
	switch dir {
	case name:
		return ".", true
	case ".":
		return name, true
	}
	return strings.CutPrefix(name, dir+"/")
}

func notExist(name string) error { return &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist} }

// info describes a file or folder that a view makes up.
type info struct {
	name string
	size int
	mode fs.FileMode
}

func folderInfo(name string) info { return info{name: name, mode: fs.ModeDir} }

func (i info) Name() string      { return path.Base(i.name) }
func (i info) Size() int64       { return int64(i.size) }
func (i info) Mode() fs.FileMode { return i.mode | 0o555 }
func (i info) IsDir() bool       { return i.mode.IsDir() }
func (info) ModTime() time.Time  { return time.Time{} }
func (info) Sys() any            { return nil }

// file is an open file or folder that a view makes up. A folder is listed by the view's ReadDir.
type file struct {
	*bytes.Reader
	about info
}

func newFile(name string, data []byte) fs.File {
	return file{bytes.NewReader(data), info{name: name, size: len(data)}}
}

func (f file) Stat() (fs.FileInfo, error) { return f.about, nil }
func (file) Close() error                 { return nil }
