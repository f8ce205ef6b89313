package apps

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/internal/wire/gitfetch"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/manifest/oci"
)

// get fetches a remote. It may leave out the content if the revision is have.
func get(ctx context.Context, r Remote, have string) (fetched, error) {
	switch r.Kind {
	case RemoteGit:
		return downloadGit(ctx, r, have)
	case RemoteOCI:
		return downloadOCI(ctx, r, have)
	case RemoteFile:
		got, err := downloadFile(ctx, r, have)
		if err != nil {
			err = fmt.Errorf("%s: %w", r, download.WithoutURL(err))
		}
		return got, err
	}
	return downloadChart(ctx, r, have)
}

// maxFileSize bounds a [RemoteFile].
const maxFileSize = 64 << 20

func downloadFile(ctx context.Context, r Remote, have string) (fetched, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return fetched{}, err
	}
	if strings.HasSuffix(have, `"`) {
		request.Header.Set("If-None-Match", have)
	}
	body, err := download.Open(download.Client(nil), request)
	if errors.Is(err, download.ErrNotModified) && have != "" {
		return fetched{Artifact: Artifact{Revision: have}}, nil
	} else if err != nil {
		return fetched{}, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxFileSize+1))
	if len(data) > maxFileSize {
		return fetched{}, fmt.Errorf("%w: more than %d MiB", manifest.ErrLimit, maxFileSize>>20)
	}
	return fetched{Artifact: Artifact{Revision: cmp.Or(body.Tag, digest(data)), Data: data}}, err
}

// credential returns the first of the keys that the remote's Secrets have.
func (r Remote) credential(keys ...string) []byte {
	for _, key := range keys {
		if value := r.Credentials[key]; len(value) > 0 {
			return value
		}
	}
	return nil
}

func (r Remote) access() chart.Access {
	return chart.Access{
		Username: string(r.credential("username")), Password: string(r.credential("password")), DockerConfig: r.credential(".dockerconfigjson"),
		CA: r.credential("ca.crt", "caFile"), Certificate: r.credential("tls.crt", "certFile"), Key: r.credential("tls.key", "keyFile"),
		PassCredentials: r.PassCredentials, PlainHTTP: r.Insecure,
	}
}

func (r Remote) registry() (oci.Loader, oci.Source) {
	a := r.access()
	return oci.Loader{
		Isolated: r.Restricted, Username: a.Username, Password: a.Password, DockerConfig: a.DockerConfig,
		CA: a.CA, Certificate: a.Certificate, Key: a.Key, PlainHTTP: a.PlainHTTP,
	}, oci.Source{URL: r.URL, Ref: r.Ref, Semver: r.Semver, Filter: r.Filter, MediaType: r.MediaType}
}

func downloadChart(ctx context.Context, r Remote, have string) (fetched, error) {
	// Anything else could be a path on the local disk.
	if scheme, _, _ := strings.Cut(r.URL, "://"); scheme != "oci" && (r.Chart == "" || scheme != "https" && scheme != "http") {
		return fetched{}, fmt.Errorf("%s is not the URL of a registry or a Helm repository", r)
	}
	source, got := chart.Source{Repository: r.URL, Chart: r.Chart, Version: r.Semver}, fetched{}
	if r.Chart == "" {
		loader, artifact := r.registry()
		revision, err := loader.Resolve(ctx, artifact)
		if got.Revision = revision.Digest; err != nil || got.Revision == have {
			return got, err
		}
		source = chart.Source{Chart: r.URL + "@" + revision.Digest}
	}
	c, err := chart.Loader{Access: r.access(), Isolated: r.Restricted}.Load(ctx, source)
	if err != nil {
		return fetched{}, err
	}
	got.Revision, got.Chart = cmp.Or(got.Revision, c.Digest()), c
	return got, nil
}

