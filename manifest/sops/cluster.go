package sops

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// InCluster returns the keys of Flux's decryption Secret, as [FromSecret] reads them. The namespace defaults to the client's.
// The Secret is read when a file needs it, and at most once a second, so a running sync follows a change of keys.
func InCluster(c *thole.Client, namespace, name string) manifest.Decrypter {
	secrets := thole.For[corev1.Secret](c)
	if namespace != "" {
		secrets = secrets.In(namespace)
	}
	return &secretKeys{secrets: secrets, name: name}
}

type secretKeys struct {
	secrets thole.Resource[corev1.Secret]
	name    string

	mu      sync.Mutex
	keys    *Keys
	version string
	readAt  time.Time
}

func (s *secretKeys) current(ctx context.Context) (*Keys, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) < time.Second {
		return s.keys, nil
	}
	secret, err := s.secrets.Get(ctx, s.name)
	if err != nil {
		return nil, fmt.Errorf("the Secret with the keys: %w", err)
	}
	if secret.ResourceVersion != s.version {
		keys, err := FromSecret(secret.Data)
		if err != nil {
			return nil, fmt.Errorf("the Secret %s: %w", s.name, err)
		}
		s.keys, s.version = keys, secret.ResourceVersion
	}
	s.readAt = time.Now()
	return s.keys, nil
}

func (s *secretKeys) DecryptFile(ctx context.Context, name string, content []byte) ([]byte, []string, error) {
	if _, isEncrypted := encrypted.Text(content); !isEncrypted {
		return content, nil, nil
	}
	keys, err := s.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	return keys.DecryptFile(ctx, name, content)
}

func (s *secretKeys) DecryptObject(ctx context.Context, object map[string]any) ([][]string, error) {
	keys, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	return keys.DecryptObject(ctx, object)
}
