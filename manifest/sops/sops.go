// Package sops decrypts files that SOPS has encrypted, for [manifest.Loader]. It is apart from package manifest so that
// only its users link SOPS. Its errors never hold a decrypted value or a key.
//
// SOPS's library finds the keys and decrypts each value. The files themselves are read here, since the library's readers
// bring in its clients for cloud storage, which would slow the start of every program that links this package.
package sops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/stores"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

var (
	// ErrNoKey marks a file that none of the keys at hand can decrypt.
	ErrNoKey = errors.New("no key can decrypt it")
	// ErrChanged marks a file that was changed after it was encrypted, other than by SOPS.
	ErrChanged = errors.New("it was changed after it was encrypted")
)

// maxFile is the limit that Flux has too.
const maxFile = 5 << 20

var _ manifest.Decrypter = (*Keys)(nil)

// DecryptFile returns what "sops decrypt" prints for a YAML, JSON, dotenv, INI or binary file, and the values in it that
// were encrypted. A file that is not encrypted is returned as it is. The format is told from the content; the name
// matters only in that a .json file whose one field is "data" is not taken for a binary file.
func (k *Keys) DecryptFile(ctx context.Context, name string, content []byte) (plain []byte, values []string, err error) {
	text, isEncrypted := encrypted.Text(content)
	if !isEncrypted {
		return content, nil, nil
	}
	if len(text) > maxFile {
		return nil, nil, fmt.Errorf("%w: an encrypted file has more than %d MiB", manifest.ErrLimit, maxFile>>20)
	}
	f := &file{open: func(section sops.TreeBranch, options stores.MetadataOpts) (*decryption, error) {
		return k.open(ctx, section, options)
	}}
	switch plain, err = f.decrypt(name, text); {
	case errors.Is(err, sops.MetadataNotFound):
		return content, nil, nil // It only quotes an encrypted file.
	case err != nil:
		return nil, nil, err
	}
	for _, d := range f.decryptions {
		if !k.IgnoreMAC {
			if err := d.verify(); err != nil {
				return nil, nil, err
			}
		}
		values = append(values, d.values...)
	}
	return plain, values, nil
}

// DecryptObject decrypts an object in place, removes its "sops" field, and returns the keys of each decrypted field.
// Each value is authenticated with its keys. The checksum of the whole file is not checked, since the object
// may have been through kustomize.
func (k *Keys) DecryptObject(ctx context.Context, object map[string]any) (fields [][]string, err error) {
	if !encrypted.Object(object) {
		return nil, nil
	}
	d, err := k.open(ctx, sops.TreeBranch{{Key: stores.SopsMetadataKey, Value: branchOf(object[stores.SopsMetadataKey])}}, stores.MetadataOpts{})
	if err != nil {
		return nil, err
	}
	delete(object, stores.SopsMetadataKey)
	_, err = d.inPlace(object, nil)
	return d.fields, err
}

func (d *decryption) inPlace(value any, keys []string) (_ any, err error) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if value[key], err = d.inPlace(value[key], append(keys, key)); err != nil {
				return nil, err
			}
		}
	case []any:
		value = slices.DeleteFunc(value, isComment)
		for i := range value {
			if value[i], err = d.inPlace(value[i], keys); err != nil {
				return nil, err
			}
		}
		return value, nil
	case string:
		switch plain, err := d.value(value, keys); plain := plain.(type) {
		case int:
			return int64(plain), err
		case string, bool, float64, nil:
			return plain, err
		default:
			return textOf(plain), err
		}
	}
	return value, nil
}

// branchOf turns decoded JSON or YAML into the library's own tree.
func branchOf(value any) any {
	switch value := value.(type) {
	case map[string]any:
		branch := sops.TreeBranch{}
		for key, item := range value {
			branch = append(branch, sops.TreeItem{Key: key, Value: branchOf(item)})
		}
		return branch
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = branchOf(item)
		}
		return items
	}
	return value
}

// open starts on a file or an object, given the part of it that holds the metadata.
func (k *Keys) open(ctx context.Context, section sops.TreeBranch, options stores.MetadataOpts) (*decryption, error) {
	_, metadata, err := stores.ExtractMetadata(sops.TreeBranches{section}, options)
	if errors.Is(err, sops.MetadataNotFound) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("the \"sops\" section is damaged: %w", err)
	}
	key, err := k.dataKey(ctx, metadata)
	if err != nil {
		if err = fmt.Errorf("encrypted with SOPS, and %w", err); !k.StandIns || !errors.Is(err, ErrNoKey) {
			return nil, err
		}
	}
	return newDecryption(metadata, key, err), nil
}
