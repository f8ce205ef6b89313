package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// ErrMoved says that a file is no longer as the snapshot has it.
var ErrMoved = errors.New("it was changed while it was being read")

const (
	// A folder is a new revision once it has stood still for stillFor, since files are not written at once.
	stillFor, attempts = 200 * time.Millisecond, 25
	// clockStep is the coarsest that a file system's times are. A file that is this young may change again under the same time.
	clockStep = 2 * time.Second
	// maxHashed bounds the files that are told apart by their content. Larger ones go by their size and time.
	maxHashed = 64 << 20
)

// folder is what a walk has found on disk. The files themselves are read from there when they are needed.
type folder struct {
	entries map[string]entry
	walked  time.Time
}

type entry struct {
	// info is nil if the entry could not be looked at.
	info fs.FileInfo
	// content is a digest of a file or of a folder's names, a link's target, or an error.
	content string
}

// OfFolder returns nil if the folder is as in the snapshot before, which may be nil.
func OfFolder(ctx context.Context, dir string, before *Snapshot) (*Snapshot, error) {
	last, err := walkFolder(ctx, dir, before)
	if err != nil {
		return nil, err
	}
	if before != nil && last.ID == before.ID && last.folder.sameFiles(before.folder) {
		last.Release()
		return nil, nil //nolint:nilnil // Nothing is new.
	}
	for range attempts {
		var next *Snapshot
		if err = conn.Sleep(ctx, stillFor); err == nil {
			next, err = walkFolder(ctx, dir, last)
		}
		if last.Release(); err != nil || next.ID == last.ID {
			return next, err
		}
		last = next
	}
	last.Release()
	return nil, fmt.Errorf("%s keeps changing", dir)
}

func walkFolder(ctx context.Context, dir string, before *Snapshot) (*Snapshot, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	w := walk{folder: &folder{entries: map[string]entry{}, walked: time.Now()}, before: &folder{}, files: root.FS(), id: sha256.New()}
	if before != nil {
		w.before = before.folder
	}
	if w.visit(ctx, "."); ctx.Err() != nil {
		return nil, errors.Join(context.Cause(ctx), root.Close())
	}
	return &Snapshot{ID: hex.EncodeToString(w.id.Sum(nil)[:20]), files: w.files, folder: w.folder, close: root.Close}, nil
}

type walk struct {
	*folder
	before *folder
	files  fs.FS
	id     hash.Hash
}

// visit fails on nothing: what cannot be read matters only to an application that reads it.
func (w *walk) visit(ctx context.Context, name string) {
	var e entry
	var err error
	var inside []fs.DirEntry
	e.info, err = fs.Lstat(w.files, name)
	switch old := w.before.entries[name]; {
	case err != nil:
	case e.info.IsDir():
		inside, err = fs.ReadDir(w.files, name)
		e.content = listing(inside, nil)
	case e.info.Mode()&fs.ModeSymlink != 0:
		e.content, err = fs.ReadLink(w.files, name)
	case !e.info.Mode().IsRegular():
	case e.info.Size() > maxHashed:
		e.content = fmt.Sprint(e.info.Size(), e.info.ModTime().UnixNano())
	case sameFile(e.info, old.info) && w.before.walked.Sub(e.info.ModTime()) > clockStep:
		e.content = old.content
	default:
		e.content, err = hashFile(w.files, name)
	}
	if err != nil {
		e = entry{content: err.Error()}
	}
	w.entries[name] = e
	fmt.Fprintf(w.id, "%q %q\n", name, e.content)
	for _, child := range inside {
		if child.Name() != ".git" && ctx.Err() == nil {
			w.visit(ctx, path.Join(name, child.Name()))
		}
	}
}

func hashFile(files fs.FS, name string) (string, error) {
	file, err := files.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return string(sum.Sum(nil)), err
}

func sameFile(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && (a.IsDir() || a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()))
}

// sameFiles tells a folder from a copy of it, which may outlive it.
func (f *folder) sameFiles(other *folder) bool {
	for name, e := range f.entries {
		if !sameFile(e.info, other.entries[name].info) {
			return false
		}
	}
	return true
}

func (f *folder) describe(name string, listed bool) string {
	switch e := f.entries[name]; {
	case e.info == nil:
		return e.content
	case e.info.IsDir() && !listed:
		return "folder"
	default:
		return e.info.Mode().Type().String() + e.content
	}
}

// Check returns [ErrMoved] if what has just been read at the paths may not be of this snapshot. That cannot happen to a commit.
func (s *Snapshot) Check(paths []string) error {
	if s.folder == nil {
		return nil
	}
	for _, name := range paths {
		name, listed := strings.CutSuffix(name, "/")
		e, known := s.folder.entries[name]
		// A path that leads through a link is checked under its real name.
		if !known {
			continue
		}
		now, _ := fs.Lstat(s.files, name) // A file that is gone is another.
		if e.info != nil && (!sameFile(now, e.info) || listed && now.IsDir() && listing(fs.ReadDir(s.files, name)) != e.content) {
			return fmt.Errorf("%s: %w", name, ErrMoved)
		}
	}
	return nil
}
