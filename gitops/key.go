package gitops

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
)

// DefaultKeySecret is the name of the Secret that holds the deploy key, unless another is given.
const DefaultKeySecret = "thole-deploy-key" //nolint:gosec // A name, not a credential.

// The keys of the Secret's data, which are Flux's.
const (
	privateKeyField = "identity"
	publicKeyField  = "identity.pub"
)

// DeployKey is an SSH key that lives in a Secret. Its private half never leaves this package.
type DeployKey struct {
	secrets         thole.Resource[corev1.Secret]
	namespace, name string
}

// Identity is the public half of a deploy key.
type Identity struct {
	// PublicKey is a line for authorized_keys, or for a git host's list of deploy keys.
	PublicKey string `json:"publicKey"`
	// SHA256 and MD5 are fingerprints, as ssh-keygen -l prints them.
	SHA256 string `json:"sha256"`
	MD5    string `json:"md5"`
}

// NewDeployKey returns a handle on the key in a Secret, and sends no request. The namespace defaults
// to the client's, and the name to [DefaultKeySecret]. The Secret may be Flux's, or of the type
// kubernetes.io/ssh-auth; a key that is already there may be of any type, but has no passphrase.
func NewDeployKey(c *thole.Client, namespace, secret string) *DeployKey {
	namespace = cmp.Or(namespace, c.Namespace())
	return &DeployKey{secrets: thole.For[corev1.Secret](c).In(namespace), namespace: namespace, name: cmp.Or(secret, DefaultKeySecret)}
}

// Identity returns the key's public half. If the Secret is absent or empty, it first
// makes an Ed25519 key; processes that do so together end with the same one.
func (k *DeployKey) Identity(ctx context.Context) (Identity, error) {
	return identityOf(k.load(ctx, false))
}

// Regenerate replaces the key with a new Ed25519 key, and keeps whatever else the Secret holds.
func (k *DeployKey) Regenerate(ctx context.Context) (Identity, error) {
	return identityOf(k.load(ctx, true))
}

func (k *DeployKey) signer(ctx context.Context) (ssh.Signer, error) { return k.load(ctx, false) }

func identityOf(key ssh.Signer, err error) (Identity, error) {
	if err != nil {
		return Identity{}, err
	}
	public := key.PublicKey()
	return Identity{
		PublicKey: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public))),
		SHA256:    ssh.FingerprintSHA256(public),
		MD5:       "MD5:" + ssh.FingerprintLegacyMD5(public),
	}, nil
}

func (k *DeployKey) load(ctx context.Context, replace bool) (ssh.Signer, error) {
	ensure := func(secret *corev1.Secret) error {
		switch key, present := secret.Data[keyField(secret)]; {
		case !present && len(secret.Data) > 0 && secret.Data["known_hosts"] == nil:
			return fmt.Errorf("it holds other data, and no key under %q", privateKeyField)
		case len(key) > 0 && !replace:
			return nil
		}
		return generateInto(secret)
	}
	secret, err := k.secrets.Modify(ctx, k.name, ensure)
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: k.name}}
		if err = generateInto(secret); err == nil {
			secret, err = k.secrets.Create(ctx, secret)
		}
		if apierrors.IsAlreadyExists(err) {
			secret, err = k.secrets.Modify(ctx, k.name, ensure)
		}
	}
	var key ssh.Signer
	if err == nil {
		key, err = parseKey(secret.Data[keyField(secret)])
	}
	if err != nil {
		return nil, fmt.Errorf("deploy key in secret %s/%s: %w", k.namespace, k.name, err)
	}
	return key, nil
}

func keyField(secret *corev1.Secret) string {
	if _, ok := secret.Data[corev1.SSHAuthPrivateKey]; ok && len(secret.Data[privateKeyField]) == 0 {
		return corev1.SSHAuthPrivateKey
	}
	return privateKeyField
}

func generateInto(secret *corev1.Secret) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, "thole")
	if err != nil {
		return err
	}
	sshPublic, err := ssh.NewPublicKey(public)
	if err != nil {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[keyField(secret)] = pem.EncodeToMemory(block)
	secret.Data[publicKeyField] = ssh.MarshalAuthorizedKey(sshPublic)
	return nil
}

// parseKey does not pass on the parser's errors, which may quote the key.
func parseKey(data []byte) (ssh.Signer, error) {
	key, err := ssh.ParsePrivateKey(data)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, errors.New("the key has a passphrase; store it without one, or regenerate it")
	}
	if err != nil {
		return nil, errors.New("it is not an SSH private key; store one, or regenerate it")
	}
	return key, nil
}
