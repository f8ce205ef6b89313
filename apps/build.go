package apps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/fslink"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// kustomizationIn returns the path of a folder's kustomization, or "".
func kustomizationIn(fsys fs.FS, dir string) (string, error) {
	for _, base := range konfig.RecognizedKustomizationFileNames() {
		switch about, err := fs.Stat(fsys, path.Join(dir, base)); {
		case err == nil && !about.IsDir():
			return path.Join(dir, base), nil
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return "", err
		}
	}
	return "", nil
}

// folderIn returns the path, without links, of the folder that a field of a declaration names.
func folderIn(fsys fs.FS, field, name string) (string, error) {
	dir, err := files.Join(".", name)
	if err != nil {
		return "", fmt.Errorf("%s: %w", field, err)
	}
	switch about, err := fs.Stat(fsys, dir); {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s: the source has no folder %s: %w", field, dir, fs.ErrNotExist)
	case err != nil:
		return "", fmt.Errorf("%s: %w", field, err)
	case !about.IsDir():
		return "", fmt.Errorf("%s: %s is not a folder", field, dir)
	}
	return fslink.Resolve(fsys, dir)
}

// scan lists what Flux builds in a folder without a kustomization: the files with these extensions, and the folders that have one.
func scan(fsys fs.FS, dir string, extensions ...string) (manifests, bases []string, err error) {
	err = fs.WalkDir(fsys, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		if !entry.IsDir() {
			if slices.Contains(extensions, path.Ext(name)) {
				manifests = append(manifests, name)
			}
			return nil
		}
		file, err := kustomizationIn(fsys, name)
		if file == "" {
			return err
		}
		bases = append(bases, name)
		return fs.SkipDir
	})
	return manifests, bases, err
}

// build is a kustomization with the changes that an application makes to it.
type build struct {
	fsys fs.FS
	dir  string
	// file is the folder's kustomization. If there is none, one is made up with these resources.
	file      string
	resources []string
	edit      func(*types.Kustomization) error
	// anyFile lets it name files outside its folder, as Flux does.
	anyFile bool
	keys    manifest.Decrypter
	charts  *kustomize.Charts
	remotes *kustomize.Remotes
}

// Render makes a build an input of [manifest.Load].
func (b build) Render(ctx context.Context) (manifest.Rendering, error) {
	folder := kustomize.Folder{FS: b.fsys, Path: b.dir, AnyFile: b.anyFile, Decrypter: b.keys, Charts: b.charts, Remotes: b.remotes}
	var k, original types.Kustomization
	file := b.file
	if file == "" {
		file = path.Join(b.dir, konfig.DefaultKustomizationFileName())
		for _, name := range b.resources {
			relative, _ := files.Within(b.dir, name)
			k.Resources = append(k.Resources, "./"+relative)
		}
	} else if text, err := files.Read(b.fsys, file); err != nil {
		return manifest.Rendering{}, err
	} else if k.Unmarshal(text) != nil || original.Unmarshal(text) != nil || k.CheckEmpty() != nil && k.Resources == nil && k.Kind == "" {
		// The build says what is wrong, with its line and without quoting a Secret.
		_, err := folder.Render(ctx)
		return manifest.Rendering{}, cmp.Or(err, placed(manifest.Source{File: file}, errors.New("the kustomization cannot be read")))
	}
	if b.edit != nil {
		if err := b.edit(&k); err != nil {
			return manifest.Rendering{}, err
		}
	}
	if b.file != "" && len(k.Resources) > 0 && reflect.DeepEqual(k, original) {
		return folder.Render(ctx)
	}
	// Kustomize refuses a kustomization that says nothing at all, and Flux does not.
	if len(k.Resources) == 0 && k.MetaData == nil {
		k.MetaData = &types.ObjectMeta{Name: "empty"}
	}
	text, err := json.Marshal(k)
	if err != nil {
		return manifest.Rendering{}, err
	}
	folder.FS = files.Overlay{FS: b.fsys, Added: map[string][]byte{file: text}}
	rendering, err := folder.Render(ctx)
	// The lines of the changed kustomization are not the user's.
	if fault, ok := errors.AsType[*manifest.Error](err); ok && fault.Source.File == file {
		fault.Source = manifest.Source{File: cmp.Or(b.file, b.dir)}
	}
	return rendering, err
}

func addPatches(k *types.Kustomization, patches []spec.Patch) {
	for _, patch := range patches {
		k.Patches = append(k.Patches, types.Patch{Patch: patch.Patch, Target: patch.Target})
	}
}

// addImages changes of an image that the kustomization names already only what is given: its name, or its tag and digest.
func addImages(k *types.Kustomization, images []spec.Image) {
	for _, image := range images {
		i := slices.IndexFunc(k.Images, func(other types.Image) bool { return other.Name == image.Name })
		if i < 0 {
			i, k.Images = len(k.Images), append(k.Images, types.Image{Name: image.Name})
		}
		if image.NewName != "" {
			k.Images[i].NewName = image.NewName
		}
		if image.NewTag != "" || image.Digest != "" {
			k.Images[i].NewTag, k.Images[i].Digest = image.NewTag, image.Digest
		}
	}
}

func (b build) addComponents(k *types.Kustomization, components []string, ignoreMissing bool) error {
	for _, component := range components {
		dir, err := files.Join(b.dir, component)
		if err != nil {
			return err
		}
		if _, err := fs.Stat(b.fsys, dir); !ignoreMissing || !errors.Is(err, fs.ErrNotExist) {
			k.Components = append(k.Components, component)
		}
	}
	return nil
}
