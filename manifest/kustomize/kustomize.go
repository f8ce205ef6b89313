// Package kustomize builds kustomizations into objects, as "kubectl kustomize" does.
// It is apart from package manifest so that only its users link kustomize.
//
// Each build runs in a second process of the program, so that it can be stopped and is bounded in time and memory.
// That process ends while this package is initialized: it never reaches the program's main function.
package kustomize

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/thole-dev/thole/internal/wire/child"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Folder is a kustomization, as an input of [manifest.Load]. Plugins are refused.
// An object's source is the resource file that it began in, where that is certain, and else the kustomization.
type Folder struct {
	// Path is the folder that holds the kustomization. Without FS it is on disk or a git URL, and as
	// with kubectl the kustomization may name remote files and bases, the latter fetched with git.
	Path string
	// FS, if set, holds Path, and suits a kustomization that is not trusted: the build reads nothing else, uses
	// no network and runs no program. So it refuses remote files and bases without Remotes.
	// To keep links inside a folder on disk, take FS from [os.Root].
	FS fs.FS
	// Decrypter decrypts the SOPS files that kustomize must see in the clear: patches, and the files of a
	// secretGenerator. Encrypted resources go through the build as they are, and are left to the loader's own Decrypter.
	Decrypter manifest.Decrypter
	// AnyFile lets a kustomization name files outside its own folder, as Flux does. It takes FS, which they must still be in.
	AnyFile bool
	// Charts may be nil. A kustomization's helmCharts are rendered by package chart, with no helm program.
	Charts *Charts
	// Remotes, if set, fetch the remote files and bases of a folder in FS.
	Remotes *Remotes
}

// Build loads the [Folder] dir on disk.
func Build(ctx context.Context, dir string) ([]manifest.Object, error) {
	return manifest.Loader{}.Load(ctx, Folder{Path: dir})
}

// BuildFS loads the [Folder] dir of fsys.
func BuildFS(ctx context.Context, fsys fs.FS, dir string) ([]manifest.Object, error) {
	return manifest.Loader{}.Load(ctx, Folder{Path: dir, FS: fsys})
}

// KeepProcesses returns a context under which the builds of a [Folder] with an FS use each other's processes, one
// build at a time. Starting a process costs many times what a small build does. A process that has
// had nothing to do for two seconds ends, and stop ends them all.
func KeepProcesses(ctx context.Context) (_ context.Context, stop func()) { return child.WithPool(ctx) }

// Render builds the kustomization. If ctx ends, the build is killed.
func (f Folder) Render(ctx context.Context) (manifest.Rendering, error) {
	files, job, err := f.open()
	if err != nil {
		return manifest.Rendering{}, &manifest.Error{Source: manifest.Source{File: job.Shown}, Err: err}
	}
	if f.FS == nil {
		// A build that is killed cannot remove its clones. One without remote bases needs no folder for them.
		job.TempDir, _ = os.MkdirTemp("", "thole-kustomize-")
		defer os.RemoveAll(job.TempDir)
	}
	fetched, budget := mounts{f.FS, map[string]fs.FS{}}, &document.Budget{}
	for {
		rendering, needs, err := f.build(ctx, files, job)
		if len(needs) == 0 || f.Remotes == nil {
			return rendering, err
		}
		for _, n := range needs {
			if err := f.Remotes.fetch(ctx, n, &job, fetched, budget); err != nil {
				return manifest.Rendering{}, &manifest.Error{Source: n.Source, Err: err}
			}
		}
		f.FS, files = fetched, &fileServer{fs: fetched}
	}
}

// build runs the job once. With the error it says what would have to be fetched, if that is all that is wrong.
func (f Folder) build(ctx context.Context, files *fileServer, job job) (manifest.Rendering, []need, error) {
	var done result
	secrets := decryptions{with: f.Decrypter}
	charts := chartServer{Folder: f, secrets: &secrets}
	run := child.Run
	// Only a confined build leaves nothing behind in its process.
	if job.Confined {
		run = child.RunInPool
	}
	err := run(ctx, workName, func(c child.Conn) error {
		for err := c.Encode(job); ; {
			var m message
			if err == nil {
				err = c.Decode(&m)
			}
			if err != nil {
				return err
			}
			if m.Result != nil {
				done = *m.Result
				return nil
			}
			switch {
			case m.Decrypt != "":
				err = c.Encode(secrets.answer(ctx, m))
			case m.Chart != nil:
				err = c.Encode(charts.answer(ctx, m.Chart))
			default:
				err = c.Encode(files.answer(m))
			}
		}
	})
	if err != nil {
		return manifest.Rendering{}, nil, &manifest.Error{Source: manifest.Source{File: job.Shown}, Err: err}
	}
	if charts.failed != nil {
		return manifest.Rendering{}, nil, charts.failed
	}
	if done.Fault != nil {
		return manifest.Rendering{}, done.Needs, &manifest.Error{Source: done.Source, Err: secrets.explain(done.Fault)}
	}
	done.Rendering.Decrypted = secrets.values
	return done.Rendering, nil, nil
}

func (f Folder) open() (*fileServer, job, error) {
	files := &fileServer{fs: f.FS}
	j := job{Dir: f.Path, Shown: withoutCredentials(f.Path), Confined: f.FS != nil, AnyFile: f.AnyFile && f.FS != nil}
	if j.Confined {
		j.Dir, j.Files, j.Bases = mount(f.Path), map[string][]byte{}, map[string]string{}
	} else if isRemote(f.Path) {
		return files, j, nil
	}
	dir, base, err := files.resolve(j.Dir)
	if err == nil && base != "" {
		err = errors.New("not a folder; name the folder that holds the kustomization")
	}
	j.Dir = dir
	return files, j, withoutPath(err)
}
