package chart

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"helm.sh/helm/v4/pkg/helmpath"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/thole-dev/thole/manifest/internal/download"
)

// chartLayers are the media types under which Helm has pushed charts. Helm's own client cannot be stopped, and has no limit of size.
var chartLayers = []string{"application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"}

// pull returns the archive of a chart in a registry.
func (l *loading) pull(ctx context.Context, address *url.URL, version string) ([]byte, error) {
	// A tag cannot have the + of a version's build, so Helm writes _ for it.
	name := address.Host + "/" + strings.ReplaceAll(strings.Trim(address.Path, "/"), "+", "_")
	repository, err := remote.NewRepository(name)
	if err != nil {
		return nil, err
	}
	access, err := l.accessTo(address)
	if err != nil {
		return nil, err
	}
	client, err := l.client(access)
	if err != nil {
		return nil, err
	}
	repository.PlainHTTP = access.PlainHTTP
	repository.Client = &auth.Client{Client: client, Header: http.Header{"User-Agent": {"thole"}}, Cache: auth.NewCache(), Credential: l.loginFor(repository.Reference.Registry, access)}
	packed, err := l.pullFrom(ctx, repository, address, version)
	if host := address.Hostname(); errors.Is(err, http.ErrSchemeMismatch) && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		repository.PlainHTTP = true
		packed, err = l.pullFrom(ctx, repository, address, version)
	}
	refusal, _ := errors.AsType[*errcode.ErrorResponse](err)
	switch {
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return nil, fmt.Errorf("%w: the registry wants a login", ErrAccessDenied)
	case refusal != nil && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return nil, fmt.Errorf("%w: the registry answered %d %s", ErrAccessDenied, refusal.StatusCode, http.StatusText(refusal.StatusCode))
	case refusal != nil && refusal.StatusCode == http.StatusNotFound:
		return nil, errors.New("the registry has no such chart")
	case refusal != nil:
		// The whole message has the URL, which may be a signed one.
		return nil, fmt.Errorf("the registry answered %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	}
	return packed, download.WithoutURL(err)
}

func (l *loading) pullFrom(ctx context.Context, repository *remote.Repository, address *url.URL, version string) ([]byte, error) {
	reference, err := referenceIn(ctx, repository, version)
	if err != nil {
		return nil, err
	}
	_, text, err := oras.FetchBytes(ctx, repository, reference, oras.DefaultFetchBytesOptions)
	if errors.Is(err, errdef.ErrNotFound) {
		return nil, fmt.Errorf("the registry does not have the chart as %s", reference)
	} else if err != nil {
		return nil, err
	}
	var artifact ocispec.Manifest
	if err := json.Unmarshal(text, &artifact); err != nil {
		return nil, fmt.Errorf("the registry's manifest is damaged: %w", err)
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

// referenceIn returns the digest or tag to fetch.
func referenceIn(ctx context.Context, repository *remote.Repository, version string) (string, error) {
	named := repository.Reference
	switch _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); {
	case named.ValidateReferenceAsDigest() == nil:
		return named.Reference, nil
	case named.Reference != "":
		return named.Reference, checkVersion(strings.ReplaceAll(named.Reference, "_", "+"), version)
	case err == nil:
		return strings.ReplaceAll(version, "+", "_"), nil
	}
	tags, err := registry.Tags(ctx, repository)
	if err != nil {
		return "", err
	}
	// A tag such as 20240101 or 3 is not a version of a chart.
	versions := slices.DeleteFunc(tags, func(tag string) bool { return tag != version && strings.Count(tag, ".") < 2 })
	for i, tag := range versions {
		versions[i] = strings.ReplaceAll(tag, "_", "+")
	}
	version, err = highest(versions, version)
	return strings.ReplaceAll(version, "+", "_"), err
}

// loginFor returns the given login, or else the first in the given Docker configuration, Helm's and Docker's.
// The files are read only if the registry asks for a login.
func (l *loading) loginFor(host string, access Access) auth.CredentialFunc {
	if access.Username+access.Password != "" {
		return auth.StaticCredential(host, auth.Credential{Username: access.Username, Password: access.Password})
	}
	return func(ctx context.Context, host string) (auth.Credential, error) {
		var stores []credentials.Store
		if len(access.DockerConfig) > 0 {
			given, err := credentials.NewMemoryStoreFromDockerConfig(access.DockerConfig)
			if err != nil {
				return auth.EmptyCredential, errors.New("the given logins are not in the format of Docker's config.json")
			}
			stores = append(stores, given)
		}
		if !l.Isolated {
			options := credentials.StoreOptions{DetectDefaultNativeStore: true}
			helms, err := credentials.NewStore(cmp.Or(os.Getenv("HELM_REGISTRY_CONFIG"), helmpath.ConfigPath("registry", "config.json")), options)
			if err != nil {
				return auth.EmptyCredential, err
			}
			stores = append(stores, helms)
			// As with Helm, Docker's file is left out if it cannot be read.
			if dockers, err := credentials.NewStoreFromDocker(options); err == nil {
				stores = append(stores, dockers)
			}
		}
		if len(stores) == 0 {
			return auth.EmptyCredential, nil
		}
		return credentials.Credential(credentials.NewStoreWithFallbacks(stores[0], stores[1:]...))(ctx, host)
	}
}
