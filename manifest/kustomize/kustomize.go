// Package kustomize builds kustomizations into objects, as "kubectl kustomize" does.
// It is apart from package manifest so that only its users link kustomize.
package kustomize

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/thole-dev/thole/manifest"
)

// Build builds the kustomization in the folder dir. As with kubectl, it may name remote
// files and bases, which kustomize fetches (the latter with git), and dir may be a git URL;
// plugins and Helm charts are refused.
//
// An object's source is the resource file that it began in, where that is certain, and else the kustomization.
// If ctx ends, Build returns at once, and the build stops at its next file.
func Build(ctx context.Context, dir string) ([]manifest.Object, error) {
	if !isRemote(dir) {
		if err := checkFolder(dir, os.Stat); err != nil {
			return nil, err
		}
	}
	root, _, _ := filesys.MakeFsOnDisk().CleanedAbs(dir)
	name := func(path string) string {
		if relative, err := filepath.Rel(root.String(), path); root != "" && err == nil {
			return filepath.Join(dir, relative)
		}
		return path
	}
	return build(ctx, newReader(ctx, filesys.MakeFsOnDisk(), name), dir, withoutCredentials(dir))
}

// BuildFS builds the kustomization in the folder dir of fsys, and suits one that is not trusted:
// it reads nothing but fsys, uses no network and runs no program. So it refuses remote files and
// bases, and folders (though not files) as generators, transformers or validators.
// To keep links inside a folder on disk, take fsys from [os.Root].
func BuildFS(ctx context.Context, fsys fs.FS, dir string) ([]manifest.Object, error) {
	if err := checkFolder(dir, func(name string) (fs.FileInfo, error) { return fs.Stat(fsys, name) }); err != nil {
		return nil, err
	}
	r := newReader(ctx, mounted{fsys}, unmount)
	r.confined = true
	return build(ctx, r, filepath.Join(mountPoint, dir), dir)
}

func checkFolder(dir string, stat func(string) (fs.FileInfo, error)) error {
	info, err := stat(dir)
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	} else if err == nil && !info.IsDir() {
		err = errors.New("not a folder; name the folder that holds the kustomization")
	}
	if err != nil {
		return &manifest.Error{Source: manifest.Source{File: dir}, Err: err}
	}
	return nil
}

// turn lets one build run at a time, since kustomize keeps a build's schema in a global.
var turn = make(chan struct{}, 1)

func build(ctx context.Context, r *reader, dir, shown string) ([]manifest.Object, error) {
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var built []map[string]any
	done := make(chan error, 1)
	go func() {
		defer func() { <-turn }()
		var err error
		built, err = run(r, dir)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err := r.explain(err, shown); err != nil {
			return nil, err
		}
	}
	objects := make([]manifest.Object, len(built))
	for i, fields := range built {
		object := &unstructured.Unstructured{Object: fields}
		objects[i] = manifest.Object{Unstructured: object, Source: r.sourceOf(object)}
	}
	return manifest.Loader{}.Load(ctx, objects)
}

func run(files filesys.FileSystem, dir string) (built []map[string]any, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("kustomize cannot handle this input: %v", p)
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified
	resources, err := krusty.MakeKustomizer(options).Run(files, dir)
	if err != nil {
		return nil, err
	}
	for _, resource := range resources.Resources() {
		fields, err := resource.Map()
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", resource.GetKind(), resource.GetName(), err)
		}
		built = append(built, fields)
	}
	return built, nil
}

func withoutCredentials(address string) string {
	scheme, rest, isURL := strings.Cut(address, "://")
	if !isURL {
		return address
	}
	host, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + rest[strings.LastIndex(host, "@")+1:]
}
