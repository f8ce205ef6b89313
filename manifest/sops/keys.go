package sops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"filippo.io/age"
	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/getsops/sops/v3"
	sopsage "github.com/getsops/sops/v3/age"
	"github.com/getsops/sops/v3/keys"
	"github.com/getsops/sops/v3/pgp"
	"github.com/getsops/sops/v3/shamir"

	"github.com/thole-dev/thole/manifest/internal/document"
)

// Keys decrypts files and objects. Its zero value has no key. Goroutines may share it, once its fields are set.
type Keys struct {
	// IgnoreMAC accepts a file whose checksum does not match, as Flux does. Each encrypted value is still authenticated.
	IgnoreMAC bool
	// StandIns gives made-up text, and no error, for the values of a file that no key can decrypt.
	// That suits checks and comparisons that run without the keys. Package apply refuses to write them.
	StandIns bool
	// Offline asks no key service, so that only age and PGP keys count.
	Offline bool

	ambient  bool
	age      []age.Identity
	pgp      openpgp.EntityList
	services services

	mu sync.Mutex
	// opened has the data keys by their encrypted form, so that a key service or a passphrase is asked once for each file.
	opened map[string][]byte
}

// maxOpened bounds the data keys that are remembered.
const maxOpened = 10_000

// Ambient returns the keys that the sops program would find: age keys in SOPS_AGE_KEY, SOPS_AGE_KEY_FILE, SOPS_AGE_KEY_CMD,
// sops/age/keys.txt or ~/.ssh, GnuPG's key ring, and the logins for Vault and the clouds' key services.
// Nothing is looked for until a file needs it. Do not use them on the files of someone who may not read what they decrypt.
func Ambient() *Keys { return &Keys{ambient: true} }

