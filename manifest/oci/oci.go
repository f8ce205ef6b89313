// Package oci reads the files of an artifact in an OCI registry, as "flux push artifact" stores them.
// It is apart from package manifest so that only its users link a registry's client.
package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	orasregistry "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/registry"
)

// Scheme starts the URL of an artifact.
const Scheme = "oci://"

// ErrAccessDenied says that the registry wants a login, or did not accept the one that it got.
var ErrAccessDenied = registry.ErrAccessDenied

// Source names an artifact.
type Source struct {
	// URL is oci://HOST/PATH, which may end in :TAG or @DIGEST.
	URL string
	// Ref is a tag or a digest, for a URL that has neither. The default is the tag "latest".
	Ref string
	// Semver is a range of versions, such as ^1.2. Without a tag or a digest, the highest tag in it is taken.
	// Filter is a regular expression that such a tag must match too.
	Semver, Filter string
	// MediaType picks the layer that holds the files. The default is the first layer.
	MediaType string
}

// Loader fetches artifacts. Its zero value uses the logins of "docker login" and "helm registry login".
type Loader struct {
	// Isolated leaves those logins out, for a source that someone else has named.
	Isolated bool
	// Username and Password, or else DockerConfig, come before them. The latter is JSON as in Docker's config.json.
	Username, Password string
	DockerConfig       []byte
	// CA holds more certificate authorities to trust. Certificate and Key identify the client. All are PEM.
	CA, Certificate, Key []byte
	// PlainHTTP reaches the registry without TLS. One on loopback needs no such leave.
	PlainHTTP bool
}

// Revision is one state of an artifact.
type Revision struct {
	// Tag is empty if the source names a digest.
	Tag string
	// Digest is that of the artifact's manifest, such as "sha256:…".
	Digest string
}

// Artifact is what a source held.
type Artifact struct {
	Revision
	// FS has its files, in memory. Goroutines may share it. A layer that is no archive is the one file manifests.yaml.
	FS fs.FS
	// Chart is set if Helm has pushed it.
	Chart bool
}

// Resolve returns the revision that [Loader.Pull] would fetch now, without downloading it.
func (l Loader) Resolve(ctx context.Context, source Source) (revision Revision, err error) {
	err = l.use(ctx, source, func(repository *remote.Repository, reference string) error {
		found, err := repository.Resolve(ctx, reference)
		revision = revisionOf(reference, found)
		return err
	})
	return revision, err
}

// Pull downloads an artifact and checks it against its digests. It refuses, with [manifest.ErrLimit] or
// [manifest.ErrOutside], one that is too large or has a path that leaves it. It refuses links too.
func (l Loader) Pull(ctx context.Context, source Source) (artifact *Artifact, err error) {
	err = l.use(ctx, source, func(repository *remote.Repository, reference string) error {
		found, top, err := registry.Manifest(ctx, repository, reference)
		if err != nil {
			return err
		}
		layer, err := layerIn(top, source.MediaType)
		if err != nil {
			return err
		}
		packed, err := content.FetchAll(ctx, repository.Blobs(), layer)
		if err != nil {
			return fmt.Errorf("the artifact's layer: %w", err)
		}
		files, err := unpack(packed)
		if err == nil {
			artifact = &Artifact{Revision: revisionOf(reference, found), FS: files, Chart: top.Config.MediaType == "application/vnd.cncf.helm.config.v1+json"}
		}
		return err
	})
	return artifact, err
}

func revisionOf(reference string, found ocispec.Descriptor) Revision {
	if strings.Contains(reference, ":") {
		return Revision{Digest: reference}
	}
	return Revision{Tag: reference, Digest: found.Digest.String()}
}

// use calls read with the source's repository and its tag or digest. The error is a [*manifest.Error].
func (l Loader) use(ctx context.Context, source Source, read func(_ *remote.Repository, reference string) error) error {
	name, ok := strings.CutPrefix(source.URL, Scheme)
	if host, _, _ := strings.Cut(name, "/"); !ok || strings.Contains(host, "@") {
		// The URL is left out, since it may hold a password.
		return &manifest.Error{Err: errors.New("the URL of an artifact is oci://HOST/PATH[:TAG|@DIGEST], with no login in it")}
	}
	access := registry.Access{
		Username: l.Username, Password: l.Password, DockerConfig: l.DockerConfig,
		CA: l.CA, Certificate: l.Certificate, Key: l.Key, PlainHTTP: l.PlainHTTP,
	}
	err := registry.Use(name, access, l.Isolated, func(repository *remote.Repository) (err error) {
		reference := cmp.Or(repository.Reference.Reference, source.Ref)
		if reference == "" && source.Semver != "" {
			if reference, err = highestTag(ctx, repository, source); err != nil {
				return err
			}
		}
		reference = cmp.Or(reference, "latest")
		if err = read(repository, reference); errors.Is(err, errdef.ErrNotFound) {
			return fmt.Errorf("the registry has no such artifact as %s, or lacks a part of it", reference)
		}
		return err
	})
	if err != nil {
		return &manifest.Error{Source: manifest.Source{File: source.URL}, Err: cmp.Or(context.Cause(ctx), err)}
	}
	return nil
}

func highestTag(ctx context.Context, repository *remote.Repository, source Source) (string, error) {
	allowed, err := semver.NewConstraint(source.Semver)
	if err != nil {
		return "", fmt.Errorf("%q is not a range of versions", source.Semver)
	}
	filter, err := regexp.Compile(source.Filter)
	if err != nil {
		return "", fmt.Errorf("the filter of tags: %w", err)
	}
	tags, err := orasregistry.Tags(ctx, repository)
	if err != nil {
		return "", err
	}
	var best *semver.Version
	var bestTag string
	for _, tag := range slices.Sorted(slices.Values(tags)) {
		// As in Flux, a version has three numbers. A tag cannot have the + of its build, and has _ for it.
		version, err := semver.StrictNewVersion(strings.ReplaceAll(strings.TrimPrefix(tag, "v"), "_", "+"))
		if err == nil && filter.MatchString(tag) && allowed.Check(version) && (best == nil || !version.LessThan(best)) {
			best, bestTag = version, tag
		}
	}
	if best == nil {
		return "", fmt.Errorf("none of the %d tags fits %q", len(tags), source.Semver)
	}
	return bestTag, nil
}

func layerIn(artifact ocispec.Manifest, mediaType string) (ocispec.Descriptor, error) {
	i := slices.IndexFunc(artifact.Layers, func(layer ocispec.Descriptor) bool { return mediaType == "" || layer.MediaType == mediaType })
	switch {
	case len(artifact.Layers) == 0:
		return ocispec.Descriptor{}, errors.New("it has no layers; it may be the index of an image")
	case i < 0:
		return ocispec.Descriptor{}, fmt.Errorf("it has no layer of type %s", mediaType)
	case artifact.Layers[i].Size > maxBytes:
		return ocispec.Descriptor{}, errTooLarge
	}
	return artifact.Layers[i], artifact.Layers[i].Digest.Validate()
}
