package files

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
)

// Recorder notes every path that is opened, listed or looked for.
type Recorder struct {
	fs fs.FS

	mu   sync.Mutex
	seen map[string]bool
}

// Record returns a recorder of the file system.
func Record(fsys fs.FS) *Recorder { return &Recorder{fs: fsys, seen: map[string]bool{}} }

// Paths returns the paths, sorted. A folder that was listed ends in a slash.
func (r *Recorder) Paths() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.seen))
}

// note records a path, and those that the links on it lead to.
func (r *Recorder) note(name, suffix string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	const maxLinks = 40
	for range maxLinks {
		if r.seen[name+suffix] || !fs.ValidPath(name) {
			return
		}
		r.seen[name+suffix] = true
		steps := strings.Split(name, "/")
		for i := range steps {
			link := path.Join(steps[:i+1]...)
			if target, err := fs.ReadLink(r.fs, link); err == nil {
				r.seen[link], name = true, path.Join(path.Dir(link), target, path.Join(steps[i+1:]...))
				break
			}
		}
	}
}

// Open implements [fs.FS].
func (r *Recorder) Open(name string) (fs.File, error) {
	r.note(name, "")
	return r.fs.Open(name)
}

// Stat implements [fs.StatFS].
func (r *Recorder) Stat(name string) (fs.FileInfo, error) {
	r.note(name, "")
	return fs.Stat(r.fs, name)
}

// ReadDir implements [fs.ReadDirFS].
func (r *Recorder) ReadDir(name string) ([]fs.DirEntry, error) {
	r.note(name, "/")
	return fs.ReadDir(r.fs, name)
}

// ReadLink implements [fs.ReadLinkFS].
func (r *Recorder) ReadLink(name string) (string, error) {
	target, err := fs.ReadLink(r.fs, name)
	if err == nil {
		r.note(name, "")
	}
	return target, err
}

// Lstat implements [fs.ReadLinkFS].
func (r *Recorder) Lstat(name string) (fs.FileInfo, error) {
	r.note(name, "")
	return fs.Lstat(r.fs, name)
}