// FromSecret returns the keys in the data of Flux's decryption Secret, and no others: nothing is read from the environment
// or the disk, and no program is run. These entries count:
//
//	*.agekey          age identities
//	*.asc             PGP private keys, armored, without a passphrase
//	sops.vault-token  a token for Vault or OpenBao
//	sops.aws-kms      aws_access_key_id, aws_secret_access_key and aws_session_token
//	sops.azure-kv     tenantId, clientId and clientSecret
//	sops.gcp-kms      the key of a service account
//
// As with Flux, IgnoreMAC is set.
func FromSecret(data map[string][]byte) (*Keys, error) {
	k := &Keys{IgnoreMAC: true}
	for _, name := range slices.Sorted(maps.Keys(data)) {
		if err := k.add(name, data[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return k, nil
}

// add passes on no parser's message, since that may quote the key.
func (k *Keys) add(name string, content []byte) error {
	text, _ := document.Decode(content) // What is not text is refused below as empty.
	switch path.Ext(name) {
	case ".agekey":
		identities, err := age.ParseIdentities(strings.NewReader(text))
		if err != nil {
			return errors.New("expected age identities, one to a line, as age-keygen writes them")
		}
		k.age = append(k.age, identities...)
	case ".asc":
		ring, err := openpgp.ReadArmoredKeyRing(strings.NewReader(text))
		if err != nil {
			return errors.New(`expected a PGP key, as "gpg --export-secret-keys --armor" writes it`)
		}
		k.pgp = append(k.pgp, ring...)
	default:
		return k.services.add(name, strings.TrimSpace(text))
	}
	return nil
}

// dataKey returns the key of a file's values. With several groups of master keys, each holds a share of it.
func (k *Keys) dataKey(ctx context.Context, metadata sops.Metadata) ([]byte, error) {
	needed := 1
	if len(metadata.KeyGroups) > 1 {
		if needed = metadata.ShamirThreshold; needed <= 0 {
			needed = len(metadata.KeyGroups)
		}
	}
	var shares [][]byte
	var reasons []string
	for _, group := range metadata.KeyGroups {
		share, failures := k.share(ctx, group)
		if reasons = append(reasons, failures...); share != nil {
			shares = append(shares, share)
		}
		if len(shares) == needed && len(metadata.KeyGroups) == 1 {
			return share, nil
		} else if len(shares) == needed {
			return shamir.Combine(shares)
		}
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("the search for its key was ended: %w", context.Cause(ctx))
	}
	return nil, fmt.Errorf("%w: %s", ErrNoKey, strings.Join(reasons, "; "))
}

// share tries the master keys of a group in SOPS's order: age, PGP, and only then those that take a request.
func (k *Keys) share(ctx context.Context, group sops.KeyGroup) (share []byte, failures []string) {
	rank := func(key keys.MasterKey) int { return slices.Index([]string{"pgp", "age"}, key.TypeToIdentifier()) }
	group = slices.SortedStableFunc(slices.Values(group), func(a, b keys.MasterKey) int { return rank(b) - rank(a) })
	// One at a time, since each may ask for a passphrase.
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range group {
		if share = k.opened[string(key.EncryptedDataKey())]; share != nil {
			return share, nil
		}
	}
	for _, key := range group {
		share, err := k.unwrap(ctx, key)
		if err != nil {
			failures = append(failures, fmt.Sprintf("%s key %s: %s", key.TypeToIdentifier(), key.ToString(), strings.Join(strings.Fields(err.Error()), " ")))
			continue
		}
		if k.opened == nil || len(k.opened) == maxOpened {
			k.opened = map[string][]byte{}
		}
		k.opened[string(key.EncryptedDataKey())] = share
		return share, nil
	}
	return nil, failures
}

var errNotGiven = errors.New("not among the given keys")

// unwrap decrypts a data key, or a share of it. The library turns to ambient keys whenever it is given none.
func (k *Keys) unwrap(ctx context.Context, key keys.MasterKey) ([]byte, error) {
	if k.Offline && !slices.Contains([]string{"pgp", "age"}, key.TypeToIdentifier()) {
		return nil, errors.New("no key service is asked offline")
	}
	if !k.ambient {
		switch key := key.(type) {
		case *sopsage.MasterKey:
			return k.unwrapAge(key)
		case *pgp.MasterKey:
			return k.unwrapPGP(key)
		}
		if !k.services.logIn(key) {
			return nil, errNotGiven
		}
	}
	if key, ok := key.(interface {
		DecryptContext(context.Context) ([]byte, error)
	}); ok {
		return key.DecryptContext(ctx)
	}
	// Only age is left, which may wait for a passphrase or a program and takes no context.
	var share []byte
	done := make(chan error, 1)
	go func() {
		var err error
		share, err = key.Decrypt()
		done <- err
	}()
	select {
	case err := <-done:
		return share, shortAgeError(err)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// shortAgeError leaves out the library's list of all the places that hold no key.
func shortAgeError(err error) error {
	if err == nil {
		return nil
	}
	message, _, _ := strings.Cut(err.Error(), ". Did not find keys in")
	if _, unreadable, found := strings.Cut(message, "Errors while loading age identities: "); found {
		return errors.New(unreadable)
	}
	return errors.New("not found in SOPS_AGE_KEY, SOPS_AGE_KEY_FILE, sops/age/keys.txt or wherever else sops looks")
}

func (k *Keys) unwrapAge(key *sopsage.MasterKey) ([]byte, error) {
	if len(k.age) > 0 {
		sopsage.ParsedIdentities(k.age).ApplyToMasterKey(key)
		if share, err := key.Decrypt(); err == nil {
			return share, nil
		}
	}
	return nil, errNotGiven
}

func (k *Keys) unwrapPGP(key *pgp.MasterKey) ([]byte, error) {
	block, err := armor.Decode(bytes.NewReader(key.EncryptedDataKey()))
	if err != nil {
		return nil, err
	}
	message, err := openpgp.ReadMessage(block.Body, k.pgp, nil, nil)
	if err != nil {
		return nil, errNotGiven
	}
	// A data key has 32 bytes, but a message may be compressed.
	return io.ReadAll(io.LimitReader(message.UnverifiedBody, 1<<10))
}
