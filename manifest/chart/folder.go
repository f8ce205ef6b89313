package chart

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"helm.sh/helm/v4/pkg/ignore"

	"github.com/thole-dev/thole/internal/wire/fslink"
	"github.com/thole-dev/thole/manifest"
)

// location is a file or folder in a file system, or on disk if that is nil.
// As with Helm, a link on disk may lead anywhere. One in a file system must stay within it.
type location struct {
	fs   fs.FS
	path string
}

// join takes a slash-separated path, which may be absolute or climb.
func (l location) join(name string) location {
	switch {
	case path.IsAbs(name) || filepath.IsAbs(name):
		return location{l.fs, name}
	case l.fs == nil:
		return location{nil, filepath.Join(l.path, filepath.FromSlash(name))}
	}
	return location{l.fs, path.Join(l.path, name)}
}

// resolve returns a file system and a name by which to read the location.
func (l location) resolve() (fs.FS, string, error) {
	if l.fs == nil {
		return disk{}, l.path, nil
	}
	if !fs.ValidPath(l.path) {
		return nil, "", manifest.ErrOutside
	}
	name, err := fslink.Resolve(l.fs, l.path)
	return l.fs, name, err
}

// disk takes the system's own paths, which an [os.DirFS] does not.
type disk struct{}

func (disk) Open(name string) (fs.File, error)     { return os.Open(name) }
func (disk) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

func (l location) fail(err error) error { return errorAt(manifest.Source{File: l.path}, err) }

func (l location) stat() (fs.FileInfo, error) {
	files, name, err := l.resolve()
	if err != nil {
		return nil, err
	}
	return fs.Stat(files, name)
}

func (l location) read(limits *limits) ([]byte, error) {
	files, name, err := l.resolve()
	if err != nil {
		return nil, l.fail(err)
	}
	// Even to open a pipe can block for ever.
	info, err := fs.Stat(files, name)
	if err != nil {
		return nil, l.fail(err)
	} else if !info.Mode().IsRegular() {
		return nil, l.fail(errors.New("not a regular file"))
	}
	file, err := files.Open(name)
	if err != nil {
		return nil, l.fail(err)
	}
	defer file.Close()
	data, err := limits.read(file, info.Size())
	if err != nil {
		return nil, l.fail(err)
	}
	return data, nil
}

// folderReader collects the files of a chart's folder that its .helmignore lets through.
type folderReader struct {
	top    location
	rules  *ignore.Rules
	limits *limits
	files  map[string][]byte
}

func readFolder(ctx context.Context, top location, limits *limits) (map[string][]byte, error) {
	// A folder that was named by mistake may be huge.
	if _, err := top.join(chartFile).stat(); errors.Is(err, fs.ErrNotExist) {
		return nil, top.fail(errNoChartFile)
	}
	text, err := top.join(ignore.HelmIgnore).read(limits)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := ignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, top.join(ignore.HelmIgnore).fail(err)
	}
	rules.AddDefaults()
	r := folderReader{top: top, rules: rules, limits: limits, files: map[string][]byte{}}
	return r.files, r.walk(ctx, ".", 0)
}

func (r folderReader) walk(ctx context.Context, dir string, depth int) error {
	at := r.top.join(dir)
	if depth > maxNesting {
		return at.fail(errTooDeep)
	}
	files, resolved, err := at.resolve()
	if err != nil {
		return at.fail(err)
	}
	entries, err := fs.ReadDir(files, resolved)
	if err != nil {
		return at.fail(err)
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if err := errors.Join(context.Cause(ctx), r.limits.countEntry()); err != nil {
			return r.top.fail(err)
		}
		if err := r.visit(ctx, name, entry, depth); err != nil {
			return err
		}
	}
	return nil
}

func (r folderReader) visit(ctx context.Context, name string, entry fs.DirEntry, depth int) error {
	at := r.top.join(name)
	info, err := entry.Info()
	// A link that is ignored may be broken.
	if err == nil && entry.Type()&fs.ModeSymlink != 0 && !r.rules.Ignore(name, info) {
		info, err = at.stat()
	}
	switch {
	case err != nil:
		return at.fail(err)
	// Git's own files would make another chart of each commit and fetch.
	case r.rules.Ignore(name, info), entry.Name() == ".git":
		return nil
	case info.IsDir():
		return r.walk(ctx, name, depth+1)
	}
	data, err := at.read(r.limits)
	r.files[name] = withoutMark(data)
	return err
}
