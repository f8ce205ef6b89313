package kustomize

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// decryptions decrypts a build's files. It runs in the caller's process, so that the child gets no key.
type decryptions struct {
	with   manifest.Decrypter
	values []string
	failed error
}

func (d *decryptions) answer(ctx context.Context, m message) reply {
	if d.with == nil {
		d.failed = cmp.Or(d.failed, fmt.Errorf("%w, and no keys were given", manifest.ErrEncrypted))
		return reply{Fault: newFault(d.failed)}
	}
	plain, values, err := d.with.DecryptFile(ctx, m.Decrypt, m.Data)
	d.values, d.failed = append(d.values, values...), cmp.Or(d.failed, err)
	return reply{Data: plain, Fault: newFault(err)}
}

// explain returns a build's error without decrypted values. One that began here gets its type back.
func (d *decryptions) explain(f *fault) error {
	if d.failed != nil && f.Message == d.failed.Error() {
		return d.failed
	}
	f.Message = decrypted.NewSearch(d.values).Hide(f.Message)
	return f
}

// decrypt returns the plain content of a file, which need not be encrypted.
func (r *reader) decrypt(name string, raw []byte) ([]byte, error) {
	if _, isEncrypted := encrypted.Text(raw); !isEncrypted {
		return raw, nil
	}
	r.sawSecret = true
	answer := r.ask(message{Decrypt: cmp.Or(name, "text"), Data: raw})
	if answer.Fault != nil {
		return nil, errors.New(answer.Fault.Message)
	}
	return answer.Data, nil
}

// unbuildable matches a file whose objects kustomize cannot tell, or would part from the metadata that decrypts them.
var unbuildable = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(\t"kind"|kind): "?(ENC\[|\w*List"?,?\s*$)`)
})

// decryptResource leaves a resource encrypted, as Flux does, unless it cannot be built like that.
func (r *reader) decryptResource(name string, raw []byte) ([]byte, error) {
	if bytes.Contains(raw, []byte(encrypted.Prefix)) && unbuildable().Match(raw) {
		return r.decrypt(name, raw)
	}
	return raw, nil
}

// decryptData decrypts a local file that a Secret's generator has read, so that the Secret's name has the hash of the
// plain content. As in Flux, the key in the Secret tells what sort of file it is.
func (r *reader) decryptData(k *kustomization, e entry, key string) error {
	dir, file, _ := r.CleanedAbs(k.pathOf(e)) // Only a URL has none, and is decrypted after the build.
	path := dir.Join(file)
	raw, local := r.files[path]
	if !local {
		return nil
	}
	plain, err := r.decrypt(key, raw)
	if err != nil {
		return errorIn(r.name(path), err)
	}
	r.files[path] = plain
	return nil
}
