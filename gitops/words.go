package gitops

import (
	"hash/maphash"
	"io"
	"io/fs"
	"path"
	"strings"
)

// words is a set of names.
type words map[uint64]struct{}

func (w words) has(word string) bool {
	_, ok := w[maphash.String(seed, word)]
	return ok
}

// wordReader collects the words of files, up to a limit. What cannot be read names nothing.
type wordReader struct {
	files fs.FS
	found words
	seen  map[string]bool
	bytes int
}

const mostWordBytes, mostWordFiles = 16 << 20, 30_000

func newWordReader(files fs.FS) *wordReader {
	return &wordReader{files: files, found: words{}, seen: map[string]bool{}}
}

func (r *wordReader) full() bool { return r.bytes >= mostWordBytes || len(r.seen) >= mostWordFiles }

// read takes a file, or all beneath a folder.
func (r *wordReader) read(top string) {
	_ = fs.WalkDir(r.files, top, func(name string, entry fs.DirEntry, _ error) error {
		switch {
		case r.full():
			return fs.SkipAll
		case entry == nil:
		case entry.IsDir() && (r.seen[name] || entry.Name() == ".git"):
			return fs.SkipDir
		case entry.Type().IsRegular() && !r.seen[name]:
			r.readFile(name)
		}
		r.seen[name] = true
		return nil
	})
}

func (r *wordReader) readFile(name string) {
	file, err := r.files.Open(name)
	if err != nil {
		return
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, int64(mostWordBytes-r.bytes)))
	r.bytes += len(text)
	between := func(c rune) bool { return c <= ' ' || strings.ContainsRune(`"',[]{}`, c) }
	for word := range strings.FieldsFuncSeq(string(text), between) {
		r.found[maphash.String(seed, word)] = struct{}{}
	}
}

// wordsIn returns those in the files at the paths, and in all beneath the folders that hold them: a reading stops at its first fault.
func wordsIn(files fs.FS, paths []string) words {
	r := newWordReader(files)
	for _, name := range paths {
		if info, err := fs.Stat(files, name); err != nil || info.IsDir() || path.Base(name) == ".sourceignore" {
			continue
		}
		if dir := path.Dir(name); dir != "." {
			name = dir
		}
		r.read(name)
	}
	return r.found
}

// allWordsIn returns nil if there are too many files.
func allWordsIn(files fs.FS) words {
	r := newWordReader(files)
	if r.read("."); r.full() {
		return nil
	}
	return r.found
}
