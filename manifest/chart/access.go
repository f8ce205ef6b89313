package chart

import (
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"helm.sh/helm/v4/pkg/helmpath"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/registry"
)

// ErrAccessDenied says that a repository or a registry wants a login, or did not accept the one that it got.
var ErrAccessDenied = registry.ErrAccessDenied

// Access says how to reach a repository or a registry.
type Access struct {
	// Username and Password go only to the server that the [Source] names, never to that of a dependency.
	Username, Password string
	// PassCredentials sends them also to other servers at which the repository's index keeps its archives.
	PassCredentials bool
	// DockerConfig is JSON as in Docker's config.json, with logins for any registries. Its helper programs are not run.
	DockerConfig []byte

	// CA holds more certificate authorities to trust. Certificate and Key identify the client. All are PEM.
	CA, Certificate, Key []byte
	// InsecureSkipVerify accepts any certificate.
	InsecureSkipVerify bool
	// PlainHTTP reaches registries without TLS. One on loopback needs no such leave.
	PlainHTTP bool
}

func sameServer(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// accessTo returns how to reach an address: by its own login, as the caller said, or as Helm's list of repositories says.
func (l *loading) accessTo(address *url.URL) (Access, error) {
	access := l.Access
	if asked, err := url.Parse(cmp.Or(l.asked.Repository, l.asked.Chart)); err != nil || !sameServer(asked, address) {
		access.Username, access.Password = "", ""
	}
	if address.User != nil {
		access.Username = address.User.Username()
		access.Password, _ = address.User.Password()
	}
	known, err := l.repositories()
	var nearest namedRepository
	for _, r := range known {
		if base := strings.TrimSuffix(shownURL(r.URL), "/") + "/"; strings.HasPrefix(download.Name(address)+"/", base) && len(r.URL) > len(nearest.URL) {
			nearest = r
		}
	}
	if access.Username+access.Password == "" {
		access.Username, access.Password, access.PassCredentials = nearest.Username, nearest.Password, nearest.PassCredentials
	}
	access.InsecureSkipVerify = access.InsecureSkipVerify || nearest.InsecureSkipVerify
	for content, file := range map[*[]byte]string{&access.CA: nearest.CAFile, &access.Certificate: nearest.CertFile, &access.Key: nearest.KeyFile} {
		if err == nil && len(*content) == 0 && file != "" {
			*content, err = os.ReadFile(file)
		}
	}
	return access, err
}

// namedRepository is an entry of Helm's repositories.yaml. Helm's own package for that file would link its plugin runtime.
type namedRepository struct {
	Name               string `json:"name"`
	URL                string `json:"url"`
	Username           string `json:"username"`
	Password           string `json:"password"`
	CAFile             string `json:"caFile"`
	CertFile           string `json:"certFile"`
	KeyFile            string `json:"keyFile"`
	InsecureSkipVerify bool   `json:"insecure_skip_tls_verify"`
	PassCredentials    bool   `json:"pass_credentials_all"`
}

func (l *loading) repositories() ([]namedRepository, error) {
	if l.Isolated {
		return nil, nil
	}
	source := manifest.Source{File: cmp.Or(os.Getenv("HELM_REPOSITORY_CONFIG"), helmpath.ConfigPath("repositories.yaml"))}
	data, err := os.ReadFile(source.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errorAt(source, err)
	}
	var file struct {
		Repositories []namedRepository `json:"repositories"`
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		return nil, cmp.Or(syntaxError(source, data), errorAt(source, shapeError(err)))
	}
	return file.Repositories, nil
}

// repositoryNamed returns the URL that "helm repo add" gave a name to, or "".
func (l *loading) repositoryNamed(name string) (string, error) {
	known, err := l.repositories()
	for _, r := range known {
		if r.Name == name {
			return r.URL, nil
		}
	}
	return "", err
}
