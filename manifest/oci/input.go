package oci

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// Input returns a file or folder of the artifact as an input of [manifest.Load]. A folder that has a kustomization is
// built, with the decrypter, and can read nothing outside the artifact. The sources of its objects start with name, which
// must be a valid path, such as the URL without its scheme.
func (a *Artifact) Input(name, at string, decrypter manifest.Decrypter) any {
	files, at := named{a.FS, name}, path.Join(name, at)
	if slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(file string) bool {
		_, err := fs.Stat(files, path.Join(at, file))
		return err == nil
	}) {
		return kustomize.Folder{Path: at, FS: files, Decrypter: decrypter}
	}
	return manifest.FSPath{FS: files, Path: at}
}

// named shows a file system as a folder of that name.
type named struct {
	files fs.FS
	name  string
}

func (n named) Open(name string) (fs.File, error) {
	if inner, ok := strings.CutPrefix(name+"/", n.name+"/"); ok {
		return n.files.Open(path.Clean(inner))
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: manifest.ErrOutside}
}
