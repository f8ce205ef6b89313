package chart

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/internal/wire/spelling"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/registry"
)

func (l *loading) openRemote(ctx context.Context, source Source) (*node, error) {
	shown := source.String()
	packed, err := l.fetch(ctx, source)
	if err != nil {
		return nil, errorAt(manifest.Source{File: shown}, err)
	}
	n, err := l.openArchive(shown, packed)
	// Where the URL names an archive, a tag or a digest, the version has had no say in what was fetched.
	if err == nil && source.Repository == "" && (strings.HasPrefix(source.Chart, "http") || strings.ContainsAny(path.Base(shown), ":@")) {
		err = checkVersion(n.metadata.Version, source.Version)
	}
	return n, err
}

// fetch returns the archive of a chart that is not local.
func (l *loading) fetch(ctx context.Context, source Source) ([]byte, error) {
	address, err := url.Parse(cmp.Or(source.Repository, source.Chart))
	switch {
	case err != nil || address.Host == "" || !slices.Contains([]string{"http", "https", "oci"}, address.Scheme):
		return nil, errors.New("not an http, https or oci URL")
	case source.Repository != "" && isURL(source.Chart):
		return nil, errors.New("a chart in a repository has a name, not a URL")
	case l.Offline:
		return nil, ErrOffline
	case address.Scheme == "oci" && source.Repository != "":
		return l.pull(ctx, address.JoinPath(source.Chart), source.Version)
	case address.Scheme == "oci":
		return l.pull(ctx, address, source.Version)
	}
	server, err := l.serverAt(address)
	if err != nil {
		return nil, err
	}
	defer server.client.CloseIdleConnections()
	if source.Repository == "" {
		_, packed, err := server.get(ctx, address, nil)
		return packed, err
	}
	entry, err := l.find(ctx, server, source)
	if err != nil {
		return nil, err
	}
	at, err := url.Parse(entry.URLs[0])
	if err != nil {
		return nil, errors.New("the index gives the chart an invalid URL")
	}
	if at.Scheme == "oci" {
		return l.pull(ctx, at, "")
	} else if !at.IsAbs() {
		at = address.JoinPath("/").ResolveReference(at)
		at.RawQuery = cmp.Or(at.RawQuery, address.RawQuery)
	}
	// An index need not have digests, and some have another sort.
	wanted := digest.NewDigestFromEncoded(digest.SHA256, strings.TrimPrefix(strings.ToLower(entry.Digest), "sha256:"))
	return l.cached(address, wanted, func() ([]byte, error) {
		_, packed, err := server.get(ctx, at, nil)
		return packed, err
	})
}

// webServer is one that has a repository or an archive.
type webServer struct {
	address *url.URL
	access  Access
	client  *http.Client
}

func (l *loading) serverAt(address *url.URL) (*webServer, error) {
	access, err := l.accessTo(address)
	if err != nil {
		return nil, err
	}
	client, err := registry.Access(access).Client()
	if err != nil {
		return nil, err
	}
	s, redirecting := &webServer{address: address, access: access, client: client}, client.CheckRedirect
	// Go would pass the login on to another port or subdomain.
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		s.logIn(next)
		return redirecting(next, via)
	}
	return s, nil
}

func (s *webServer) logIn(request *http.Request) {
	request.Header.Del("Authorization")
	if s.access.Username+s.access.Password != "" && (s.access.PassCredentials || sameServer(request.URL, s.address)) {
		request.SetBasicAuth(s.access.Username, s.access.Password)
	}
}

// get returns a reply of 200 or 304, with its body.
func (s *webServer) get(ctx context.Context, at *url.URL, header http.Header) (*http.Response, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, at.String(), nil)
	if err != nil {
		return nil, nil, download.WithoutURL(err)
	}
	maps.Copy(request.Header, header)
	request.Header.Set("User-Agent", "thole")
	s.logIn(request)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, nil, download.WithoutURL(err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK, http.StatusNotModified:
		body, err := new(limits).read(response.Body, response.ContentLength)
		if errors.Is(err, errTooLarge) {
			err = fmt.Errorf("%w: %s has more than %d MiB", manifest.ErrLimit, download.Name(at), maxBytes>>20)
		}
		return response, body, err
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, nil, fmt.Errorf("%w: %s answered %s", ErrAccessDenied, download.Name(at), response.Status)
	}
	return nil, nil, fmt.Errorf("%s answered %s", download.Name(at), response.Status)
}

// index is what is needed of a repository's index.yaml. It is cached as JSON, which is far quicker to read.
type index struct {
	APIVersion string                  `json:"apiVersion" yaml:"apiVersion"`
	Entries    map[string][]indexEntry `json:"entries"    yaml:"entries"`

	// ETag and Digest are those of the file.
	ETag   string `json:"etag"   yaml:"-"`
	Digest string `json:"digest" yaml:"-"`
}

type indexEntry struct {
	Version string   `json:"version" yaml:"version"`
	Digest  string   `json:"digest"  yaml:"digest"`
	URLs    []string `json:"urls"    yaml:"urls"`
}

func (l *loading) find(ctx context.Context, server *webServer, source Source) (indexEntry, error) {
	listed, err := l.indexOf(ctx, server)
	if err != nil {
		return indexEntry{}, err
	}
	entries, ok := listed.Entries[source.Chart]
	if !ok {
		return indexEntry{}, fmt.Errorf("the repository has no such chart%s", suggestion(source.Chart, slices.Sorted(maps.Keys(listed.Entries))))
	}
	byVersion := map[string]indexEntry{}
	for _, entry := range slices.Backward(entries) {
		if len(entry.URLs) > 0 {
			byVersion[entry.Version] = entry
		}
	}
	version, err := highest(slices.Sorted(maps.Keys(byVersion)), source.Version)
	return byVersion[version], err
}

func suggestion(name string, names []string) string {
	if near, ok := spelling.Nearest(name, names); ok {
		return "; did you mean " + near + "?"
	}
	return ""
}

// indexOf asks the server once in each load, so a new version is seen at once. The cache only saves fetching and parsing the same index again.
func (l *loading) indexOf(ctx context.Context, server *webServer) (*index, error) {
	at := server.address.JoinPath("index.yaml")
	if listed := l.indexes[at.String()]; listed != nil {
		return listed, nil
	}
	file := l.cacheFile(at, fmt.Sprintf("index-%x.json", sha256.Sum256([]byte(at.String()))))
	listed, header := new(index), http.Header{}
	if json.Unmarshal(file.read(), listed) != nil {
		listed = new(index)
	} else if listed.ETag != "" {
		header.Set("If-None-Match", listed.ETag)
	}
	response, body, err := server.get(ctx, at, header)
	if err != nil {
		return nil, err
	}
	if sum, tag := digest.FromBytes(body).String(), response.Header.Get("ETag"); response.StatusCode == http.StatusOK && (sum != listed.Digest || tag != listed.ETag) {
		listed = &index{ETag: tag, Digest: sum}
		if err := yaml.Unmarshal(body, listed); err != nil || listed.APIVersion == "" {
			return nil, fmt.Errorf("%s is not the index of a chart repository", download.Name(at))
		}
		if data, err := json.Marshal(listed); err == nil {
			file.write(data)
		}
	}
	l.indexes[at.String()] = listed
	return listed, nil
}
