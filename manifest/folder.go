package manifest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/thole-dev/thole/internal/wire/fslink"
)

// maxFolderDepth ends a loop of links on a file system that cannot tell whether two paths are one folder.
const maxFolderDepth = 64

// tree is the disk or an fs.FS. The disk is no fs.FS, which knows neither ".." nor the system's separator.
type tree interface {
	stat(name string) (fs.FileInfo, error)
	readDir(name string) ([]fs.DirEntry, error)
	open(name string) (io.ReadCloser, error)
	join(dir, name string) string
	// realPath returns the one name of a file that links may give several, or "" if os.SameFile must tell.
	realPath(name string) string
}

type diskTree struct{}

func (diskTree) stat(name string) (fs.FileInfo, error)      { return os.Stat(name) }
func (diskTree) readDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(name) }
func (diskTree) open(name string) (io.ReadCloser, error)    { return os.Open(name) }
func (diskTree) realPath(string) string                     { return "" }

// join does not clean the path: after a link, ".." is not the folder that is written before it.
func (diskTree) join(dir, name string) string {
	if dir == "." {
		return name
	}
	return strings.TrimRightFunc(dir, func(r rune) bool { return r == '/' || r == filepath.Separator }) + string(filepath.Separator) + name
}

type fsTree struct{ fs fs.FS }

func (t fsTree) stat(name string) (fs.FileInfo, error)      { return fs.Stat(t.fs, name) }
func (t fsTree) readDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(t.fs, name) }
func (t fsTree) open(name string) (io.ReadCloser, error)    { return t.fs.Open(name) }
func (fsTree) join(dir, name string) string                 { return path.Join(dir, name) }

func (t fsTree) realPath(name string) string {
	resolved, _ := fslink.Resolve(t.fs, name) // A link may lead out of os.DirFS.
	return resolved
}

func (l *loading) addTree(ctx context.Context, t tree, root string) error {
	info, err := t.stat(root)
	if err != nil {
		return fileError(root, err)
	}
	names := []string{root}
	if info.IsDir() {
		w := walker{tree: t, root: root, subfolders: l.Subfolders, skip: l.skip}
		w.seen, w.seenPaths = map[fingerprint][]fs.FileInfo{}, map[string]bool{}
		w.firstVisit(root, info)
		if err := w.walk(ctx, root, 0); err != nil {
			return err
		}
		if names = w.found; len(names) == 0 {
			l.noteEmpty(root)
		}
	} else if filepath.Base(root) == chartFile {
		return &Error{Source: Source{File: filepath.Dir(root)}, Err: ErrChart}
	} else if extension(root) == ".tgz" {
		return &Error{Source: Source{File: root}, Err: ErrChart}
	} else if isKustomization(filepath.Base(root)) {
		return &Error{Source: Source{File: root}, Err: ErrKustomization}
	} else if _, onDisk := t.(diskTree); !onDisk && !info.Mode().IsRegular() {
		// A pipe on disk is what a shell's <(…) gives. In a file system it would only block.
		return errorAt(Source{File: root}, "not a regular file")
	}
	for _, name := range names {
		f := &file{name: name, mayBeOther: info.IsDir() && isOtherTools(filepath.Base(name))}
		if err := l.addText(ctx, f, func() (io.ReadCloser, error) { return t.open(name) }); err != nil {
			return err
		}
	}
	return nil
}

// walker lists a folder's manifests. It follows links, and takes each file and folder once.
type walker struct {
	tree       tree
	root       string
	subfolders Subfolders
	skip       func(path, reason string)
	seen       map[fingerprint][]fs.FileInfo
	seenPaths  map[string]bool
	found      []string
}

// fingerprint narrows down which files os.SameFile has to be asked about.
type fingerprint struct{ size, modified int64 }

func (w *walker) firstVisit(name string, info fs.FileInfo) bool {
	if resolved := w.tree.realPath(name); resolved != "" {
		first := !w.seenPaths[resolved]
		w.seenPaths[resolved] = true
		return first
	}
	if info.Sys() == nil {
		return true
	}
	key := fingerprint{info.Size(), info.ModTime().UnixNano()}
	if slices.ContainsFunc(w.seen[key], func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
		return false
	}
	w.seen[key] = append(w.seen[key], info)
	return true
}

