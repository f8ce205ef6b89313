package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/oci"
)

// syncSource is the flags that say where a sync reads.
type syncSource struct {
	folders                      []string
	git                          gitops.Git
	tokenFile, caFile, keySecret string
	resolve                      resolveFlags
	chart                        chartFlags
	plainHTTP                    bool
}

func (s *syncSource) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&s.folders, "filename", "f", nil, "Folder or oci:// artifact to sync from; nothing outside it is read")
	flags.StringVar(&s.git.URL, "git", "", "Repository to sync from: https://, ssh://, USER@HOST:PATH or file://")
	flags.StringVar(&s.git.Ref, "ref", "", "Branch, tag or commit (default the repository's default branch)")
	flags.StringVar(&s.git.Path, "path", "", "Folder of manifests or of a kustomization, within the repository or folder")
	flags.StringVar(&s.tokenFile, "git-token-file", "", "File with a token for HTTPS, read before each fetch (default the variable THOLE_GIT_TOKEN)")
	flags.StringVar(&s.caFile, "git-ca-file", "", "File with more certificate authorities to trust for HTTPS")
	flags.StringArrayVar(&s.git.KnownHosts, "known-hosts", nil, "File of SSH host keys (default ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts)")
	flags.BoolVar(&s.plainHTTP, "plain-http", false, "Reach registries without TLS; one on loopback needs no flag")
	s.resolve.addFlags(cmd)
	addKeySecretFlag(cmd, &s.keySecret)
	_ = cmd.MarkFlagDirname("filename")
}

func (s *syncSource) check(cmd *cobra.Command) error {
	switch err := s.chart.check(); {
	case err != nil:
		return err
	case s.chart.given():
		return s.checkChart(cmd)
	case (len(s.folders) == 0) == (s.git.URL == ""):
		return usagef("name the source with either -f FOLDER or --git URL, or with --chart CHART")
	case len(s.folders) == 0:
		return nil
	case len(s.folders) > 1:
		return usagef("a set has one source, so -f may be given only once")
	case s.folders[0] == "-" || s.folders[0] == "" || strings.Contains(strings.TrimPrefix(s.folders[0], oci.Scheme), "://"):
		return usagef("sync reads its source again and again, so -f must be a folder or an oci:// artifact; for a repository use --git")
	}
	if info, err := os.Stat(s.folders[0]); err == nil && !info.IsDir() {
		return usagef("%s is not a folder; name its folder with -f, and the file with --path", s.folders[0])
	}
	return checkNoGitFlags(cmd)
}

func checkNoGitFlags(cmd *cobra.Command) error {
	for _, name := range []string{"ref", "git-token-file", "git-ca-file", "known-hosts", "key-secret"} {
		if cmd.Flags().Changed(name) {
			return usagef("--%s needs --git", name)
		}
	}
	return nil
}

func (s *syncSource) open(ctx context.Context, a *app, c *thole.Client) (gitops.Source, error) {
	loader := new(manifest.Loader)
	if err := s.resolve.configure(ctx, a, loader); err != nil {
		return nil, err
	}
	if len(s.folders) > 0 {
		if address, ok := strings.CutPrefix(s.folders[0], oci.Scheme); ok {
			address, at, _ := strings.Cut(address, "//")
			return gitops.Artifact{Source: oci.Source{URL: oci.Scheme + address}, Path: path.Join(at, s.git.Path), Access: oci.Loader{PlainHTTP: s.plainHTTP}, Loader: loader}, nil
		}
		return gitops.Folder{Dir: s.folders[0], Path: s.git.Path, Loader: loader}, nil
	}
	git, err := s.openGit(c)
	git.Loader = loader
	return git, err
}

func (s *syncSource) openGit(c *thole.Client) (gitops.Git, error) {
	git := s.git
	git.Key = gitops.NewDeployKey(c, "", s.keySecret)
	git.Token = secretFrom(s.tokenFile, "THOLE_GIT_TOKEN")
	if s.caFile == "" {
		return git, nil
	}
	certificates, err := os.ReadFile(s.caFile)
	if err != nil {
		return git, err
	}
	trusted, err := x509.SystemCertPool()
	if err != nil {
		trusted = x509.NewCertPool()
	}
	if !trusted.AppendCertsFromPEM(certificates) {
		return git, fmt.Errorf("%s holds no PEM certificate", s.caFile)
	}
	git.HTTPClient = &http.Client{Transport: &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: &tls.Config{RootCAs: trusted, MinVersion: tls.VersionTLS12},
	}}
	return git, nil
}

func (s *syncSource) advise(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, manifest.ErrChart):
		return withAdvice(err, "Name it with --chart, which with --git is a path in the repository.")
	case s.chart.given() && !errors.Is(err, gitops.ErrAccessDenied):
		err = withReleaseAdvice(s.chart.advise(err), *s.chart.release)
	case len(s.folders) > 0 && strings.Contains(err.Error(), manifest.ErrOutside.Error()):
		return withAdvice(err, "Name a folder that holds it all with -f, and the part to sync with --path")
	case errors.Is(err, gitops.ErrAccessDenied) && strings.HasPrefix(s.git.URL, "http"):
		return withAdvice(err, "The token comes from --git-token-file or THOLE_GIT_TOKEN")
	case len(s.folders) > 0:
		err = withArtifactAdvice(err)
	}
	return withResolveAdvice(err)
}

// secretFrom returns a function that reads the file anew each time, or else gives the variable. It is nil if there is neither.
func secretFrom(file, variable string) func(context.Context) (string, error) {
	if file != "" {
		return func(context.Context) (string, error) {
			secret, err := os.ReadFile(file)
			return string(secret), err
		}
	}
	if secret := os.Getenv(variable); secret != "" {
		return func(context.Context) (string, error) { return secret, nil }
	}
	return nil
}
