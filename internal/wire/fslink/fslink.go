// Package fslink resolves symbolic links within an fs.FS.
package fslink

import (
	"errors"
	"io/fs"
	"path"
	"strings"
)

// ErrOutside says that a path, or a link on it, leaves the file system.
var ErrOutside = errors.New("the path leads outside the files given")

// Resolve returns name without links. A file system that cannot read links has none.
func Resolve(fsys fs.FS, name string) (string, error) {
	const maxLinks = 40
	resolved, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		if !fs.ValidPath(next) {
			return "", ErrOutside
		}
		target, err := fs.ReadLink(fsys, next)
		switch {
		case err != nil:
			resolved = next
			continue
		case path.IsAbs(target):
			return "", ErrOutside
		case links == maxLinks:
			return "", errors.New("too many links")
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved, nil
}
