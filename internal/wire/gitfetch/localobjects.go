package gitfetch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/helper/mount"
	"github.com/go-git/go-billy/v5/helper/polyfill"
	"github.com/go-git/go-billy/v5/memfs"
	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

// localObjects reads a repository's objects, and those that it borrows from others: git's alternates.
type localObjects struct {
	storer.EncodedObjectStorer // The repository's own, for the methods that write.

	cache   cache.Object
	folders []string
	stores  []storer.EncodedObjectStorer
	// unreadable tells of a lender that is gone. As in git, that matters only when an object is missing.
	unreadable error
}

// add adds a folder of objects, and then those that it borrows from.
func (l *localObjects) add(folder string) error {
	folder, err := filepath.EvalSymlinks(folder)
	if err != nil || slices.Contains(l.folders, folder) {
		return err
	}
	// go-git takes the folder's parent, and would follow the alternates itself if it could see them.
	parent := polyfill.New(mount.New(memfs.New(), "objects", osfs.New(folder)))
	store := filesystem.NewStorageWithOptions(maintained{parent}, l.cache, filesystem.Options{AlternatesFS: memfs.New(), LargeObjectThreshold: largeObject})
	l.folders, l.stores = append(l.folders, folder), append(l.stores, store)
	l.EncodedObjectStorer = l.stores[0]

	alternates, err := os.ReadFile(filepath.Join(folder, "info", "alternates"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for line := range strings.Lines(string(alternates)) {
		if line = strings.TrimRight(line, "\r\n"); line == "" || line[0] == '#' {
			continue
		}
		if unquoted, err := strconv.Unquote(line); err == nil && line[0] == '"' {
			line = unquoted
		}
		if lender, err := realPath(folder, line); err != nil {
			// This must not wrap fs.ErrNotExist, which would say that the commit has no such file.
			l.unreadable = errors.New("the repository borrows objects from a folder that cannot be read: " + err.Error())
		} else if err := l.add(lender); err != nil {
			return err
		}
	}
	return nil
}

func (l *localObjects) EncodedObject(kind plumbing.ObjectType, hash plumbing.Hash) (plumbing.EncodedObject, error) {
	for _, store := range l.stores {
		if found, err := store.EncodedObject(kind, hash); !errors.Is(err, plumbing.ErrObjectNotFound) {
			return found, err
		}
	}
	switch {
	case l.unreadable != nil:
		return nil, l.unreadable
	case kind == plumbing.BlobObject || kind == plumbing.TreeObject:
		return nil, errors.New("the repository lacks this part of the commit; a partial clone has only what was checked out in it")
	}
	return nil, plumbing.ErrObjectNotFound
}

func (l *localObjects) EncodedObjectSize(hash plumbing.Hash) (int64, error) {
	for _, store := range l.stores {
		if size, err := store.EncodedObjectSize(hash); !errors.Is(err, plumbing.ErrObjectNotFound) {
			return size, err
		}
	}
	return 0, plumbing.ErrObjectNotFound
}

func (l *localObjects) IterEncodedObjects(kind plumbing.ObjectType) (storer.EncodedObjectIter, error) {
	var all []storer.EncodedObjectIter
	for _, store := range l.stores {
		objects, err := store.IterEncodedObjects(kind)
		if err != nil {
			storer.NewMultiEncodedObjectIter(all).Close()
			return nil, err
		}
		all = append(all, objects)
	}
	return storer.NewMultiEncodedObjectIter(all), nil
}

// maintained shows the packs that "git maintenance" names loose-ID as pack-ID, the only name that go-git knows.
type maintained struct{ billy.Filesystem }

func (m maintained) ReadDir(path string) ([]fs.FileInfo, error) {
	files, err := m.Filesystem.ReadDir(path)
	for i, file := range files {
		files[i] = namedAsPack{file}
	}
	return files, err
}

func (m maintained) Open(path string) (billy.File, error) {
	file, err := m.Filesystem.Open(path)
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(path, "pack-") {
		return m.Filesystem.Open(strings.Replace(path, "pack-", "loose-", 1))
	}
	return file, err
}

type namedAsPack struct{ fs.FileInfo }

func (n namedAsPack) Name() string { return strings.Replace(n.FileInfo.Name(), "loose-", "pack-", 1) }
