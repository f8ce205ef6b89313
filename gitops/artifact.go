package gitops

import (
	"context"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/oci"
)

// Artifact is a [Source] in an OCI registry, as "flux push artifact" stores it. Its kustomizations fetch nothing.
type Artifact struct {
	oci.Source
	// Path is a kustomization's folder, a folder of manifests or a file; by default, the top.
	Path string
	// Access says how to reach the registry.
	Access oci.Loader
	// Loader, if set, reads the files. It may bring a Decrypter and Variables.
	Loader *manifest.Loader
}

// String returns the URL and the path.
func (a Artifact) String() string { return Git{URL: a.URL, Ref: a.Ref, Path: a.Path}.String() }

// Fetch downloads the artifact, unless it is have. A revision's ID is its digest.
func (a Artifact) Fetch(ctx context.Context, have string) (Revision, error) {
	if have != "" {
		if current, err := a.Access.Resolve(ctx, a.Source); err != nil || current.Digest == have {
			return Revision{ID: current.Digest}, err
		}
	}
	artifact, err := a.Access.Pull(ctx, a.Source)
	if err != nil {
		return Revision{}, err
	}
	if artifact.Chart {
		return Revision{ID: artifact.Digest}, &manifest.Error{Source: manifest.Source{File: a.URL}, Err: manifest.ErrChart}
	}
	objects, err := read(ctx, a.Loader, artifact.FS, a.Path)
	return Revision{ID: artifact.Digest, Objects: objects}, err
}
