package chart

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/errdef"
	orasregistry "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/thole-dev/thole/manifest/internal/registry"
)

// chartLayers are the media types under which Helm has pushed charts. Helm's own client cannot be stopped, and has no limit of size.
var chartLayers = []string{"application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"}

// pull returns the archive of a chart in a registry.
func (l *loading) pull(ctx context.Context, address *url.URL, version string) (packed []byte, _ error) {
	name := address.Host + "/" + tagOf(strings.Trim(address.Path, "/"))
	access, err := l.accessTo(address)
	if err != nil {
		return nil, err
	}
	err = registry.Use(name, registry.Access(access), l.Isolated, func(repository *remote.Repository) (err error) {
		packed, err = l.pullFrom(ctx, repository, address, version)
		return err
	})
	return packed, err
}

func (l *loading) pullFrom(ctx context.Context, repository *remote.Repository, address *url.URL, version string) ([]byte, error) {
	reference := repository.Reference.Reference
	// An exact version is most often the tag itself, and not every registry lists its tags.
	_, inexact := semver.StrictNewVersion(version)
	if reference == "" && inexact == nil {
		reference = tagOf(version)
	}
	var artifact ocispec.Manifest
	err := errdef.ErrNotFound
	if reference != "" {
		_, artifact, err = registry.Manifest(ctx, repository, reference)
	}
	if errors.Is(err, errdef.ErrNotFound) && repository.Reference.Reference == "" {
		if reference, err = highestTag(ctx, repository, version); err == nil {
			_, artifact, err = registry.Manifest(ctx, repository, reference)
		}
	}
	if errors.Is(err, errdef.ErrNotFound) {
		return nil, fmt.Errorf("the registry does not have the chart as %s", reference)
	} else if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(artifact.Layers, func(layer ocispec.Descriptor) bool { return slices.Contains(chartLayers, layer.MediaType) })
	if i < 0 {
		return nil, fmt.Errorf("%s is an image or another artifact, not a chart", reference)
	}
	layer := artifact.Layers[i]
	if err := layer.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("the registry's manifest is damaged: %w", err)
	} else if layer.Size > maxBytes {
		return nil, errTooLarge
	}
	return l.cached(address, layer.Digest, func() ([]byte, error) {
		body, err := repository.Fetch(ctx, layer)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		return io.ReadAll(io.LimitReader(body, layer.Size))
	})
}

// tagOf writes _ for the + of a version's build, as Helm does, since a tag cannot have that.
func tagOf(version string) string { return strings.ReplaceAll(version, "+", "_") }

func highestTag(ctx context.Context, repository *remote.Repository, version string) (string, error) {
	tags, err := orasregistry.Tags(ctx, repository)
	if err != nil {
		return "", err
	}
	// A tag such as 20240101 or 3 is not a version of a chart.
	versions := slices.DeleteFunc(tags, func(tag string) bool { return tag != version && strings.Count(tag, ".") < 2 })
	for i, tag := range versions {
		versions[i] = strings.ReplaceAll(tag, "_", "+")
	}
	version, err = highest(versions, version)
	return tagOf(version), err
}
