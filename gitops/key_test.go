package gitops_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func createSecret(t *testing.T, c *thole.Client, name string, data map[string]string) {
	_, err := thole.For[corev1.Secret](c).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: data})
	testkit.Check(t, err)
}

func TestProcessesThatStartTogetherShareAKey(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	createSecret(t, c, "empty", nil)
	for _, name := range []string{"absent", "empty"} {
		identities := make([]gitops.Identity, 8)
		var starting sync.WaitGroup
		for i := range identities {
			starting.Go(func() {
				var err error
				if identities[i], err = gitops.NewDeployKey(c, "", name).Identity(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		starting.Wait()
		stored, err := gitops.NewDeployKey(c, "", name).Identity(t.Context())
		testkit.Check(t, err)
		for _, identity := range identities {
			if identity != stored || !strings.HasPrefix(identity.PublicKey, "ssh-ed25519 ") {
				t.Errorf("%s: got %v, but %v is stored", name, identity, stored)
			}
		}
	}
}

func TestFingerprintsAreThoseOfOpenSSH(t *testing.T) {
	t.Parallel()
	identity, err := gitops.NewDeployKey(sandboxtest.Client(t), "", "").Identity(t.Context())
	testkit.Check(t, err)
	if _, err := exec.LookPath("ssh-keygen"); err != nil {
		t.Skip("OpenSSH is not installed")
	}
	for hash, got := range map[string]string{"sha256": identity.SHA256, "md5": identity.MD5} {
		keygen := exec.CommandContext(t.Context(), "ssh-keygen", "-l", "-E", hash, "-f", "-")
		keygen.Stdin = strings.NewReader(identity.PublicKey)
		out, err := keygen.Output()
		if err != nil || strings.Fields(string(out))[1] != got {
			t.Errorf("got %s; ssh-keygen says %s (%v)", got, out, err)
		}
	}
}

func TestExistingSecrets(t *testing.T) {
	t.Parallel()
	c := sandboxtest.Client(t)
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	testkit.Check(t, err)
	public, err := ssh.NewPublicKey(&private.PublicKey)
	testkit.Check(t, err)
	text := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)}))
	for name, field := range map[string]string{"flux-git-deploy": "identity", "ssh-auth": corev1.SSHAuthPrivateKey} {
		createSecret(t, c, name, map[string]string{field: text, "note": "kept"})
		key := gitops.NewDeployKey(c, "", name)
		if identity, err := key.Identity(t.Context()); err != nil || identity.SHA256 != ssh.FingerprintSHA256(public) {
			t.Errorf("%s: got %v, error %v", name, identity, err)
		}
		fresh, err := key.Regenerate(t.Context())
		testkit.Check(t, err)
		secret, err := thole.For[corev1.Secret](c).Get(t.Context(), name)
		testkit.Check(t, err)
		stored, err := ssh.ParsePrivateKey(secret.Data[field])
		if err != nil || ssh.FingerprintSHA256(stored.PublicKey()) != fresh.SHA256 || string(secret.Data[field]) == text || string(secret.Data["note"]) != "kept" {
			t.Errorf("%s was not regenerated in place: %v", name, err)
		}
	}

	createSecret(t, c, "database", map[string]string{"password": "hunter2"})
	createSecret(t, c, "damaged", map[string]string{"identity": "-----BEGIN hunter2-----\naGk=\n-----END hunter2-----\n"})
	for name, cause := range map[string]string{"database": "other data", "damaged": "not an SSH private key"} {
		_, err := gitops.NewDeployKey(c, "", name).Identity(t.Context())
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
