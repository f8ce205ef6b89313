package gitfetch

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/storer"
)

const (
	maxLinks      = 40
	maxLinkLength = 4096
	// maxEntries bounds what is listed: a few small trees that name each other can stand for billions of files.
	maxEntries = 1_000_000
)

var (
	errLeaves    = errors.New("a link leads out of the repository")
	errLoop      = errors.New("too many links")
	errSubmodule = errors.New("this is a submodule, and submodules are not fetched")
	errTooMany   = errors.New("the commit has more than a million files")
	errNotFolder = errors.New("not a folder")
)

// treeFS is the tree of a commit. Links resolve within it.
type treeFS struct {
	*contents
	root   plumbing.Hash
	listed atomic.Int64
}

// Anew returns a commit's files for one more reader, who may list as many as the first. Any other file system is returned as it is.
func Anew(files fs.FS) fs.FS {
	if t, ok := files.(*treeFS); ok {
		return &treeFS{contents: t.contents, root: t.root}
	}
	return files
}

// contents is what the readers of one commit share.
type contents struct {
	// mu guards the rest. go-git's stores, and the readers that they hand out, are for one goroutine at a time.
	mu    sync.Mutex
	store storer.EncodedObjectStorer
	// trees holds the folders that were read, and inherited those that were read in the commit before.
	trees, inherited map[plumbing.Hash][]object.TreeEntry
}

// Inherit saves reading the folders again that are the same as in another commit.
func (c *Commit) Inherit(other *Commit) {
	mine, ok := c.Files.(*treeFS)
	if theirs, both := other.Files.(*treeFS); ok && both {
		theirs.mu.Lock()
		trees := maps.Clone(theirs.trees)
		theirs.mu.Unlock()
		mine.mu.Lock()
		defer mine.mu.Unlock()
		mine.inherited = trees
	}
}

// FileID returns git's ID for the content of a file of a [Commit], or nil for any other file.
func FileID(file fs.FileInfo) []byte {
	if i, ok := file.(info); ok {
		return i.entry.Hash[:]
	}
	return nil
}

var (
	_ fs.StatFS     = (*treeFS)(nil)
	_ fs.ReadLinkFS = (*treeFS)(nil)
)