func downloadOCI(ctx context.Context, r Remote, have string) (fetched, error) {
	loader, source := r.registry()
	if have != "" {
		if revision, err := loader.Resolve(ctx, source); err != nil || revision.Digest == have {
			return fetched{Artifact: Artifact{Revision: revision.Digest}}, err
		}
	}
	artifact, err := loader.Pull(ctx, source)
	if err != nil {
		return fetched{}, err
	}
	return fetched{Artifact: Artifact{Revision: artifact.Digest, Files: artifact.FS}}, nil
}

func downloadGit(ctx context.Context, r Remote, have string) (_ fetched, err error) {
	remote, ref := gitfetch.Remote{URL: r.URL}, r.Ref
	if r.Semver != "" {
		ref = gitfetch.SemverPrefix + r.Semver
	}
	switch scheme, _, _ := strings.Cut(r.URL, "://"); {
	case isSSH(r.URL):
		if remote.Key, err = sshKey(r); err != nil {
			return fetched{}, err
		}
		if hosts := r.credential("known_hosts"); hosts != nil {
			// The library reads host keys only from files.
			file, err := os.CreateTemp("", "thole-known-hosts-")
			if err != nil {
				return fetched{}, err
			}
			defer os.Remove(file.Name())
			if _, err = file.Write(hosts); errors.Join(err, file.Close()) != nil {
				return fetched{}, errors.New("the known hosts cannot be written to a temporary file")
			}
			remote.KnownHosts = []string{file.Name()}
		}
	case scheme == "https", scheme == "http":
		if err := reachOverHTTP(r, &remote); err != nil {
			return fetched{}, fmt.Errorf("%s: %w", r, err)
		}
		defer remote.HTTPClient.CloseIdleConnections()
	case scheme != "file" || r.Restricted:
		return fetched{}, fmt.Errorf("%s is not the https or ssh URL of a repository", r)
	}
	commit, err := remote.Fetch(ctx, ref, have)
	if err != nil {
		return fetched{}, err
	}
	return fetched{Artifact{Revision: commit.ID, Files: commit.Files}, commit.Close}, nil
}

func sshKey(r Remote) (func(context.Context) (ssh.Signer, error), error) {
	identity := r.credential("identity")
	if identity == nil {
		return nil, notExpandedf("%s needs an SSH key, and no Secret with one is at hand", r)
	}
	signer, err := ssh.ParsePrivateKey(identity)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		signer, err = ssh.ParsePrivateKeyWithPassphrase(identity, r.credential("password"))
	}
	if err != nil {
		return nil, fmt.Errorf("the SSH key for %s: %w", r, err)
	}
	return func(context.Context) (ssh.Signer, error) { return signer, nil }, nil
}

func reachOverHTTP(r Remote, remote *gitfetch.Remote) error {
	access := r.access()
	address, err := url.Parse(r.URL)
	if err != nil {
		return errors.New("the URL is not valid") // The parser's message would quote any password.
	}
	if access.Username+access.Password != "" {
		address.User = url.UserPassword(cmp.Or(access.Username, "x-access-token"), access.Password)
		remote.URL = address.String()
	}
	transport := &gitTransport{Transport: http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}}
	transport.host, transport.token = address.Host, strings.TrimSpace(string(r.credential("bearerToken")))
	remote.HTTPClient = &http.Client{Transport: transport}
	if access.CA != nil {
		system, _ := x509.SystemCertPool()
		if transport.TLSClientConfig.RootCAs = cmp.Or(system, x509.NewCertPool()); !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(access.CA) {
			return errors.New("its ca.crt holds no certificate")
		}
	}
	if access.Certificate != nil {
		certificate, err := tls.X509KeyPair(access.Certificate, access.Key)
		transport.TLSClientConfig.Certificates = []tls.Certificate{certificate}
		return err
	}
	return nil
}

// gitTransport sends a bearer token to one host, over TLS.
type gitTransport struct {
	http.Transport
	host, token string
}

func (t *gitTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.token != "" && request.URL.Host == t.host && request.URL.Scheme == "https" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+t.token)
	}
	return t.Transport.RoundTrip(request)
}
