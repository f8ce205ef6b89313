// Package snapshot holds the files of one revision of a source, and tells cheaply whether some of them differ in another.
package snapshot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/thole-dev/thole/internal/wire/gitfetch"
)

// Snapshot is safe for concurrent use. It is closed when each of its users has released it.
type Snapshot struct {
	// ID is a commit's, or a digest of an artifact or of a folder's files.
	ID string
	// DefaultBranch is set for a commit, if its repository says.
	DefaultBranch string

	files  fs.FS
	commit *gitfetch.Commit
	folder *folder
	close  func() error
	// others counts the users beside the first.
	others atomic.Int32
}

// OfCommit takes over a commit that has files. The snapshot before may be nil.
func OfCommit(commit *gitfetch.Commit, before *Snapshot) *Snapshot {
	if before != nil && before.commit != nil {
		commit.Inherit(before.commit)
	}
	return &Snapshot{ID: commit.ID, DefaultBranch: commit.DefaultBranch, files: commit.Files, commit: commit, close: commit.Close}
}

// Of takes files that never change.
func Of(id string, files fs.FS) *Snapshot {
	return &Snapshot{ID: id, files: files, close: func() error { return nil }}
}

// Files returns the files, for one piece of work.
func (s *Snapshot) Files() fs.FS { return gitfetch.Anew(s.files) }

// Retain adds a user.
func (s *Snapshot) Retain() *Snapshot {
	s.others.Add(1)
	return s
}

// Release takes a user away. It does nothing to nil.
func (s *Snapshot) Release() {
	if s != nil && s.others.Add(-1) < 0 {
		_ = s.close() // Nothing was written.
	}
}

// Digest is what a reader would find at some paths.
type Digest [sha256.Size]byte

// Digest covers a file's content, a link's target, whether a path exists and, for a
// path that ends in a slash, the names in that folder. Known saves work among several calls.
func (s *Snapshot) Digest(paths []string, known map[string]string) Digest {
	hash := sha256.New()
	for _, name := range paths {
		found, ok := known[name]
		if !ok {
			if found = s.describe(name); known != nil {
				known[name] = found
			}
		}
		_, _ = io.WriteString(hash, found+"\x00") // A hash takes all.
	}
	return Digest(hash.Sum(nil))
}

func (s *Snapshot) describe(name string) string {
	name, listed := strings.CutSuffix(name, "/")
	if s.folder != nil {
		return s.folder.describe(name, listed)
	}
	files := s.Files()
	info, err := fs.Lstat(files, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return ""
	case err != nil:
		return err.Error()
	case !info.IsDir() && s.commit != nil:
		return info.Mode().Type().String() + string(gitfetch.FileID(info))
	case info.Mode()&fs.ModeSymlink != 0:
		return fmt.Sprint(fs.ReadLink(files, name))
	case !info.IsDir():
		return fmt.Sprint(hashFile(files, name))
	case !listed:
		return "folder"
	}
	return listing(fs.ReadDir(files, name))
}

func listing(entries []fs.DirEntry, err error) string {
	hash := sha256.New()
	for _, entry := range entries {
		fmt.Fprintf(hash, "%s\x00%d\x00", entry.Name(), entry.Type())
	}
	return fmt.Sprint(string(hash.Sum(nil)), err)
}