func (t *treeFS) tree(entry object.TreeEntry) ([]object.TreeEntry, error) {
	if entry.Mode == filemode.Submodule {
		// Taking it for an empty folder would prune what it holds.
		return nil, errSubmodule
	}
	if entry.Mode != filemode.Dir {
		return nil, errNotFolder
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if entries, ok := t.trees[entry.Hash]; ok {
		return entries, nil
	}
	entries, ok := t.inherited[entry.Hash]
	if !ok {
		tree, err := object.GetTree(t.store, entry.Hash)
		if err != nil {
			return nil, err
		}
		entries = tree.Entries
		slices.SortFunc(entries, func(a, b object.TreeEntry) int { return strings.Compare(a.Name, b.Name) })
	}
	if t.trees == nil {
		t.trees = map[plumbing.Hash][]object.TreeEntry{}
	}
	t.trees[entry.Hash] = entries
	return entries, nil
}

func (t *treeFS) find(name string, followLast bool) (object.TreeEntry, error) {
	var none object.TreeEntry
	if !fs.ValidPath(name) {
		return none, fs.ErrInvalid
	}
	trail := []object.TreeEntry{{Mode: filemode.Dir, Hash: t.root}}
	for rest, links := strings.Split(name, "/"), 0; len(rest) > 0; {
		step := rest[0]
		rest = rest[1:]
		switch {
		case step == "." || step == "":
			continue
		case step == ".." && len(trail) == 1:
			return none, errLeaves
		case step == "..":
			trail = trail[:len(trail)-1]
			continue
		}
		tree, err := t.tree(trail[len(trail)-1])
		if err != nil {
			return none, err
		}
		i, ok := slices.BinarySearchFunc(tree, step, func(e object.TreeEntry, name string) int { return strings.Compare(e.Name, name) })
		if !ok {
			return none, fs.ErrNotExist
		}
		entry := tree[i]
		if entry.Mode != filemode.Symlink || len(rest) == 0 && !followLast {
			trail = append(trail, entry)
			continue
		}
		target, err := t.target(entry)
		switch links++; {
		case err != nil:
			return none, err
		case path.IsAbs(target):
			return none, errLeaves
		case links > maxLinks:
			return none, errLoop
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	entry := trail[len(trail)-1]
	entry.Name = path.Base(name)
	return entry, nil
}

func (t *treeFS) blob(entry object.TreeEntry) (io.ReadCloser, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	blob, err := t.store.EncodedObject(plumbing.BlobObject, entry.Hash)
	if err != nil {
		return nil, err
	}
	reader, err := blob.Reader()
	return lockedReader{reader, &t.mu}, err
}

type lockedReader struct {
	reader io.ReadCloser
	mu     *sync.Mutex
}

func (r lockedReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reader.Read(p)
}

func (r lockedReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reader.Close()
}

func (t *treeFS) target(link object.TreeEntry) (string, error) {
	if link.Mode != filemode.Symlink {
		return "", fs.ErrInvalid
	}
	blob, err := t.blob(link)
	if err != nil {
		return "", err
	}
	target, err := io.ReadAll(io.LimitReader(blob, maxLinkLength))
	return string(target), errors.Join(err, blob.Close())
}

func (t *treeFS) Stat(name string) (fs.FileInfo, error)  { return t.stat(name, true) }
func (t *treeFS) Lstat(name string) (fs.FileInfo, error) { return t.stat(name, false) }

func (t *treeFS) stat(name string, follow bool) (fs.FileInfo, error) {
	entry, err := t.find(name, follow)
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return info{t, entry}, nil
}

func (t *treeFS) ReadLink(name string) (target string, err error) {
	entry, err := t.find(name, false)
	if err == nil {
		target, err = t.target(entry)
	}
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: err}
	}
	return target, nil
}

func (t *treeFS) Open(name string) (fs.File, error) {
	file, err := t.open(name)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return file, nil
}

func (t *treeFS) open(name string) (fs.File, error) {
	entry, err := t.find(name, true)
	if err != nil {
		return nil, err
	}
	about := info{t, entry}
	if !about.IsDir() {
		blob, err := t.blob(entry)
		return file{blob, about}, err
	}
	tree, err := t.tree(entry)
	if err != nil {
		return nil, err
	}
	if t.listed.Add(int64(len(tree))) > maxEntries {
		return nil, errTooMany
	}
	return &folder{about: about, unread: tree}, nil
}

type info struct {
	files *treeFS
	entry object.TreeEntry
}

func (i info) Name() string     { return i.entry.Name }
func (i info) IsDir() bool      { return i.Mode().IsDir() }
func (info) ModTime() time.Time { return time.Time{} }
func (info) Sys() any           { return nil }

func (i info) Size() int64 {
	if i.IsDir() {
		return 0
	}
	i.files.mu.Lock()
	defer i.files.mu.Unlock()
	size, _ := i.files.store.EncodedObjectSize(i.entry.Hash) // Reading the file reports the fault.
	return size
}

func (i info) Mode() fs.FileMode {
	switch i.entry.Mode {
	case filemode.Dir, filemode.Submodule:
		return fs.ModeDir | 0o555
	case filemode.Symlink:
		return fs.ModeSymlink | 0o444
	default:
		return 0o444
	}
}

type file struct {
	io.ReadCloser
	about info
}

func (f file) Stat() (fs.FileInfo, error) { return f.about, nil }

type folder struct {
	about  info
	unread []object.TreeEntry
}

func (f *folder) Stat() (fs.FileInfo, error) { return f.about, nil }
func (*folder) Read([]byte) (int, error)     { return 0, errors.New("is a folder") }
func (*folder) Close() error                 { return nil }

func (f *folder) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.unread) {
		n = len(f.unread)
	}
	entries := make([]fs.DirEntry, n)
	for i, entry := range f.unread[:n] {
		entries[i] = fs.FileInfoToDirEntry(info{f.about.files, entry})
	}
	f.unread = f.unread[n:]
	return entries, nil
}
