package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/thole-dev/thole/internal/wire/download"
)

// ErrAccessDenied says that a server wants a login, or did not accept the one that it got.
var ErrAccessDenied = errors.New("access is denied")

// Use calls read with the repository HOST/PATH[:TAG][@DIGEST], and puts its error into plain words.
// If a registry on loopback turns out to speak no TLS, read is called again, over plain HTTP.
func Use(name string, access Access, isolated bool, read func(*remote.Repository) error) error {
	// An unset variable in a script must not install the newest version.
	if strings.HasSuffix(name, "@") || strings.HasSuffix(name, ":") {
		return errors.New("the tag or digest is empty")
	}
	repository, err := remote.NewRepository(name)
	if err != nil {
		return err
	}
	client, err := access.Client()
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	host := repository.Reference.Registry
	repository.PlainHTTP = access.PlainHTTP
	repository.Client = &auth.Client{Client: client, Header: http.Header{"User-Agent": {"thole"}}, Cache: auth.NewCache(), Credential: access.login(host, isolated)}
	err = read(repository)
	if host := (&url.URL{Host: host}).Hostname(); errors.Is(err, http.ErrSchemeMismatch) && (host == "localhost" || net.ParseIP(host).IsLoopback()) {
		repository.PlainHTTP = true
		err = read(repository)
	}
	return explain(err)
}

// maxManifest bounds a manifest, as registries do.
const maxManifest = 4 << 20

// Manifest fetches the manifest of a tag or a digest, and checks it against its digest.
func Manifest(ctx context.Context, repository *remote.Repository, reference string) (found ocispec.Descriptor, manifest ocispec.Manifest, err error) {
	found, body, err := repository.FetchReference(ctx, reference)
	if err != nil {
		return found, manifest, err
	}
	defer body.Close()
	if found.Size > maxManifest {
		return found, manifest, fmt.Errorf("the registry's manifest has more than %d MiB", maxManifest>>20)
	}
	text, err := content.ReadAll(body, found)
	if err = cmp.Or(err, json.Unmarshal(text, &manifest)); err != nil {
		return found, manifest, fmt.Errorf("the registry's manifest is damaged: %w", err)
	}
	return found, manifest, nil
}

// explain leaves out the URLs of a refusal, which may be signed ones.
func explain(err error) error {
	refusal, refused := errors.AsType[*errcode.ErrorResponse](err)
	switch {
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return fmt.Errorf("%w: the registry wants a login", ErrAccessDenied)
	case !refused:
		return download.WithoutURL(err)
	}
	answer := fmt.Sprintf("the registry answered %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	switch refusal.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w: %s", ErrAccessDenied, answer)
	case http.StatusNotFound:
		return errors.New("the registry has nothing of this name")
	}
	return errors.New(answer)
}
