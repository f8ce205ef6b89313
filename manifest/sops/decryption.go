package sops

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"slices"
	"strings"
	"time"

	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/aes"
	"github.com/getsops/sops/v3/stores"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// decryption decrypts the values of one file, and sums them up in the order in which it is given them.
type decryption struct {
	metadata sops.Metadata
	// key is nil if the values are to get stand-ins, and noKey then says why.
	key    []byte
	noKey  error
	cipher aes.Cipher
	sum    hash.Hash

	values []string
	fields [][]string
}

func newDecryption(metadata sops.Metadata, key []byte, noKey error) *decryption {
	d := &decryption{metadata: metadata, key: key, noKey: noKey, cipher: aes.NewCipher(), sum: sha512.New()}
	if metadata.MACOnlyEncrypted {
		d.sum.Write(sops.MACOnlyEncryptedInitialization)
	}
	return d
}

// value returns the plain form of the scalar at these keys, which need not be encrypted.
func (d *decryption) value(value any, keys []string) (any, error) {
	text, _ := value.(string)
	isEncrypted := encrypted.Value(text)
	if isEncrypted {
		// No stand-in can say which object this is.
		if field := decrypted.Field(keys); d.key == nil && (field == "metadata.name" || field == "metadata.namespace") {
			return nil, d.noKey
		}
		var ok bool
		if value, ok = d.decrypt(text, keys); !ok {
			return nil, fmt.Errorf("%s cannot be decrypted: %w, or was moved or renamed", strings.Join(keys, "."), ErrChanged)
		}
		d.values, d.fields = append(d.values, textOf(value)), append(d.fields, slices.Clone(keys))
	}
	if bytes, err := sops.ToBytes(value); err == nil && (isEncrypted || !d.metadata.MACOnlyEncrypted) {
		d.sum.Write(bytes)
	}
	return value, nil
}

// decrypt gives no reason for a failure, since the library's may quote the value.
func (d *decryption) decrypt(text string, keys []string) (value any, ok bool) {
	if d.key == nil {
		return standIn(text), true
	}
	return d.decryptWith(text, strings.Join(keys, ":")+":")
}

func (d *decryption) decryptWith(text, authenticated string) (value any, ok bool) {
	// The library panics at a type that it can decrypt but never writes.
	if strings.Contains(text, ",type:bytes]") {
		return nil, false
	}
	value, err := d.cipher.Decrypt(text, d.key, authenticated)
	return value, err == nil
}

// comment returns the plain form of a comment's text. It belongs to the map at these keys, or to one around that.
func (d *decryption) comment(text string, keys []string) string {
	for n := len(keys); n >= 0 && encrypted.Value(text); n-- {
		if plain, ok := d.decrypt(text, keys[:n]); ok {
			return textOf(plain)
		}
	}
	return text
}

// isComment recognizes a comment in a list, which SOPS writes as an item.
func isComment(item any) bool {
	text, _ := item.(string)
	return encrypted.Value(text) && strings.HasSuffix(text, ",type:comment]")
}

func (d *decryption) verify() error {
	if d.key == nil {
		return nil
	}
	stored, _ := d.decryptWith(d.metadata.MessageAuthenticationCode, d.metadata.LastModified.Format(time.RFC3339))
	if stored != fmt.Sprintf("%X", d.sum.Sum(nil)) {
		return fmt.Errorf("the checksum (MAC) of the SOPS file does not match: %w; make changes with \"sops edit\"", ErrChanged)
	}
	return nil
}

// standIn returns text that is valid base64, and that changes when the encrypted value does.
func standIn(text string) string {
	return fmt.Sprintf("%s%.6x", decrypted.StandIn, sha256.Sum256([]byte(text)))
}

func textOf(value any) string {
	if comment, ok := value.(sops.Comment); ok {
		return comment.Value
	}
	return stores.ValToString(value)
}
