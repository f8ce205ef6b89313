package apps

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole"
)

// versionRange tells a range of versions from the name of a branch or a tag.
var versionRange = regexp.MustCompile(`[*^~<>=|, ]|^v?\d+(\.\d+)?\.[xX](\.[xX])?$`)

func argoRemote(address, revision string) Remote {
	r := Remote{URL: address, Ref: revision}
	if strings.HasPrefix(address, "oci://") {
		r.Kind, r.Ref = RemoteOCI, cmp.Or(revision, "latest")
	}
	if versionRange.MatchString(revision) {
		r.Ref, r.Semver = "", revision
	}
	return r
}

func (x *expanding) argoArtifact(ctx context.Context, r Remote, project string) (Artifact, error) {
	if artifact, ok := x.atHand(r); ok {
		return artifact, nil
	}
	r.Restricted = x.restricted()
	if err := x.offline(r, nil); err != nil {
		return Artifact{}, err
	}
	if err := x.addArgoCredentials(ctx, &r, cmp.Or(project, "default")); err != nil {
		return Artifact{}, err
	}
	return x.fetch(ctx, r)
}

// addArgoCredentials looks among the Secrets in which Argo CD keeps its repositories, in the application's namespace: for
// the repository's own, or else for the one whose URL is the longest beginning of it. One that may not be read is done without.
func (x *expanding) addArgoCredentials(ctx context.Context, r *Remote, project string) error {
	if x.preview() {
		return nil
	}
	c, err := x.client(x.Application.Account)
	if err != nil {
		return err
	}
	const typeLabel = "argocd.argoproj.io/secret-type"
	list, err := thole.For[corev1.Secret](c).In(x.app.Namespace).List(ctx, thole.Labels(typeLabel+" in (repository,repo-creds)"))
	if apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	var best map[string][]byte
	longest, address := 0, canonical(r.URL)+"/"
	for _, secret := range list.Items {
		own := string(secret.Data["url"])
		length := len(canonical(own))
		if secret.Labels[typeLabel] == "repository" {
			if length++; !sameURL(own, r.URL) {
				continue
			}
		}
		if length > longest && strings.HasPrefix(address, canonical(own)+"/") && isSSH(own) == isSSH(r.URL) && cmp.Or(string(secret.Data["project"]), project) == project {
			best, longest = secret.Data, length
		}
	}
	if best == nil {
		return nil
	}
	if len(best["githubAppPrivateKey"])+len(best["gcpServiceAccountKey"])+len(best["proxy"]) > 0 {
		return &UnsupportedError{Field: "a repository Secret with githubAppPrivateKey, gcpServiceAccountKey or proxy"}
	}
	r.Credentials, r.Insecure = map[string][]byte{}, string(best["insecureOCIForceHttp"]) == "true"
	for argo, flux := range map[string]string{"username": "username", "password": "password", "bearerToken": "bearerToken", "sshPrivateKey": "identity", "tlsClientCertData": "tls.crt", "tlsClientCertKey": "tls.key"} {
		if len(best[argo]) > 0 {
			r.Credentials[flux] = best[argo]
		}
	}
	if isSSH(r.URL) {
		hosts, err := x.data(ctx, ID{kindConfigMap, x.app.Namespace, "argocd-ssh-known-hosts-cm"}, x.Application.Account)
		if errors.Is(err, errPending) {
			return err
		}
		r.Credentials["known_hosts"] = hosts["ssh_known_hosts"] // Without it, the user's own files count.
	}
	return nil
}

func isSSH(address string) bool {
	return strings.HasPrefix(address, "ssh://") || scpLike.MatchString(address)
}
