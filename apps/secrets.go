package apps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/thole-dev/thole/apps/internal/spec"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/sops"
)

// secrets are values that were decrypted or read from a Secret. The fields that they end up in are noted as decrypted, so that nothing shows them.
type secrets []string

func (s *secrets) add(values ...string) {
	if len(values) > 0 {
		all := slices.Concat(*s, values)
		slices.Sort(all)
		*s = slices.Compact(all)
	}
}

func (s secrets) has(value string) bool { return slices.Contains(s, value) }

// secretsIn returns the values that an object passes on to what is made from it.
func (e *Expansion) secretsIn(o manifest.Object) secrets {
	values := secrets(o.Decrypted())
	if len(values) > 0 {
		values.add(e.secrets...)
	}
	return values
}

// hidden is an error whose message has lost some values. It still answers errors.Is and errors.As.
type hidden struct {
	message string
	cause   error
}

func (e hidden) Error() string { return e.message }
func (e hidden) Unwrap() error { return e.cause }

func (s secrets) hideIn(err error) error {
	if len(s) == 0 {
		return err
	}
	return hidden{decrypted.NewSearch(s).Hide(err.Error()), err}
}

// keyRing decrypts with an application's keys. Where they fail, it may make up values instead.
type keyRing struct {
	keys manifest.Decrypter
	// missing says why the application's key Secret is not among them.
	missing            error
	mayMakeUp          bool
	madeUp, unreadable atomic.Bool
}

func (k *keyRing) try(decrypt func(manifest.Decrypter) error) error {
	err := decrypt(k.keys)
	if !errors.Is(err, sops.ErrNoKey) {
		return err
	}
	if !k.mayMakeUp {
		k.unreadable.Store(true)
		return err
	}
	k.madeUp.Store(true)
	return decrypt(&sops.Keys{StandIns: true, IgnoreMAC: true})
}

func (k *keyRing) DecryptFile(ctx context.Context, name string, content []byte) (plain []byte, values []string, err error) {
	err = k.try(func(with manifest.Decrypter) (err error) {
		plain, values, err = with.DecryptFile(ctx, name, content)
		return err
	})
	return plain, values, err
}

func (k *keyRing) DecryptObject(ctx context.Context, object map[string]any) (fields [][]string, err error) {
	err = k.try(func(with manifest.Decrypter) (err error) {
		fields, err = with.DecryptObject(ctx, object)
		return err
	})
	return fields, err
}

// ownKeys returns the caller's keys, unless the application could use them to read what its account or its project may not.
func (x *expanding) ownKeys() *keyRing {
	ring := &keyRing{keys: x.env.Keys, mayMakeUp: x.preview()}
	if ring.keys == nil || x.restricted() && !x.preview() {
		ring.keys = &sops.Keys{}
	}
	return ring
}

// keysFor returns the keys in a Kustomization's Secret, or else the caller's.
func (x *expanding) keysFor(ctx context.Context, decryption *spec.Decryption) (*keyRing, error) {
	ring := x.ownKeys()
	if decryption == nil || decryption.SecretRef.Name == "" {
		return ring, nil
	}
	id := ID{kindSecret, x.app.Namespace, decryption.SecretRef.Name}
	data, err := x.data(ctx, id, x.Application.Account)
	switch {
	case isAbsent(err), errors.Is(err, ErrNotExpanded), apierrors.IsForbidden(err):
		ring.missing = err
	case err != nil:
		return nil, err
	default:
		keys, err := sops.FromSecret(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", id, err)
		}
		ring.keys, keys.Offline = keys, x.env.Fetch == nil
	}
	return ring, nil
}

// settle notes what a load with these keys had to make up, and completes its error.
func (x *expanding) settle(ring *keyRing, err error) error {
	if ring.madeUp.Load() {
		x.standIns = true
		x.noteIncomplete("no key can decrypt its SOPS files, so their values are made up")
	}
	if err != nil && ring.unreadable.Load() && ring.missing != nil {
		return fmt.Errorf("%w; its keys: %w", err, ring.missing)
	}
	return err
}
