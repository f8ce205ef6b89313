// Package registry reaches OCI registries, with given logins or those in Helm's and Docker's files.
package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"helm.sh/helm/v4/pkg/helmpath"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"github.com/thole-dev/thole/internal/wire/download"
)

// Access says how to reach a server. Package chart documents the fields.
type Access struct {
	Username, Password string
	PassCredentials    bool
	DockerConfig       []byte

	CA, Certificate, Key []byte
	InsecureSkipVerify   bool
	PlainHTTP            bool
}

// Client returns one with the TLS settings and without the login. The caller closes its idle connections.
func (a Access) Client() (*http.Client, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: a.InsecureSkipVerify}
	if len(a.CA) > 0 {
		system, _ := x509.SystemCertPool()
		if config.RootCAs = cmp.Or(system, x509.NewCertPool()); !config.RootCAs.AppendCertsFromPEM(a.CA) {
			return nil, errors.New("the certificate authority is not a PEM certificate")
		}
	}
	if len(a.Certificate)+len(a.Key) > 0 {
		pair, err := tls.X509KeyPair(a.Certificate, a.Key)
		if err != nil {
			return nil, fmt.Errorf("the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	client := download.Client(&http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: 15 * time.Second, ResponseHeaderTimeout: time.Minute,
	})
	client.Timeout = 5 * time.Minute // A download may have tens of megabytes.
	return client, nil
}

// login returns the given one, or else the first in the given Docker configuration and, unless isolated, Helm's and Docker's.
// Those are read only if the registry asks for a login.
func (a Access) login(host string, isolated bool) auth.CredentialFunc {
	if a.Username+a.Password != "" {
		return auth.StaticCredential(host, auth.Credential{Username: a.Username, Password: a.Password})
	}
	return func(ctx context.Context, host string) (auth.Credential, error) {
		given := credentials.NewMemoryStore()
		if len(a.DockerConfig) > 0 {
			var err error
			if given, err = credentials.NewMemoryStoreFromDockerConfig(a.DockerConfig); err != nil {
				return auth.EmptyCredential, errors.New("the given logins are not in the format of Docker's config.json")
			}
		}
		var ambient []credentials.Store
		if !isolated {
			options := credentials.StoreOptions{DetectDefaultNativeStore: true}
			helms, err := credentials.NewStore(cmp.Or(os.Getenv("HELM_REGISTRY_CONFIG"), helmpath.ConfigPath("registry", "config.json")), options)
			if err != nil {
				return auth.EmptyCredential, err
			}
			ambient = append(ambient, helms)
			// As with Helm, Docker's file is left out if it cannot be read.
			if dockers, err := credentials.NewStoreFromDocker(options); err == nil {
				ambient = append(ambient, dockers)
			}
		}
		return credentials.Credential(credentials.NewStoreWithFallbacks(given, ambient...))(ctx, host)
	}
}