func (w *walker) walk(ctx context.Context, dir string, depth int) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if depth > maxFolderDepth {
		return errorAt(Source{File: dir}, "%w: folders are nested more than %d deep; is there a loop of links?", ErrLimit, maxFolderDepth)
	}
	entries, err := w.tree.readDir(dir)
	if err != nil {
		return fileError(dir, err)
	}
	if depth == 0 && isChart(entries) {
		return &Error{Source: Source{File: dir}, Err: ErrChart}
	}
	for _, entry := range entries {
		if isKustomization(entry.Name()) && !entry.IsDir() && (depth == 0 || w.subfolders == ReadSubfolders) {
			return &Error{Source: Source{File: w.tree.join(dir, entry.Name())}, Err: ErrKustomization}
		}
	}
	for _, entry := range entries {
		if err := w.visit(ctx, w.tree.join(dir, entry.Name()), entry, depth); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) visit(ctx context.Context, name string, entry fs.DirEntry, depth int) error {
	base := entry.Name()
	isLink := entry.Type()&fs.ModeSymlink != 0
	if strings.HasPrefix(base, ".") {
		w.skipHidden(name, entry)
		return nil
	}
	if !isManifest(base) && !entry.IsDir() && !isLink {
		return nil
	}
	info, err := w.tree.stat(name)
	if err != nil {
		// A broken link without an extension may stand for a folder full of manifests.
		if !isManifest(base) && (w.subfolders == SkipSubfolders || isLink && extension(base) != "") {
			return nil
		}
		if isLink && errors.Is(err, fs.ErrNotExist) {
			return errorAt(Source{File: name}, "the link's target is missing: %w", fs.ErrNotExist)
		}
		return fileError(name, err)
	}
	switch {
	case info.IsDir():
		if w.subfolders == SkipSubfolders || !w.firstVisit(name, info) {
			return nil
		}
		return w.walk(ctx, name, depth+1)
	case !isManifest(base):
		return nil
	case !info.Mode().IsRegular():
		return errorAt(Source{File: name}, "not a regular file")
	case depth > 0 && w.subfolders == RefuseSubfolders:
		return errorAt(Source{File: w.root}, "%w, such as %s", ErrSubfolders, name)
	case w.firstVisit(name, info):
		w.found = append(w.found, name)
	}
	return nil
}

func (w *walker) skipHidden(name string, entry fs.DirEntry) {
	base := entry.Name()
	// A ConfigMap volume keeps its files in ..data and links to them.
	routine := base == ".git" || strings.HasPrefix(base, "..") || strings.HasPrefix(base, "._")
	if !routine && (isManifest(base) || entry.IsDir() && w.subfolders != SkipSubfolders) {
		w.skip(name, "it is hidden")
	}
}

func extension(name string) string { return strings.ToLower(filepath.Ext(name)) }

func isManifest(base string) bool {
	ext := extension(base)
	return ext == ".yaml" || ext == ".yml" || ext == ".json"
}

func isKustomization(base string) bool {
	return base == "kustomization.yaml" || base == "kustomization.yml" || base == "Kustomization"
}

const chartFile = "Chart.yaml"

// isChart tells a chart's folder from one of manifests that happens to have a Chart.yaml among them.
func isChart(entries []fs.DirEntry) bool {
	has := func(names ...string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return slices.Contains(names, entry.Name()) })
	}
	manifests := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return isManifest(entry.Name()) && !isOtherTools(entry.Name()) && !strings.HasPrefix(entry.Name(), "values.")
	})
	return has(chartFile) && (has("templates", "charts") || !manifests)
}

// isOtherTools reports whether a file's name is one that Helm or a common tool of repositories gives its own files.
func isOtherTools(base string) bool {
	stem := strings.ToLower(strings.TrimSuffix(base, filepath.Ext(base)))
	words := strings.FieldsFunc(stem, func(r rune) bool { return r == '-' || r == '.' || r == '_' })
	if len(words) > 0 && (words[0] == "values" || words[len(words)-1] == "values") {
		return true
	}
	switch stem {
	case "chart", "requirements", "helmfile", "compose", "docker-compose", "mkdocs", "renovate",
		"package", "package-lock", "jsonnetfile", "jsonnetfile.lock", "taskfile":
		return true
	}
	return false
}
